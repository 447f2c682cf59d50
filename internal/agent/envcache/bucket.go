package envcache

import (
	"context"
	"io"
	"path"
	"strings"
	"sync"

	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/internal/protocol/jobdir"
)

// getThroughBucket restores the environment from the bucket, or builds it and saves it there.
// Whatever goes wrong with the bucket costs only a build.
func (e entry) getThroughBucket(ctx context.Context, build func(dir string) error) (dir string, err error) {
	bucket := e.replica.CacheBucket
	saved, _ := jobdir.ReadyEnv(ctx, bucket, e.key)
	if saved == "" {
		release := lease(ctx, bucket, jobdir.EnvLock(e.key), e.sayWaiting)
		defer release()
		saved, _ = jobdir.ReadyEnv(ctx, bucket, e.key)
	}
	if saved != "" {
		dir, err := e.restore(ctx, saved)
		if err == nil || ctx.Err() != nil {
			return dir, err
		}
		e.sayf("cannot restore the environment from the target's storage, so it is built again: %v", err)
	}
	name := jobdir.NewEnvBuild(e.key)
	// Joining before the build keeps a prune from removing the lease.
	notJoined := e.join(ctx, bucket, jobdir.EnvUsers(name))
	dir, err = e.build(ctx, name, build)
	if err != nil || dir != e.dir(name) {
		return dir, err
	}
	unsaved := notJoined
	if unsaved == nil {
		unsaved = e.save(ctx, name)
	}
	if unsaved != nil && ctx.Err() == nil {
		e.sayf("cannot save the environment to the target's storage, so later jobs will build it again: %v", unsaved)
	}
	return dir, nil
}

func archiveOf(build string) string { return path.Join(jobdir.Env(build), jobdir.EnvArchive) }

// restore unpacks a build at the path where it was made.
func (e entry) restore(ctx context.Context, name string) (dir string, err error) {
	bucket := e.replica.CacheBucket
	_ = e.join(ctx, bucket, jobdir.EnvUsers(name)) // A bucket that is read-only still serves what it has.
	packed, err := bucket.Open(ctx, archiveOf(name), 0)
	if err != nil {
		return "", err
	}
	defer packed.Close()
	e.discard(ctx, name) // An earlier attempt may have been killed while it unpacked.
	if err := e.begin(ctx, name); err != nil {
		return "", err
	}
	e.sayf("restoring the environment from the target's storage")
	return e.complete(ctx, name, func(dir string) error { return archive.ExtractTree(ctx, packed, dir) })
}

// save packs a build into the bucket as it reads it, so that it takes no more of the node's disk.
func (e entry) save(ctx context.Context, name string) error {
	bucket := e.replica.CacheBucket
	e.sayf("saving the environment to the target's storage, for later jobs")
	packed, packer := io.Pipe()
	var packing sync.WaitGroup
	packing.Go(func() { packer.CloseWithError(archive.WriteTree(ctx, packer, e.dir(name))) })
	err := bucket.Put(ctx, archiveOf(name), packed)
	packed.Close()
	packing.Wait()
	if err != nil {
		return err
	}
	return bucket.Put(ctx, jobdir.EnvReady(e.key), strings.NewReader(name))
}
