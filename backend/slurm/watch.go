package slurm

import (
	"context"
	"iter"
	"reflect"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

// ReadLog implements [driver.Driver]. It keeps to one connection, since signals
// of new output end with that. After a cut the Client asks again from where it was.
func (c *cluster) ReadLog(ctx context.Context, id string, req driver.LogRequest) iter.Seq2[driver.LogChunk, error] {
	return func(yield func(driver.LogChunk, error) bool) {
		var login *ssh.Login
		_, err := c.Find(ctx, id)
		if err == nil {
			login, err = c.store.Login(ctx)
		}
		if err != nil {
			yield(driver.LogChunk{}, err)
			return
		}
		jobdir.Reader{Store: login, AwaitEnd: jobdir.AwaitEndBy(c.Watch)}.ReadLog(ctx, id, req)(yield)
	}
}

// Watch implements [driver.Watcher]. It follows the job's files, so a change shows at once
// however seldom Slurm is asked. Slurm's answer is shared by all the jobs that are followed.
func (c *cluster) Watch(ctx context.Context, id string) iter.Seq2[*job.Status, error] {
	return func(yield func(*job.Status, error) bool) {
		if err := c.watch(ctx, id, yield); err != nil {
			yield(nil, err)
		}
	}
}

func (c *cluster) watch(ctx context.Context, id string, yield func(*job.Status, error) bool) error {
	j, err := c.Find(ctx, id)
	if err != nil {
		return err
	}
	var last *job.Status
	var changedAt time.Time
	var rank0 folderWatch
	defer rank0.stop()
	for {
		started := time.Now()
		status, err := c.StatusOf(ctx, j)
		if err != nil {
			return err
		}
		cost := min(time.Since(started), 2*time.Second)
		if !reflect.DeepEqual(status, last) {
			ended := status.State.Final()
			if !yield(status, nil) || ended {
				return nil
			}
			// The consumer may have changed what it was given.
			last, err = c.StatusFrom(ctx, j, j.Record.reports())
			if err != nil {
				return err
			}
			changedAt = time.Now()
		}
		if !j.IsSweep() && j.Record.plan != nil {
			moved, err := rank0.follow(ctx, c.store, rank0Folder(j))
			if err != nil {
				return err
			}
			if moved {
				continue // what happened before the watch began raised no signal
			}
		}
		// A growing log signals all the time, so the pause grows while nothing else changes.
		quiet := time.Since(changedAt)
		if err := backoff.Sleep(ctx, min(max(quiet/10, 10*time.Millisecond), 500*time.Millisecond)); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-rank0.changes:
		case <-time.After(max(min(quiet/4, 5*time.Second), 250*time.Millisecond, 4*cost)):
		}
	}
}

// rank0Folder returns the folder of rank 0 in the attempt that runs, or else in the next one.
func rank0Folder(j *slurmJob) string {
	attempt := j.Record.runs[0].Latest()
	if !j.Record.runs[0].AttemptOpen() {
		attempt++
	}
	return jobdir.Replica(j.ID, attempt, j.Record.plan.Spec.Slots()[0].Name())
}

// folderWatch signals changes in one folder at a time.
type folderWatch struct {
	dir     string
	login   *ssh.Login
	changes <-chan struct{}
	cancel  context.CancelFunc
}

// follow reports whether it had to start anew, for another folder or after a cut.
func (w *folderWatch) follow(ctx context.Context, store *ssh.Store, dir string) (moved bool, err error) {
	login, err := store.Login(ctx)
	unchanged := login == w.login && dir == w.dir
	if err != nil || unchanged {
		return false, err
	}
	w.stop()
	ctx, w.cancel = context.WithCancel(ctx)
	w.dir = dir
	w.login = login
	w.changes, err = login.Changes(ctx, dir)
	return true, err
}

func (w *folderWatch) stop() {
	if w.cancel != nil {
		w.cancel()
	}
}
