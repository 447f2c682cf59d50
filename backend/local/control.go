package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/backend/local/internal/scheduler"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/job"
)

func (d *localDriver) Cancel(ctx context.Context, id, reason string) error {
	scheduler.Resume(d.folder)
	return d.withJob(ctx, id, writeAndWake, func(tx *jobdb.Tx, j *jobdb.JobRecord) error {
		tx.StopJob(j, job.ReasonCancelled, reason)
		return nil
	})
}

func (d *localDriver) Change(ctx context.Context, id string, change driver.Change) error {
	switch {
	case change.Hold != nil && *change.Hold:
		return d.setWaitingState(ctx, id, job.Held, "Held")
	case change.Hold != nil:
		return d.setWaitingState(ctx, id, job.Queued, jobdb.Released)
	case change.Priority != nil:
		return d.setPriority(ctx, id, *change.Priority)
	case change.Workers != nil:
		return d.scale(ctx, id, *change.Workers)
	}
	return change.Unsupported()
}

// setWaitingState holds or releases a job that waits, or those trials of a sweep that do.
func (d *localDriver) setWaitingState(ctx context.Context, id string, state job.State, event string) error {
	return d.withJob(ctx, id, writeAndWake, func(tx *jobdb.Tx, j *jobdb.JobRecord) error {
		waiting := slices.DeleteFunc(tx.JobOrTrials(j), func(j *jobdb.JobRecord) bool { return !j.Waiting() || j.Stop != nil })
		if len(waiting) == 0 {
			return job.Errorf(job.ErrState, "job %s is %s: only a job that waits can be %s", id, j.State, strings.ToLower(event))
		}
		for _, j := range waiting {
			if j.State != state {
				j.State = state
				j.AddEvent(tx.Now, event, "")
				tx.Put(j)
			}
		}
		return nil
	})
}

// setPriority also applies to a running job, where it decides who may preempt it.
func (d *localDriver) setPriority(ctx context.Context, id string, priority int) error {
	return d.withJob(ctx, id, writeAndWake, func(tx *jobdb.Tx, j *jobdb.JobRecord) error {
		if j.State.Final() {
			return job.Errorf(job.ErrState, "job %s has ended (%s), so its priority no longer matters", id, j.State)
		}
		j.AddEvent(tx.Now, "PriorityChanged", fmt.Sprintf("%d to %d", j.Priority, priority))
		for _, j := range append(tx.JobOrTrials(j), j) {
			if !j.State.Final() {
				j.Priority = priority
				tx.Put(j)
			}
		}
		return nil
	})
}

var errStillLeaving = errors.New("a worker that was told to leave has not gone yet")

// scale takes what is free now or refuses, since a running job has no place in the queue.
func (d *localDriver) scale(ctx context.Context, id string, workers int) error {
	j, err := d.record(ctx, id)
	if err != nil {
		return err
	}
	q, err := d.readQueue(ctx)
	if err != nil {
		return err
	}
	if j.GPUs > 0 {
		q.lookAtGPUs(ctx)
	}
	// Try the change without storing it, and wait for any worker whose rank is needed again.
	err = backoff.Poll(ctx, watchWindow, watchWindow, func() (bool, error) {
		err := d.withJob(ctx, id, readOnly, func(tx *jobdb.Tx, j *jobdb.JobRecord) error {
			return resize(tx, j, workers, q.Foreign|q.Machine.Faulty())
		})
		return err == nil, ignore.Errors(err, errStillLeaving)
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
		if err := resize(tx, j, workers, q.Foreign|q.Machine.Faulty()); err != nil {
			return err
		}
		j.AddEvent(tx.Now, "Scaled", "to "+words.Count(workers, "worker"))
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
		return job.Errorf(job.ErrState, "cannot add %s to job %s now: %s", words.Count(len(missing), "worker"), j.ID, shortage(q.State, more, obstacle))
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

// checkRunning refuses a job that has no agent.
func (d *localDriver) checkRunning(ctx context.Context, id string) error {
	j, err := d.record(ctx, id)
	switch {
	case err != nil:
		return err
	case j.Sweep != nil:
		return job.Errorf(job.ErrInvalid, "%s is a sweep: name one of its trials, such as %s", id, job.TrialID(id, 0))
	case j.Current == nil:
		return job.Errorf(job.ErrState, "job %s is %s, not running", id, j.State)
	}
	return nil
}

func (d *localDriver) dialAgent(ctx context.Context, id, replica string) (net.Conn, error) {
	if err := d.checkRunning(ctx, id); err != nil {
		return nil, err
	}
	return control.Dial(ctx, control.Address{Root: d.folder.Path(), Job: id, Replica: replica})
}

func (d *localDriver) Exec(ctx context.Context, id, replica string, argv []string, streams driver.Streams) (int, error) {
	conn, err := d.dialAgent(ctx, id, replica)
	if err != nil {
		return 0, err
	}
	return control.Exec(ctx, conn, argv, streams)
}

func (d *localDriver) Attach(ctx context.Context, id string, streams driver.Streams) error {
	conn, err := d.dialAgent(ctx, id, "")
	if err != nil {
		return err
	}
	return control.Attach(ctx, conn, streams)
}

// Dial needs no replica: they all share the machine's network.
func (d *localDriver) Dial(ctx context.Context, id, _ string, port int) (net.Conn, error) {
	if err := d.checkRunning(ctx, id); err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort("localhost", strconv.Itoa(port)))
}
