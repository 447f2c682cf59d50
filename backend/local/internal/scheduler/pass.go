package scheduler

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

const (
	// A look at what other programs do on the GPUs is good for foreignFresh.
	foreignFresh = time.Second
	// foreignPoll is how often to look while they hold a job up. No event tells of their end.
	foreignPoll = 2 * time.Second
)

// foreignUse is the last look at the GPUs that none of our jobs held.
type foreignUse struct {
	busy policy.Devices
	at   time.Time
}

// run is an attempt in progress.
type run struct {
	*ledger.Entry
	plan *plan.Plan
	// fault keeps agents from being started. The plan is then empty.
	fault error
}

func runOf(tx *ledger.Tx, e *ledger.Entry) (run, error) {
	p, err := tx.Plan(e)
	if errors.Is(err, ledger.ErrDamagedPlan) {
		return run{Entry: e, plan: &plan.Plan{}, fault: err}, nil
	}
	return run{Entry: e, plan: p}, err
}

// outcome is what a transaction leaves to be done.
type outcome struct {
	runs []run
	// probe is set when nothing was decided, for want of a fresh look at the GPUs.
	probe *machine.Machine
	held  policy.Devices
}

// pass records what has happened, decides what follows, and then does it.
func (s *scheduler) pass(ctx context.Context) error {
	for probed := false; ; probed = true {
		var out outcome
		var couriers []courier
		err := s.Update(ctx, func(tx *ledger.Tx) (err error) {
			s.release(ctx, couriers) // those of a try that was rolled back
			couriers = nil
			if out, err = s.decide(ctx, tx, probed); err != nil {
				return err
			}
			for _, notice := range tx.Notices {
				couriers = append(couriers, s.newCourier(notice))
			}
			return nil
		})
		s.release(ctx, couriers)
		if err != nil {
			return err
		}
		s.drive(ctx, out.runs)
		if out.probe == nil {
			s.dismissSpares()
			return nil
		}
		programs, err := out.probe.Programs(ctx)
		if err != nil {
			log.Print(err)
		}
		s.foreign = foreignUse{busy: machine.Busy(programs) &^ out.held, at: time.Now()}
	}
}

func (s *scheduler) decide(ctx context.Context, tx *ledger.Tx, probed bool) (out outcome, err error) {
	entries, err := tx.Live()
	if err != nil {
		return out, err
	}
	m, state, err := tx.PolicyState()
	if err != nil {
		return out, err
	}
	var running []*ledger.Entry
	for _, e := range entries {
		switch {
		case e.Run != nil:
			if err = s.review(ctx, tx, state, e); e.Run != nil {
				running = append(running, e)
			}
		case e.Stop != nil && !e.State.Final():
			err = tx.Halt(e, e.Stop.Reason, e.Stop.Message)
		}
		if err != nil {
			return out, err
		}
		if e.State == job.Queued && e.NotBefore.After(tx.Now) {
			s.lookAgainAt(e.NotBefore)
		}
	}

	tx.Enlist(state, entries)
	for _, r := range state.Running {
		out.held |= r.Devices
	}
	wantsGPUs := m.SMI != "" && state.GPUs&^out.held != 0 &&
		slices.ContainsFunc(state.Waiting, func(j *policy.Job) bool { return len(j.GPUs) > 0 })
	if wantsGPUs && !probed && time.Since(s.foreign.at) > foreignFresh {
		out.probe = &m
	} else {
		state.Foreign = s.foreign.busy
		decision := policy.Decide(state)
		if len(decision.Starts)+len(decision.Preemptions) > 0 && !s.hasRoom(tx, len(entries)) {
			decision = policy.Decision{}
			if err := s.turnAway(tx, state); err != nil {
				return out, err
			}
		}
		started, err := s.apply(tx, decision)
		if err != nil {
			return out, err
		}
		running = append(running, started...)
		if wantsGPUs && state.Foreign&state.GPUs != 0 {
			s.lookAgainAt(s.foreign.at.Add(foreignPoll))
		}
	}

	for _, e := range running {
		r, err := runOf(tx, e)
		if err != nil {
			return out, err
		}
		out.runs = append(out.runs, r)
	}
	return out, nil
}

func (s *scheduler) apply(tx *ledger.Tx, decision policy.Decision) (started []*ledger.Entry, _ error) {
	for _, p := range decision.Preemptions {
		e, err := tx.Get(p.Victim.ID)
		if err != nil {
			return nil, err
		}
		message := fmt.Sprintf("preempted by %s, whose priority is %d to its %d", p.For.ID, p.For.Priority, p.Victim.Priority)
		if p.Reclaim {
			message = fmt.Sprintf("preempted by %s: share %s takes back its quota", p.For.ID, p.For.Share)
		}
		e.Stop = &ledger.Stop{Reason: job.ReasonPreempted, Message: message, At: tx.Now}
		e.Note(tx.Now, string(job.ReasonPreempted), message)
		if err := tx.Put(e); err != nil {
			return nil, err
		}
	}
	spares := maps.Clone(s.spares)
	for _, start := range decision.Starts {
		e, err := tx.Get(start.Job.ID)
		if err != nil {
			return nil, err
		}
		e.Attempt = e.Attempt + 1
		e.GPUs = start.Job.GPUCount()
		e.State = job.Running
		e.Reason = ""
		e.Message = ""
		e.NotBefore = time.Time{}
		e.Replicas = nil
		e.Run = &ledger.Run{Since: tx.Now, Agents: ledger.Grant(e.Demand.Replicas, start.Devices)}
		if token, ok := takeSpare(spares, e); ok {
			e.Run.Agents[0].Token = token
		}
		message := fmt.Sprintf("attempt %d", e.Attempt)
		if gpus := policy.Union(start.Devices); gpus != 0 {
			message += " on GPU " + strings.Join(machine.Indexes(gpus), ",")
		}
		e.Note(tx.Now, "Started", message)
		if err := tx.Put(e); err != nil {
			return nil, err
		}
		started = append(started, e)
	}
	return started, nil
}
