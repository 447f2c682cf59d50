// Package envcache builds an environment once, and keeps it for later trials, attempts and jobs.
// [jobdir.EnvsDir] describes the files.
package envcache

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Get returns the folder of the environment that key identifies. If there is none, it first calls build to fill an empty
// folder, which keeps its path for good. A build that fails or is killed is never used.
//
// The environment, and the downloads in the cache, are safe from a prune for as long as the job tree holds the replica's job.
func Get(ctx context.Context, replica *launch.Replica, key string, build func(dir string) error) (dir string, err error) {
	e := newEntry(replica, key)
	if name := e.adopt(ctx); name != "" {
		return e.dir(name), nil
	}
	if err := KeepDownloads(ctx, replica); err != nil {
		return "", err
	}
	unlock, err := Lock(ctx, e.path(jobdir.EnvLock(e.key)), e.sayWaiting)
	if err != nil {
		return e.buildUncached(ctx, build, err)
	}
	defer unlock()
	if name := e.adopt(ctx); name != "" {
		return e.dir(name), nil
	}
	if replica.CacheBucket != nil {
		return e.getThroughBucket(ctx, build)
	}
	return e.build(ctx, jobdir.NewEnvBuild(e.key), build)
}

// Private is [Get] for an environment that no other job may see. It lasts until the end of the attempt.
// If it needs the downloads in the cache, call [KeepDownloads] first.
func Private(replica *launch.Replica, build func(dir string) error) (dir string, err error) {
	temp, err := replica.TempDir()
	if err != nil {
		return "", err
	}
	dir, err = os.MkdirTemp(temp, "env-")
	if err != nil {
		return "", err
	}
	return dir, build(dir)
}

// cache is the cache on this node, as one job sees it.
type cache struct {
	replica *launch.Replica
	// disk is the job tree that holds the cache.
	disk *storage.Dir
}

func openCache(replica *launch.Replica) cache {
	return cache{replica: replica, disk: storage.NewOwnDir(filepath.Dir(replica.CacheDir))}
}

func (c cache) path(name string) string { return filepath.Join(c.disk.Root(), name) }

func (c cache) dir(build string) string { return c.path(jobdir.Env(build)) }

func (c cache) sayf(format string, args ...any) {
	fmt.Fprintf(c.replica.Log, "stint: "+format+"\n", args...)
}

func (c cache) sayWaiting() { c.sayf("waiting for another job that is building the same environment") }

// userFile returns the job's file in a folder of users. The trials of a sweep share one.
func (c cache) userFile(users string) string {
	id, _, _ := job.SplitTrialID(c.replica.JobID)
	return path.Join(users, id)
}

// join adds the job and its need to a folder of users.
func (c cache) join(ctx context.Context, store storage.Store, users string) error {
	if found, _ := storage.Exists(ctx, store, c.userFile(users)); found {
		return nil
	}
	need := path.Join(users, jobdir.EnvNeed(&c.replica.Plan.Spec, &c.replica.Plan.Code))
	return errors.Join(store.Put(ctx, c.userFile(users), strings.NewReader("")), store.Put(ctx, need, strings.NewReader("")))
}

// entry is the place of one key in the cache.
type entry struct {
	cache
	key string
}

func newEntry(replica *launch.Replica, key string) entry {
	// Environments hold absolute paths. Users who share a volume may be unable to read each other's files.
	text := fmt.Appendf(nil, "%s/%s %d %q %q", runtime.GOOS, runtime.GOARCH, os.Getuid(), replica.CacheDir, key)
	return entry{cache: openCache(replica), key: fmt.Sprintf("%.10x", sha256.Sum256(text))}
}

// adopt makes the job a user of the finished build and returns its name, or "" if there is none that it can read.
func (e entry) adopt(ctx context.Context) string {
	name, _ := jobdir.ReadyEnv(ctx, e.disk, e.key)
	if name == "" {
		return ""
	}
	_ = e.join(ctx, e.disk, jobdir.EnvUsers(name)) // A cache that is full or read-only still serves what it has.
	still, _ := jobdir.ReadyEnv(ctx, e.disk, e.key)
	if _, err := os.Stat(e.dir(name)); err != nil || still != name {
		return ""
	}
	return name
}

// build makes a build of that name, and returns the folder to use.
func (e entry) build(ctx context.Context, name string, fill func(dir string) error) (dir string, err error) {
	if err := e.begin(ctx, name); err != nil {
		return e.buildUncached(ctx, fill, err)
	}
	return e.complete(ctx, name, fill)
}

// begin makes the empty folder of a build. The job becomes its user first, so that a prune leaves it alone.
func (e entry) begin(ctx context.Context, name string) error {
	if err := e.join(ctx, e.disk, jobdir.EnvUsers(name)); err != nil {
		return err
	}
	return os.Mkdir(e.dir(name), 0o777)
}

// complete fills a build that has begun, and returns the folder to use. It removes a build that is of no use.
func (e entry) complete(ctx context.Context, name string, fill func(dir string) error) (dir string, err error) {
	if err := fill(e.dir(name)); err != nil {
		e.discard(ctx, name)
		return "", err
	}
	// A finished build is worth keeping even if the job is being stopped.
	ctx = context.WithoutCancel(ctx)
	if _, err := e.disk.Stat(ctx, e.userFile(jobdir.EnvUsers(name))); errors.Is(err, fs.ErrNotExist) {
		e.discard(ctx, name)
		return "", fmt.Errorf("%s was deleted while the environment was being built in it: run the job again", e.dir(name))
	}
	return e.dir(e.publish(ctx, name)), nil
}

// discard removes a build that was never ready. A prune removes whatever it misses.
func (e entry) discard(ctx context.Context, name string) {
	ctx = context.WithoutCancel(ctx)
	_ = e.disk.Remove(ctx, jobdir.Env(name))
	_ = e.disk.Remove(ctx, jobdir.EnvUsers(name))
}

// publish marks a build as finished, and returns the build to use. Where locks do not work,
// another may have finished first. Then all jobs use that one.
func (e entry) publish(ctx context.Context, name string) string {
	ready := jobdir.EnvReady(e.key)
	err := e.disk.Create(ctx, ready, []byte(name))
	if errors.Is(err, fs.ErrExist) {
		if first := e.adopt(ctx); first != "" && first != name {
			e.discard(ctx, name)
			return first
		}
		// Someone has deleted the folder that the file names.
		err = e.disk.Put(ctx, ready, strings.NewReader(name))
	}
	if err != nil {
		e.sayf("later jobs will have to build this environment again: %v", err)
	}
	return name
}

// buildUncached builds in the attempt's temporary folder, since cause keeps the job from writing to the cache.
func (e entry) buildUncached(ctx context.Context, build func(dir string) error, cause error) (string, error) {
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	e.sayf("cannot write to the cache in %s, so this environment will last for this attempt only: %v", e.replica.CacheDir, cause)
	return Private(e.replica, build)
}
