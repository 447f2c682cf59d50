package envcache

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/storage"
)

// leaseLife is how long a lease lasts unless it is renewed.
const leaseLife = 30 * time.Second

// creator is a store that can write a file only if it is new.
type creator interface {
	Create(ctx context.Context, name string, data []byte) error
}

// lease is [Lock] for a bucket. It returns when this job holds the lease, when the job that held it has let it go, or when
// the bucket fails. So if the first job's build fails, the others all try at once and not in turn.
//
// The lease is a file in dir, whose holder keeps changing its content. If that stops, the waiters compete to create the file
// with the next number. They measure the time themselves, so the nodes' clocks need not agree.
func lease(ctx context.Context, bucket storage.Store, dir string, onWait func()) (release func()) {
	store, ok := bucket.(creator)
	onWait = sync.OnceFunc(onWait)
	name := func(number int) string { return path.Join(dir, strconv.Itoa(number)) }
	for number := 0; ok; number++ {
		err := store.Create(ctx, name(number), []byte(rand.Text()))
		if err == nil {
			return hold(ctx, bucket, name(number))
		}
		if !errors.Is(err, fs.ErrExist) {
			break
		}
		if takenOver, _ := storage.Exists(ctx, bucket, name(number+1)); takenOver {
			continue
		}
		onWait()
		if !runsOut(ctx, bucket, name(number)) {
			break
		}
	}
	return func() {}
}

// hold renews a lease until it is released.
func hold(ctx context.Context, bucket storage.Store, name string) (release func()) {
	released, stop := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		// A renewal that is under way is allowed to end, or it could arrive after the removal.
		for backoff.Sleep(released, leaseLife/6) == nil {
			_ = bucket.Put(ctx, name, strings.NewReader(rand.Text())) // At worst another job builds too.
		}
	})
	return func() {
		stop()
		renewing.Wait()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = bucket.Remove(ctx, path.Dir(name)) // If it stays, it runs out.
	}
}

// runsOut waits for the end of another job's lease, and reports whether that job stopped renewing it without letting it go.
func runsOut(ctx context.Context, bucket storage.Store, name string) bool {
	var last string
	renewed := time.Now()
	err := backoff.Poll(ctx, leaseLife/300, leaseLife/15, func() (bool, error) {
		content, err := storage.ReadFile(ctx, bucket, name)
		if string(content) != last {
			last = string(content)
			renewed = time.Now()
		}
		return time.Since(renewed) > leaseLife, err
	})
	return err == nil
}
