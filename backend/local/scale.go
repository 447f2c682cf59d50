package local

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/job"
)

var errStillLeaving = errors.New("a worker that was dismissed has not gone yet")

// Scale takes what is free now or refuses, since a running job has no place in the queue.
func (d *localDriver) Scale(ctx context.Context, id string, workers int) error {
	var foreign policy.Devices
	if e, err := d.entry(ctx, id); err != nil {
		return err
	} else if e.GPUs > 0 {
		found, err := d.survey(ctx, true)
		if err != nil {
			return err
		}
		foreign = found.state.Foreign
	}
	for {
		err := d.viewJob(ctx, id, func(tx *ledger.Tx, e *ledger.Entry) error { return resize(tx, e, workers, foreign) })
		if err == nil {
			break
		}
		if !errors.Is(err, errStillLeaving) {
			return err
		}
		if err := backoff.Sleep(ctx, watchWindow); err != nil {
			return err
		}
	}
	// Rank 0 hears first, or it would turn the new workers away.
	conn, err := d.dialAgent(ctx, id, "")
	if err != nil {
		return err
	}
	if err := control.Scale(ctx, conn, workers); err != nil {
		return err
	}
	return d.updateJob(ctx, id, func(tx *ledger.Tx, e *ledger.Entry) error {
		if err := resize(tx, e, workers, foreign); err != nil {
			return err
		}
		e.Note(tx.Now, "Scaled", "to "+count(workers, "worker"))
		return tx.Put(e)
	})
}

// resize gives a run an agent for each worker that it lacks. Those that it has too many of leave by themselves.
func resize(tx *ledger.Tx, e *ledger.Entry, workers int, foreign policy.Devices) error {
	p, err := tx.Plan(e)
	if err != nil {
		return err
	}
	nodes := p.Spec.Nodes
	switch {
	case !nodes.Elastic() || workers < nodes.Min || workers > nodes.Max:
		return job.Errorf(job.ErrInvalid, "job %s was submitted with --nodes %s, so it cannot have %d", e.ID, nodes, workers)
	case e.Sweep != nil:
		return job.Errorf(job.ErrInvalid, "%s is a sweep: name one of its trials, such as %s", e.ID, job.TrialID(e.ID, 0))
	case e.Run == nil || e.Stop != nil:
		return job.Errorf(job.ErrState, "job %s is not running, so it cannot be scaled", e.ID)
	}
	founders := e.Demand.Replicas
	worker := founders[slices.IndexFunc(founders, func(r ledger.Replica) bool { return r.Role == job.RoleWorker })]
	var missing []ledger.Replica
	for extra := range workers - nodes.Min {
		slot, _ := p.Spec.Slot(len(founders) + extra)
		switch present := slices.ContainsFunc(e.Run.Agents, func(a ledger.Agent) bool { return a.Rank == slot.Rank && !a.Ended }); {
		case !present:
			worker.Name = slot.Name()
			worker.Rank = slot.Rank
			missing = append(missing, worker)
		case slot.Index >= cmp.Or(e.Run.Workers, nodes.Min):
			return errStillLeaving
		}
	}

	live, errLive := tx.Live()
	_, state, errState := tx.PolicyState()
	if err := errors.Join(errLive, errState); err != nil {
		return err
	}
	tx.Enlist(state, live)
	state.Foreign = foreign
	more := &policy.Job{Queue: cmp.Or(e.Queue, machine.Default), Need: ledger.NeedOf(missing)}
	devices, obstacle := policy.Grow(state, e.Job(), more.Need)
	if obstacle != policy.None {
		return job.Errorf(job.ErrState, "cannot add %s to job %s now: %s", count(len(missing), "worker"), e.ID, shortage(state, more, obstacle))
	}
	for _, agent := range ledger.Grant(missing, devices) {
		agent.Joined = tx.Now
		e.Run.Agents = append(slices.DeleteFunc(e.Run.Agents, func(a ledger.Agent) bool { return a.Rank == agent.Rank }), agent)
	}
	e.Run.Workers, e.GPUs = workers, e.Job().GPUCount()+(workers-nodes.Min)*worker.GPUs.Count
	return nil
}
