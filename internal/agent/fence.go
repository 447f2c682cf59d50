package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/s3"
)

// A replica whose node is cut off runs on, while the backend starts it again elsewhere. So each agent writes a token
// to its replica's holder file, and keeps reading it. One that finds another's token there kills its job and saves nothing.

const (
	// fenceInterval is how often the holder file is read, and how long a reading counts.
	fenceInterval = 5 * time.Second
	// takeoverTime is how long a new agent waits for one that has not let go.
	takeoverTime = fenceInterval + 2*time.Second
	// renewalInterval keeps a bucket's lifecycle rule, which counts in days, from removing the file.
	renewalInterval = 12 * time.Hour
)

// fence is one agent's hold on its replica. A nil fence holds nothing.
type fence struct {
	store       storage.Store
	name, token string
	// superseded does not return.
	superseded func()
	// confirmed is when the last reading that showed the token began.
	confirmed atomic.Pointer[time.Time]
	released  atomic.Bool
}

// takeFence makes this agent the holder of its replica. Storage that cannot be written is reported by the first attempt.
func (a *agent) takeFence(ctx context.Context) (f *fence, contested bool) {
	if a.plan.Site.Replacement == nil || a.mirror == nil {
		return nil, false
	}
	f = &fence{store: a.mirror, name: path.Join(jobdir.Job(a.jobID), jobdir.HoldersDir, a.slot.Name()), token: rand.Text(), superseded: func() {
		warn("%s now runs elsewhere, or its job was removed, so this copy ends without saving", a.slot.Name())
		a.guard.abandon()
		os.Exit(plan.ExitDisrupted)
	}}
	before, _ := storage.ReadFile(ctx, f.store, f.name) // the first agent finds none
	if f.store.Put(ctx, f.name, strings.NewReader(f.token)) != nil || f.check(ctx) != nil {
		return nil, false
	}
	if bucket, ok := a.mirror.(*s3.Store); ok {
		a.mirror = fencedBucket{bucket, f}
	}
	return f, len(before) > 0
}

// watch keeps checking the holder file until release is called.
func (f *fence) watch(ctx context.Context) (release func()) {
	if f == nil {
		return func() {}
	}
	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		written := time.Now()
		for sleep(watching, fenceInterval) {
			// A job outlasts an outage of its storage.
			if f.check(watching) == nil && time.Since(written) > renewalInterval && f.store.Put(watching, f.name, strings.NewReader(f.token)) == nil {
				written = time.Now()
			}
		}
	})
	return func() {
		stop()
		watcher.Wait()
		ctx, cancel := context.WithTimeout(ctx, fenceInterval)
		defer cancel()
		if f.check(ctx) == nil {
			f.released.Store(true)
			_ = f.store.Put(ctx, f.name, strings.NewReader("")) // or the next agent waits a little
		}
	}
}

// check returns only if no other agent is seen to hold the replica, and its job is not seen to have been removed.
func (f *fence) check(ctx context.Context) error {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, 4*fenceInterval)
	defer cancel()
	holder, err := storage.ReadFile(ctx, f.store, f.name)
	removed := errors.Is(err, fs.ErrNotExist) && f.confirmed.Load() != nil
	if err != nil && !removed {
		return err
	}
	if string(holder) != f.token && !f.released.Load() {
		f.superseded()
	}
	f.confirmed.Store(&began)
	return nil
}

// checkBeforeStopping is for a SIGTERM, which a node that comes back sends to the pods that were
// taken from it. The job would answer by saving over newer checkpoints, or into a job that was removed.
func (f *fence) checkBeforeStopping(ctx context.Context) {
	if f == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, stopReadTimeout)
	defer cancel()
	_ = f.check(ctx) // if in doubt, the job saves
}

// permitWrite fails if the holder file was not read lately, and cannot be read now.
func (f *fence) permitWrite(ctx context.Context) error {
	if last := f.confirmed.Load(); last != nil && time.Since(*last) < fenceInterval {
		return nil
	}
	return f.check(ctx)
}

// fencedBucket keeps the uploads that failed during an outage from arriving after it.
type fencedBucket struct {
	*s3.Store
	fence *fence
}

func (b fencedBucket) Put(ctx context.Context, name string, content io.Reader) error {
	if err := b.fence.permitWrite(ctx); err != nil {
		return err
	}
	return b.Store.Put(ctx, name, content)
}

func (b fencedBucket) Remove(ctx context.Context, name string) error {
	if err := b.fence.permitWrite(ctx); err != nil {
		return err
	}
	return b.Store.Remove(ctx, name)
}
