package platform

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	ocistore "github.com/stintml/stint/internal/storage/oci"
)

// OCI does not say when a mount sends what was written to it, or that it does so before the run ends.
// These are generous guesses for one that writes back, as rclone's does after 5 seconds.
const (
	sendDelay = 30 * time.Second
	// sendRate is in bytes a second.
	sendRate = 10 << 20
	// searchTime limits the search of a mount for the job's files, since a bucket may hold millions.
	searchTime = 15 * time.Second
)

// Buckets are the buckets that OCI has mounted on a node. The agent goes past the mounts to Object Storage itself
// where it can. A nil Buckets has none.
type Buckets struct {
	mounts []plan.Mount
	client ocistore.Client
	since  time.Time
	// Unreachable says why the mounts have to be used, or is nil.
	Unreachable error

	mu sync.Mutex
	// sentBy is when the mounts should have sent all that the agent has written to them.
	sentBy time.Time
}

// findBuckets tries Object Storage by asking for a file that is known to be there.
func findBuckets(ctx context.Context, site plan.ObjectStorage, known string) *Buckets {
	b := &Buckets{mounts: site.Mounts, since: time.Now(), client: ocistore.Client{
		Endpoint: site.Endpoint, HTTP: &http.Client{Transport: ocistore.NewTransport()}, Key: new(ocistore.ResourcePrincipal).Key,
		Caller: ocistore.Caller{Logger: slog.New(slog.DiscardHandler), CredentialsFix: "a job run should have a resource principal"},
	}}
	if store := b.Open(path.Dir(known)); store != nil {
		_, b.Unreachable = store.Stat(ctx, path.Base(known))
	}
	// The address is now known to be right.
	b.client.Patience = time.Minute
	return b
}

// Open returns the store for a folder that is in one of the buckets, and otherwise nil.
func (b *Buckets) Open(dir string) storage.Store {
	if b == nil {
		return nil
	}
	for _, mount := range b.mounts {
		rest, inside := strings.CutPrefix(path.Clean(dir)+"/", mount.Path+"/")
		if !inside {
			continue
		}
		place, err := ocistore.ParseLocation("", mount.URI+"/"+rest)
		if err != nil || b.Unreachable != nil {
			return mounted{storage.NewDir(dir), b}
		}
		return &ocistore.Store{Location: place, Connect: func() (ocistore.Client, error) { return b.client, nil }}
	}
	return nil
}

// mounted is a folder on a mount. Its listings may be stale, so it offers no more than a plain Store.
type mounted struct {
	storage.Store
	buckets *Buckets
}

func (m mounted) Put(ctx context.Context, name string, content io.Reader) error {
	const unlimited = 1 << 62
	counted := &io.LimitedReader{R: content, N: unlimited}
	defer func() { m.buckets.expect(unlimited - counted.N) }()
	return m.Store.Put(ctx, name, counted)
}

// expect notes that the mounts have more to send.
func (b *Buckets) expect(size int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if earliest := time.Now().Add(sendDelay); b.sentBy.Before(earliest) {
		b.sentBy = earliest
	}
	b.sentBy = b.sentBy.Add(sendTime(size))
}

func sendTime(size int64) time.Duration {
	return time.Duration(float64(size) / sendRate * float64(time.Second))
}

// Drain gives the mounts time to send what could not be checked. It is called just before the agent exits.
func (b *Buckets) Drain(ctx context.Context) {
	if b == nil {
		return
	}
	b.mu.Lock()
	rest := time.Until(b.sentBy)
	b.mu.Unlock()
	_ = backoff.Sleep(ctx, rest) // there is nothing else to try
}

// AwaitJobFiles returns once the buckets have the files that the job itself wrote to its own mounts.
func (b *Buckets) AwaitJobFiles(ctx context.Context) (err error) {
	if b == nil {
		return nil
	}
	for _, mount := range b.mounts {
		if mount.ForJob {
			err = errors.Join(err, b.await(ctx, mount.Path))
		}
	}
	return err
}

func (b *Buckets) await(ctx context.Context, dir string) error {
	names, size := writtenSince(dir, b.since.Truncate(time.Second))
	if len(names) == 0 {
		return nil
	} else if b.Unreachable != nil {
		b.expect(size)
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*sendDelay+sendTime(size))
	defer cancel()
	bucket := b.Open(dir)
	for {
		missing := slices.IndexFunc(names, func(name string) bool { return !hasArrived(ctx, bucket, dir, name) })
		if missing < 0 {
			return nil
		}
		names = names[missing:]
		if backoff.Sleep(ctx, time.Second/2) != nil {
			return fmt.Errorf("%s had not reached its bucket when the job ended, and may be lost", path.Join(dir, names[0]))
		}
	}
}

// writtenSince returns the files below dir that have changed, and their total size.
func writtenSince(dir string, since time.Time) (names []string, size int64) {
	deadline := time.Now().Add(searchTime)
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if time.Now().After(deadline) {
			return fs.SkipAll
		}
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil && !info.ModTime().Before(since) {
				names = append(names, name)
				size += info.Size()
			}
		}
		return nil
	})
	return names, size
}

func hasArrived(ctx context.Context, bucket storage.Store, dir, name string) bool {
	file, err := os.Stat(filepath.Join(dir, name))
	if err != nil {
		return true // it is gone
	}
	object, err := bucket.Stat(ctx, name)
	// An object's time has whole seconds, and comes from another clock.
	return err == nil && object.Size == file.Size() && file.ModTime().Sub(object.ModTime) < 2*time.Second
}
