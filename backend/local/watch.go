package local

import (
	"context"
	"iter"
	"reflect"
	"slices"
	"time"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

const (
	// watchCheck is how often a watcher looks unbidden, and makes sure that the scheduler lives.
	watchCheck = time.Second
	// Every change in the ledger wakes every watcher, so each looks at most watchBurst times in a watchWindow.
	watchBurst  = 16
	watchWindow = 100 * time.Millisecond
)

func (d *localDriver) Watch(ctx context.Context, id string) iter.Seq2[*job.Status, error] {
	return func(yield func(*job.Status, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		w := &watcher{localDriver: d}
		defer w.stopStarting()
		for previous := (*job.Status)(nil); ; {
			e, err := d.entry(ctx, id)
			if err != nil {
				yield(nil, err)
				return
			}
			status := d.status(ctx, e)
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

// watcher waits for a job to change: in the ledger, or in the record of a replica that is starting.
type watcher struct {
	*localDriver
	bell <-chan struct{}

	startingDir    string
	starting       <-chan struct{}
	cancelStarting func()

	checked, windowStart time.Time
	looks                int
}

func (w *watcher) stopStarting() {
	if w.cancelStarting != nil {
		w.cancelStarting()
	}
	w.startingDir = ""
	w.starting = nil
	w.cancelStarting = nil
}

// await returns at once when it begins to watch something, which may have changed just before.
func (w *watcher) await(ctx context.Context, status *job.Status) (err error) {
	if w.bell == nil {
		w.checked = time.Now()
		w.bell, err = w.tree.Changes(ctx, ledger.ChangesDir)
		return err
	}
	dir := ""
	if i := slices.IndexFunc(status.Replicas, func(r job.Replica) bool { return r.State == job.Starting }); i >= 0 {
		dir = jobdir.Replica(status.ID, status.Attempt, status.Replicas[i].Name)
	}
	if dir != w.startingDir {
		if w.stopStarting(); dir != "" {
			ctx, cancel := context.WithCancel(ctx)
			w.startingDir = dir
			w.cancelStarting = cancel
			w.starting, err = w.tree.Changes(ctx, dir)
			return err
		}
	}

	if w.looks++; w.looks > watchBurst {
		time.Sleep(time.Until(w.windowStart.Add(watchWindow)))
		w.windowStart = time.Now()
		w.looks = 0
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-w.bell:
	case <-w.starting:
	case <-time.After(watchCheck):
	}
	if time.Since(w.checked) >= watchCheck {
		w.checked = time.Now()
		l, err := w.ledger(ctx)
		if err != nil {
			return err
		}
		w.revive(ctx, l)
	}
	return nil
}
