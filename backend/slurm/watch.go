package slurm

import (
	"context"
	"iter"
	"reflect"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// Watch implements [driver.Driver]. It follows the job's files, so a change shows at once
// however seldom Slurm is asked. Slurm's answer is shared by all the jobs that are followed.
func (c *cluster) Watch(ctx context.Context, id string) iter.Seq2[*job.Status, error] {
	return func(yield func(*job.Status, error) bool) {
		if err := c.watch(ctx, id, yield); err != nil {
			yield(nil, err)
		}
	}
}

func (c *cluster) watch(ctx context.Context, id string, yield func(*job.Status, error) bool) error {
	var (
		p       *plan.Plan
		last    *job.Status
		changed = time.Now()
		bell    bell
	)
	defer bell.stop()
	for {
		started := time.Now()
		f, err := c.survey(c.queue.due()).one(ctx, id)
		if err == nil && p == nil {
			p, err = c.readPlan(ctx, id)
		}
		if err != nil {
			return err
		}
		cost := min(time.Since(started), 2*time.Second)
		if status := f.inFull(p); !reflect.DeepEqual(status, last) {
			// The consumer may change what it is given.
			last = f.inFull(p)
			changed = time.Now()
			if !yield(status, nil) || last.State.Final() {
				return nil
			}
		}
		quiet := time.Since(changed)
		if !f.isSweep() && p != nil {
			folder := f.units[0].folder
			attempt := folder.Latest()
			if attempt == 0 || folder.Verdict() != nil {
				attempt++
			}
			if moved, err := bell.follow(ctx, c, jobdir.Replica(id, attempt, p.Spec.Slots()[0].Name())); err != nil {
				return err
			} else if moved {
				continue // what happened before the watch began raised no signal
			}
		}
		// A growing log signals all the time, so looks are spaced more widely while nothing else changes.
		if err := backoff.Sleep(ctx, min(max(quiet/10, 10*time.Millisecond), 500*time.Millisecond)); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-bell.changes:
		case <-time.After(max(min(quiet/4, 5*time.Second), 250*time.Millisecond, 4*cost)):
		}
	}
}

// bell signals changes in one folder at a time.
type bell struct {
	dir     string
	at      *login
	changes <-chan struct{}
	cancel  context.CancelFunc
}

func (b *bell) follow(ctx context.Context, c *cluster, dir string) (moved bool, err error) {
	at, err := c.link.get(ctx)
	if err != nil || at == b.at && dir == b.dir {
		return false, err
	}
	b.stop()
	ctx, b.cancel = context.WithCancel(ctx)
	b.dir = dir
	b.at = at
	b.changes, err = at.Changes(ctx, dir)
	return true, err
}

func (b *bell) stop() {
	if b.cancel != nil {
		b.cancel()
	}
}
