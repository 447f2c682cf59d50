package envcache

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
)

// onNewNode returns a job whose cache is empty, as on a node that has just started.
func onNewNode(t *testing.T, cache, id string, bucket storage.Store) *launch.Replica {
	check(t, os.RemoveAll(cache))
	replica := newReplica(t, cache, id)
	replica.CacheBucket = bucket
	return replica
}

func TestALaterJobRestoresFromTheBucket(t *testing.T) {
	cache := newCacheDir(t)
	bucket := storage.NewDir(t.TempDir())
	built := get(t, onNewNode(t, cache, "a", bucket), fill)
	restored := get(t, onNewNode(t, cache, "b", bucket), refuse)
	users, _ := bucket.Children(t.Context(), jobdir.EnvUsers(path.Base(built)))
	if restored != built || !strings.HasSuffix(strings.Join(users, " "), " a b") {
		t.Errorf("%s was restored to %s, and its users are %q", built, restored, users)
	}
}

func TestADamagedArchiveIsReplaced(t *testing.T) {
	cache := newCacheDir(t)
	bucket := storage.NewDir(t.TempDir())
	packed := archiveOf(path.Base(get(t, onNewNode(t, cache, "a", bucket), fill)))
	data, err := storage.ReadFile(t.Context(), bucket, packed)
	check(t, err)
	check(t, bucket.Put(t.Context(), packed, strings.NewReader(string(data[:len(data)-3]))))

	second := onNewNode(t, cache, "b", bucket)
	rebuilt := get(t, second, fill)
	if log := logOf(second).String(); !strings.Contains(log, "cannot restore") || len(builds(cache)) != 1 {
		t.Errorf("the node has %q, and the log is %q", builds(cache), log)
	}
	if dir := get(t, onNewNode(t, cache, "c", bucket), refuse); dir != rebuilt {
		t.Errorf("the next job got %s, want %s", dir, rebuilt)
	}
}

// fullBucket refuses archives.
type fullBucket struct{ *storage.Dir }

func (b fullBucket) Put(ctx context.Context, name string, content io.Reader) error {
	if path.Base(name) == jobdir.EnvArchive {
		return errors.New("over quota")
	}
	return b.Dir.Put(ctx, name, content)
}

func TestAFailedUploadDoesNotFailTheJob(t *testing.T) {
	replica := onNewNode(t, newCacheDir(t), "a", fullBucket{storage.NewDir(t.TempDir())})
	get(t, replica, fill)
	ready, err := jobdir.ReadyEnv(t.Context(), replica.CacheBucket, newEntry(replica, "key").key)
	if log := logOf(replica).String(); ready != "" || err != nil || !strings.Contains(log, "over quota") {
		t.Errorf("%q is ready (%v), and the log is %q", ready, err, log)
	}
}

func TestOneOfTwentyTakesOverADeadLeaseAndKeepsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storage.NewDir(t.TempDir())
		check(t, bucket.Create(t.Context(), "lease/0", []byte("dead")))
		const buildTime = 20 * leaseLife
		start := time.Now()
		var saved atomic.Bool
		var built, waits atomic.Int32
		var running sync.WaitGroup
		for range 20 {
			running.Go(func() {
				defer lease(t.Context(), bucket, "lease", func() { waits.Add(1) })()
				if !saved.Load() {
					built.Add(1)
					time.Sleep(buildTime)
					saved.Store(true)
				}
			})
		}
		running.Wait()
		left, _ := bucket.Children(t.Context(), ".")
		if lost := time.Since(start) - buildTime; built.Load() != 1 || waits.Load() != 20 || lost > 2*leaseLife || len(left) > 0 {
			t.Errorf("%d built, %d waited, %s was lost, and %q is left", built.Load(), waits.Load(), lost, left)
		}
	})
}
