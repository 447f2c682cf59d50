package lifecycle

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// hookedStore calls before ahead of each request, and fails the request if that does.
type hookedStore struct {
	storage.Store
	before func(ctx context.Context, verb, name string) error
}

func (s hookedStore) Stat(ctx context.Context, name string) (storage.Entry, error) {
	if err := s.before(ctx, "stat", name); err != nil {
		return storage.Entry{}, err
	}
	return s.Store.Stat(ctx, name)
}

func (s hookedStore) Children(ctx context.Context, dir string) ([]string, error) {
	if err := s.before(ctx, "children", dir); err != nil {
		return nil, err
	}
	return s.Store.Children(ctx, dir)
}

func (s hookedStore) Put(ctx context.Context, name string, content io.Reader) error {
	if err := s.before(ctx, "put", name); err != nil {
		return err
	}
	return s.Store.Put(ctx, name, content)
}

func (s hookedStore) Remove(ctx context.Context, name string) error {
	if err := s.before(ctx, "remove", name); err != nil {
		return err
	}
	return s.Store.Remove(ctx, name)
}

var oldBundle = jobdir.Bundle("old")

// storeWithUnusedBundle holds only oldBundle.
func storeWithUnusedBundle(t *testing.T) storage.Store {
	store := storage.NewDir(t.TempDir())
	if err := store.Put(t.Context(), oldBundle, strings.NewReader("")); err != nil {
		t.Fatal(err)
	}
	return store
}

// deliverCode delivers a job that has the digest as its ID, and returns how long that took.
func deliverCode(t *testing.T, store storage.Store, digest string) time.Duration {
	began := time.Now()
	req := &driver.Request{Spec: job.Spec{ID: digest}, Code: job.Code{Digest: digest},
		Bundles: []driver.Bundle{{Digest: digest, Pack: func(context.Context, io.Writer) error { return nil }}}}
	if err := Deliver(t.Context(), store, &Delivery{Request: req, Plan: &plan.Plan{Spec: req.Spec, Code: req.Code}}); err != nil {
		t.Error(err)
	}
	return time.Since(began)
}

func wantNames(t *testing.T, store storage.Store, want ...string) {
	t.Helper()
	if got := names(t, store); !slices.Equal(got, want) {
		t.Errorf("the storage holds %q, want %q", got, want)
	}
}

func TestASubmitKeepsItsBundleHoweverItOverlapsWithPrunes(t *testing.T) {
	for seed := range uint64(150) {
		synctest.Test(t, func(t *testing.T) {
			store := storeWithUnusedBundle(t)
			slowed := func(stream uint64) storage.Store {
				var mu sync.Mutex
				random := rand.New(rand.NewPCG(seed, stream))
				return hookedStore{store, func(ctx context.Context, _, _ string) error {
					mu.Lock()
					pause := time.Millisecond << random.IntN(12)
					mu.Unlock()
					return backoff.Sleep(ctx, pause)
				}}
			}
			var prunes sync.WaitGroup
			for stream := range uint64(2) {
				prunes.Go(func() {
					if err := Collect(t.Context(), slowed(stream)); err != nil {
						t.Error(err)
					}
				})
			}
			deliverCode(t, slowed(2), "old")
			prunes.Wait()
			wantNames(t, store, oldBundle, "jobs/old/plan.json")
		})
	}
}

// pruneSlowly starts a prune whose removal of oldBundle takes an hour, and whose writes go through put.
func pruneSlowly(ctx context.Context, store storage.Store, put func() error) <-chan error {
	done := make(chan error, 1)
	go func() {
		done <- Collect(ctx, hookedStore{store, func(ctx context.Context, verb, name string) error {
			switch {
			case verb == "put":
				return put()
			case verb == "remove" && name == oldBundle:
				return backoff.Sleep(ctx, time.Hour)
			}
			return nil
		}})
	}()
	synctest.Wait()
	return done
}

func TestOnlyASubmitOfTheSameBundleWaitsForALongPrune(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := storeWithUnusedBundle(t)
		pruned := pruneSlowly(t.Context(), store, func() error { return nil })
		other := deliverCode(t, store, "other")
		same := deliverCode(t, store, "old")
		if err := <-pruned; err != nil || other != 0 || same < time.Hour {
			t.Errorf("the prune gave %v, and the submits waited %v and %v", err, other, same)
		}
		wantNames(t, store, oldBundle, jobdir.Bundle("other"), "jobs/old/plan.json", "jobs/other/plan.json")
	})
}

func TestAPruneThatIsCutOffStopsBeforeASubmitGivesUpOnIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := storeWithUnusedBundle(t)
		var cutOff error
		pruned := pruneSlowly(t.Context(), store, func() error {
			defer func() { cutOff = job.ErrUnavailable }()
			return cutOff
		})
		waited := deliverCode(t, store, "old")
		if len(pruned) == 0 || waited < deadAfter || waited > deadAfter+2*time.Second {
			t.Errorf("the submit waited %v, and %d prunes had ended by then", waited, len(pruned))
		}
		if err := <-pruned; !errors.Is(err, errLapsed) {
			t.Errorf("the prune gave %v", err)
		}
		wantNames(t, store, oldBundle, "jobs/old/plan.json")
	})
}

func TestAnInterruptedPruneHoldsUpNoSubmit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := storeWithUnusedBundle(t)
		ctx, interrupt := context.WithCancel(t.Context())
		pruned := pruneSlowly(ctx, store, func() error { return nil })
		interrupt()
		if err := <-pruned; !errors.Is(err, context.Canceled) {
			t.Errorf("the prune gave %v", err)
		}
		wantNames(t, store, oldBundle)
	})
}

func TestAPruneMakesRoomInAFullStore(t *testing.T) {
	store := &testStore{Dir: storeWithUnusedBundle(t).(*storage.Dir), full: true}
	if err := Collect(t.Context(), store); err != nil {
		t.Error(err)
	}
	wantNames(t, store)
}

func TestAPruneRemovesOnlyOldAnnouncements(t *testing.T) {
	root := t.TempDir()
	store := storage.NewDir(root)
	dead := announcementsDir + "/dead.json"
	live := announcementsDir + "/live.json"
	err := errors.Join(
		jobdir.WriteJSON(t.Context(), store, dead, announcement{}),
		jobdir.WriteJSON(t.Context(), store, live, announcement{}),
		os.Chtimes(filepath.Join(root, dead), time.Time{}, time.Now().Add(-25*time.Hour)),
		Collect(t.Context(), store),
	)
	if err != nil {
		t.Error(err)
	}
	wantNames(t, store, live)
}
