package lifecycle

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// roundTrip is how far a request to a [farBucket] moves synctest's clock, which nothing else moves.
const roundTrip = time.Millisecond

// farBucket takes a round trip for each request.
type farBucket struct {
	*testStore
	// recordReads counts the reads of the record of the job "a".
	recordReads atomic.Int64
}

func (*farBucket) travel() { time.Sleep(roundTrip) }

func (b *farBucket) Stat(ctx context.Context, name string) (storage.Entry, error) {
	b.travel()
	return b.testStore.Stat(ctx, name)
}

func (b *farBucket) List(ctx context.Context, dir string) ([]storage.Entry, error) {
	b.travel()
	return b.testStore.List(ctx, dir)
}

func (b *farBucket) Children(ctx context.Context, dir string) ([]string, error) {
	b.travel()
	return b.testStore.Children(ctx, dir)
}

func (b *farBucket) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	b.travel()
	if name == "jobs/a/record.json" {
		b.recordReads.Add(1)
	}
	return b.testStore.Open(ctx, name, offset)
}

func (b *farBucket) Put(ctx context.Context, name string, content io.Reader) error {
	b.travel()
	return b.testStore.Put(ctx, name, content)
}

func (b *farBucket) Create(ctx context.Context, name string, data []byte) error {
	b.travel()
	return b.testStore.Create(ctx, name, data)
}

func (b *farBucket) Remove(ctx context.Context, name string) error {
	b.travel()
	return b.testStore.Remove(ctx, name)
}

// farFolder also runs steps where its files are, as a folder behind ssh does.
type farFolder struct{ *farBucket }

func (f farFolder) RunSteps(ctx context.Context, stages ...[]storage.Step) ([][]storage.StepResult, error) {
	f.travel()
	done, err := storage.RunSteps(ctx, f.testStore, stages...)
	if err != nil {
		return nil, err
	}
	return done, nil
}

func asBucket(s *site) Store { return &farBucket{testStore: s.store} }
func asFolder(s *site) Store { return farFolder{&farBucket{testStore: s.store}} }

func (s *site) use(store Store) {
	s.OpenStore = func(context.Context) (Store, error) { return store, nil }
}

// roundTripsOf returns how many requests do made one after the other.
func roundTripsOf(do func()) int {
	began := time.Now()
	do()
	return int(time.Since(began) / roundTrip)
}

// bundleOf returns a bundle that writes so many bytes, and then returns failure.
func bundleOf(digest string, size int, failure error) driver.Bundle {
	return driver.Bundle{Digest: digest, Pack: func(_ context.Context, w io.Writer) error {
		_, err := io.WriteString(w, strings.Repeat("x", size))
		return errors.Join(err, failure)
	}}
}

func (s *site) submitBundles(id string, bundles ...driver.Bundle) error {
	req := &driver.Request{Spec: job.Spec{ID: id}, Bundles: bundles, Secrets: map[string]string{"A": "b"}}
	_, err := s.Submit(s.Context(), Submission[testRecord]{
		ID:    id,
		Files: &Delivery{Request: req, Plan: &plan.Plan{Spec: req.Spec}},
		Prepare: func(context.Context) error {
			time.Sleep(roundTrip)
			return nil
		},
		NewRecord: func(createdAt time.Time) *testRecord {
			return &testRecord{BaseRecord{CreatedAt: createdAt, Spec: req.Spec}}
		},
		Launch: func(context.Context, *Job[testRecord]) ([]Report, error) { return []Report{{State: job.Queued}}, nil },
	})
	return err
}

func TestTheRoundTripsOfASubmitDoNotGrowWithItsBundles(t *testing.T) {
	for _, c := range []struct {
		store func(*site) Store
		// size is that of the two new bundles.
		size, want int
	}{{asFolder, 100, 2}, {asFolder, smallFile + 1, 3}, {asBucket, 100, 5}, {asBucket, smallFile + 1, 6}} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t)
			s.use(c.store(s))
			bundles := []driver.Bundle{bundleOf("new", c.size, nil), bundleOf("newer", c.size, nil)}
			for i := range 33 {
				bundles = append(bundles, bundleOf(strconv.Itoa(i), 0, errors.New("it cannot be made again")))
				s.must(s.store.Put(t.Context(), jobdir.Bundle(strconv.Itoa(i)), strings.NewReader("")))
			}
			got := roundTripsOf(func() { s.must(s.submitBundles("a", bundles...)) })
			stored, err := s.store.Stat(t.Context(), jobdir.Bundle("newer"))
			if got != c.want || err != nil || stored.Size != int64(c.size) {
				t.Errorf("%+v took %d round trips, and stored %d bytes: %v", c, got, stored.Size, err)
			}
		})
	}
}

func TestABundleThatCannotBeMadeLeavesNothing(t *testing.T) {
	gone := errors.New("gone")
	for name, bundles := range map[string][]driver.Bundle{
		"at once":       {bundleOf("large", 2*smallFile, nil), bundleOf("small", 1, nil), bundleOf("gone", 0, gone)},
		"while it goes": {bundleOf("small", 1, nil), bundleOf("gone", 2*smallFile, gone)},
	} {
		s := newSite(t)
		if err := s.submitBundles("a", bundles...); !errors.Is(err, gone) {
			t.Errorf("%s: got %v", name, err)
		}
		s.wantFiles()
	}
}

func TestABundleThatIsPrunedDuringASubmitUndoesIt(t *testing.T) {
	s := newSite(t)
	gone := errors.New("gone")
	s.must(s.store.Put(t.Context(), jobdir.Bundle("base"), strings.NewReader("")))
	// The layer is packed after the base was seen, and before the job is recorded.
	layer := driver.Bundle{Digest: "layer", Pack: func(ctx context.Context, _ io.Writer) error { return Collect(ctx, s.store) }}
	if err := s.submitBundles("a", bundleOf("base", 0, gone), layer); !errors.Is(err, gone) {
		t.Errorf("got %v", err)
	}
	s.must(Collect(t.Context(), s.store))
	s.wantFiles()
}

func TestStepsThatFailAfterTheClaimAreUndone(t *testing.T) {
	for _, store := range []func(*site) Store{asFolder, asBucket} {
		s := newSite(t)
		s.use(store(s))
		s.store.full = true
		if err := s.submitBundles("a"); err == nil {
			t.Error("a full store took the job")
		}
		s.wantFiles()
	}
}
