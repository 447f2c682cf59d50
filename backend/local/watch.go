package local

import (
	"context"
	"iter"
	"reflect"
	"slices"
	"time"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/scheduler"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

const (
	// watchPoll is how often a watcher looks without being woken, and makes sure that a scheduler runs.
	watchPoll = time.Second
	// Every change in the database wakes every watcher, so each looks at most watchBurst times in a watchWindow.
	watchBurst  = 16
	watchWindow = 100 * time.Millisecond
)

func (d *localDriver) Watch(ctx context.Context, id string) iter.Seq2[*job.Status, error] {
	return func(yield func(*job.Status, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		w := &watcher{localDriver: d, stopReplica: func() {}}
		var previous *job.Status
		for {
			j, err := d.record(ctx, id)
			if err != nil {
				yield(nil, err)
				return
			}
			status := d.status(ctx, j)
			if !reflect.DeepEqual(status, previous) {
				previous = new(*status)
				if !yield(status, nil) || previous.State.Final() {
					return
				}
			}
			if err := w.await(ctx, previous); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// watcher waits for a job to change, either in the database or in the record of a replica that is starting.
type watcher struct {
	*localDriver
	databaseChanged, replicaChanged <-chan struct{}
	// replicaDir is the folder that replicaChanged reports on, until stopReplica is called.
	replicaDir  string
	stopReplica func()

	checkedAt, windowStart time.Time
	looks                  int
}

// await returns when the job may have changed. After it has begun to watch
// something it returns at once, because that may have changed just before.
func (w *watcher) await(ctx context.Context, status *job.Status) (err error) {
	if w.databaseChanged == nil {
		w.checkedAt = time.Now()
		w.databaseChanged, err = w.tree.Changes(ctx, jobdb.ChangesDir)
		return err
	}
	dir := ""
	if i := slices.IndexFunc(status.Replicas, func(r job.Replica) bool { return r.State == job.Starting }); i >= 0 {
		dir = jobdir.Replica(status.ID, status.Attempt, status.Replicas[i].Name)
	}
	if dir != w.replicaDir {
		w.stopReplica()
		w.replicaDir = dir
		w.replicaChanged = nil
		if dir != "" {
			ctx, w.stopReplica = context.WithCancel(ctx)
			w.replicaChanged, err = w.tree.Changes(ctx, dir)
			return err
		}
	}

	w.looks++
	if w.looks > watchBurst {
		time.Sleep(time.Until(w.windowStart.Add(watchWindow)))
		w.windowStart = time.Now()
		w.looks = 0
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-w.databaseChanged:
	case <-w.replicaChanged:
	case <-time.After(watchPoll):
	}
	if time.Since(w.checkedAt) < watchPoll {
		return nil
	}
	w.checkedAt = time.Now()
	db, err := w.database(ctx)
	if db != nil && !scheduler.Listening(w.folder) {
		w.startScheduler(ctx, db)
	}
	return err
}
