package local

import (
	"context"
	"strconv"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/backend/local/internal/scheduler"
	"github.com/stintml/stint/job"
)

func (d *localDriver) Cancel(ctx context.Context, id, reason string) error {
	scheduler.Resume(d.folder)
	return d.updateJob(ctx, id, func(tx *ledger.Tx, e *ledger.Entry) error {
		return tx.Halt(e, job.ReasonCancelled, reason)
	})
}

func (d *localDriver) Hold(ctx context.Context, id string) error {
	return d.changeWaiting(ctx, id, "held", func(tx *ledger.Tx, e *ledger.Entry) {
		if e.State != job.Held {
			e.State = job.Held
			e.Note(tx.Now, "Held", "")
		}
	})
}

func (d *localDriver) Release(ctx context.Context, id string) error {
	return d.changeWaiting(ctx, id, "released", func(tx *ledger.Tx, e *ledger.Entry) {
		if e.State != job.Queued {
			e.State = job.Queued
			e.Note(tx.Now, ledger.Released, "")
		}
	})
}

// changeWaiting changes a job that waits, or those trials of a sweep that do.
func (d *localDriver) changeWaiting(ctx context.Context, id, done string, change func(*ledger.Tx, *ledger.Entry)) error {
	return d.updateJob(ctx, id, func(tx *ledger.Tx, e *ledger.Entry) error {
		members, err := tx.Members(e)
		if err != nil {
			return err
		}
		found := false
		for _, m := range members {
			if m.Waiting() && m.Stop == nil {
				found = true
				change(tx, m)
				if err := tx.Put(m); err != nil {
					return err
				}
			}
		}
		if !found {
			return job.Errorf(job.ErrState, "job %s is %s: only a job that waits can be %s", id, e.State, done)
		}
		return nil
	})
}

// SetPriority also applies to a running job, where it decides who may preempt it.
func (d *localDriver) SetPriority(ctx context.Context, id string, priority int) error {
	return d.updateJob(ctx, id, func(tx *ledger.Tx, e *ledger.Entry) error {
		if e.State.Final() {
			return job.Errorf(job.ErrState, "job %s has ended (%s), so its priority no longer matters", id, e.State)
		}
		members, err := tx.Members(e)
		if err != nil {
			return err
		}
		e.Note(tx.Now, "PriorityChanged", strconv.Itoa(e.Priority)+" to "+strconv.Itoa(priority))
		for _, m := range append(members, e) {
			if !m.State.Final() {
				m.Priority = priority
				if err := tx.Put(m); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
