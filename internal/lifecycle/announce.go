package lifecycle

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// A store has no locks, so a prune and a submit each write first and read second. The prune announces the files
// that it means to remove, and then reads which files jobs use. The submit stores which files its job uses, and then
// reads the announcements. At least one of them sees the other: the prune spares the file, or the submit waits for
// the prune and uploads the file again.

// announcementsDir holds a file for each prune that is under way.
const announcementsDir = jobdir.BundlesDir + "/pruning"

const (
	// renewEvery is how often a prune shows that it is alive.
	renewEvery = 5 * time.Second
	// lapseAfter is how long a prune goes on when it cannot show that.
	lapseAfter = 30 * time.Second
	// deadAfter is how long a submit waits for a sign of life. The margin is for removals that are already on their way.
	deadAfter = 2 * lapseAfter
)

var errLapsed = errors.New("the storage stopped answering during the prune: run it again")

// announcement lists the shared files that a prune may remove.
type announcement struct {
	Version int `json:"version"`
	// Renewals counts up. Machines need not agree on the time.
	Renewals int      `json:"renewals"`
	Names    []string `json:"names"`
}

// whileAnnounced calls remove, and until that returns holds up the submits that need any of the names.
func whileAnnounced(ctx context.Context, store storage.Store, names []string, remove func(context.Context) error) error {
	file := path.Join(announcementsDir, rand.Text()+".json")
	announced, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	lapse := time.AfterFunc(lapseAfter, func() { cancel(errLapsed) })
	defer lapse.Stop()

	a := announcement{Version: jobdir.Version, Names: names}
	err := jobdir.WriteJSON(announced, store, file, a)
	switch {
	case err == nil:
		// A renewal that is under way at the end is awaited and not cancelled, or it could land after the withdrawal.
		stop := repeat(announced, renewEvery, func() {
			began := time.Now()
			a.Renewals++
			if jobdir.WriteJSON(announced, store, file, a) == nil {
				lapse.Reset(lapseAfter - time.Since(began))
			}
		})
		err = remove(announced)
		stop()
	case announced.Err() == nil && !errors.Is(err, job.ErrUnavailable):
		// A full store takes no file, not even a submit's, and a prune is what makes room.
		return remove(ctx)
	}
	if err != nil && errors.Is(context.Cause(announced), errLapsed) {
		// The announcement stays, since removals may still be on their way.
		return errLapsed
	}
	withdrawing, cancelWithdrawal := context.WithTimeout(context.WithoutCancel(ctx), lapseAfter)
	defer cancelWithdrawal()
	return errors.Join(err, store.Remove(withdrawing, file))
}

// repeat calls do after each pause, until ctx ends or stop is called. stop waits for a call that is under way.
func repeat(ctx context.Context, pause time.Duration, do func()) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for backoff.Sleep(ctx, pause) == nil {
			do()
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// awaitPrunes waits for the prunes under way that may remove any of the shared files. files is what [announcementsDir] holds.
func awaitPrunes(ctx context.Context, store storage.Store, files []storage.Exact, shared []SharedFile) error {
	var names []string
	for _, file := range shared {
		names = append(names, file.Name)
	}
	err := parallel.Each(ctx, files, func(ctx context.Context, file storage.Exact) error {
		if path.Ext(string(file)) != ".json" {
			return nil
		}
		return awaitPrune(ctx, store, path.Join(announcementsDir, string(file)), names)
	})
	if err != nil {
		return fmt.Errorf("cannot tell whether a prune is removing the job's files: %w", err)
	}
	return nil
}

func awaitPrune(ctx context.Context, store storage.Store, file string, names []string) error {
	renewals := -1
	var lastAlive time.Time
	return backoff.Poll(ctx, 50*time.Millisecond, time.Second, func() (done bool, _ error) {
		asked := time.Now()
		data, err := storage.ReadFile(ctx, store, file)
		if err != nil {
			return true, ignore.Missing(err)
		}
		a, err := jobdir.Decode[announcement](file, data)
		if err != nil {
			return true, err
		}
		if !slices.ContainsFunc(names, func(name string) bool { return slices.Contains(a.Names, name) }) {
			return true, nil
		}
		if a.Renewals != renewals {
			renewals = a.Renewals
			lastAlive = time.Now()
		}
		if asked.Sub(lastAlive) < deadAfter {
			return false, nil
		}
		_ = store.Remove(ctx, file) // if it stays, the next submit only has to wait too
		return true, nil
	})
}

// removeDeadAnnouncements removes what killed prunes left. The age allows for a clock that is wrong.
func removeDeadAnnouncements(ctx context.Context, store storage.Store) error {
	entries, err := store.List(ctx, announcementsDir)
	if err != nil {
		return err
	}
	return parallel.Each(ctx, entries, func(ctx context.Context, entry storage.Entry) error {
		if time.Since(entry.ModTime) < 24*time.Hour {
			return nil
		}
		return store.Remove(ctx, entry.Name)
	})
}
