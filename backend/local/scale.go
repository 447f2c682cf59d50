package local

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/job"
)

var errStillLeaving = errors.New("a worker that was told to leave has not gone yet")

// scale takes what is free now or refuses, since a running job has no place in the queue.
func (d *localDriver) scale(ctx context.Context, id string, workers int) error {
	j, err := d.record(ctx, id)
	if err != nil {
		return err
	}
	q, err := d.readQueue(ctx, j.GPUs > 0)
	if err != nil {
		return err
	}
	// Try the change without storing it, and wait for any worker whose rank is needed again.
	err = backoff.Poll(ctx, watchWindow, watchWindow, func() (bool, error) {
		err := d.withJob(ctx, id, readOnly, func(tx *jobdb.Tx, j *jobdb.JobRecord) error { return resize(tx, j, workers, q.Foreign) })
		if errors.Is(err, errStillLeaving) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return err
	}
	// Rank 0 must be told first, or it would refuse the new workers.
	conn, err := d.dialAgent(ctx, id, "")
	if err != nil {
		return err
	}
	if err := control.Scale(ctx, conn, workers); err != nil {
		return err
	}
	return d.withJob(ctx, id, writeAndWake, func(tx *jobdb.Tx, j *jobdb.JobRecord) error {
		if err := resize(tx, j, workers, q.Foreign); err != nil {
			return err
		}
		j.AddEvent(tx.Now, "Scaled", "to "+count(workers, "worker"))
		tx.Put(j)
		return nil
	})
}

// resize allocates resources for each worker that a job lacks. Surplus workers leave by themselves.
func resize(tx *jobdb.Tx, j *jobdb.JobRecord, workers int, foreign policy.Devices) error {
	p, err := tx.Plan(j)
	if err != nil {
		return err
	}
	nodes := p.Spec.Nodes
	switch {
	case !nodes.Elastic() || workers < nodes.Min || workers > nodes.Max:
		return job.Errorf(job.ErrInvalid, "job %s was submitted with --nodes %s, so it cannot have %d", j.ID, nodes, workers)
	case j.Sweep != nil:
		return job.Errorf(job.ErrInvalid, "%s is a sweep: name one of its trials, such as %s", j.ID, job.TrialID(j.ID, 0))
	case j.Current == nil || j.Stop != nil:
		return job.Errorf(job.ErrState, "job %s is not running, so it cannot be scaled", j.ID)
	}
	initial := j.Demand.Replicas
	worker := initial[slices.IndexFunc(initial, func(r jobdb.ReplicaDemand) bool { return r.Role == job.RoleWorker })]
	var missing []jobdb.ReplicaDemand
	for extra := range workers - nodes.Min {
		slot, _ := p.Spec.Slot(len(initial) + extra)
		present := slices.ContainsFunc(j.Current.Allocations, func(a jobdb.Allocation) bool { return a.Rank == slot.Rank && !a.Ended })
		switch {
		case !present:
			worker.Name = slot.Name()
			worker.Rank = slot.Rank
			missing = append(missing, worker)
		case slot.Index >= cmp.Or(j.Current.Workers, nodes.Min):
			return errStillLeaving
		}
	}

	q := tx.Queue()
	q.Classify()
	q.Foreign = foreign
	more := &policy.Job{Queue: j.PolicyJob().Queue, Need: jobdb.NeedOf(missing...)}
	devices, obstacle := policy.Grow(q.State, more)
	if obstacle != policy.None {
		return job.Errorf(job.ErrState, "cannot add %s to job %s now: %s", count(len(missing), "worker"), j.ID, shortage(q.State, more, obstacle))
	}
	for _, added := range jobdb.Allocate(missing, devices) {
		added.Joined = tx.Now
		others := slices.DeleteFunc(j.Current.Allocations, func(a jobdb.Allocation) bool { return a.Rank == added.Rank })
		j.Current.Allocations = append(others, added)
	}
	j.Current.Workers = workers
	j.GPUs = j.PolicyJob().GPUCount() + (workers-nodes.Min)*worker.GPUs.Count
	return nil
}
