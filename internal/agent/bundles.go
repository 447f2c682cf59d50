package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/spare"
	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/internal/protocol/jobdir"
)

// unpackCode puts the snapshot in the working directory, and the rest of its project around that.
// forJob is false for a copy that will not be left for the next job.
func (a *agent) unpackCode(ctx context.Context, workDir string, forJob bool) (err error) {
	code := &a.plan.Code
	a.unpacked = nil
	if code.Parent != "" && code.Deps != nil {
		err = a.unpackFolder(ctx, code.Deps.Root, code.Parent, filepath.Join(workDir, code.Deps.Root), forJob)
	}
	if code.Digest != "" && err == nil {
		err = a.unpackFolder(ctx, archive.Self, code.Digest, workDir, forJob)
	}
	if err == nil {
		err = os.MkdirAll(workDir, 0o777)
	}
	return describe("unpacking the job's code", err)
}

func (a *agent) unpackFolder(ctx context.Context, place, digest, dir string, forJob bool) error {
	return a.unpack(ctx, place, digest, func(stack archive.Stack) error {
		if forJob && a.reusesCopies(place) {
			return a.track(a.shelf().Unpack(ctx, stack, dir))
		}
		_, err := stack.Extract(ctx, dir)
		return err
	})
}

// reusesCopies reports whether a part of the code is taken from the shelf, and put back there.
func (a *agent) reusesCopies(place string) bool {
	// A small part is unpacked as quickly as it is checked, and a disk that goes with its machine has no next job.
	_, isLarge := a.plan.Code.Stacks[place]
	if !isLarge || a.usesBucket() || a.plan.Site.Ephemeral {
		return false
	}
	// A prune would not follow a link to the cache, which is most often on another file system too.
	_, err := os.Readlink(filepath.Join(a.disk().Root(), jobdir.CacheDir))
	return err != nil
}

func (a *agent) track(unpacked *spare.Copy, err error) error {
	if unpacked != nil && err == nil {
		a.unpacked = append(a.unpacked, unpacked)
	}
	return err
}

func (a *agent) shelf() spare.Shelf {
	return spare.Shelf(filepath.Join(a.disk().Root(), jobdir.CopiesDir))
}

// untouchedCode returns the folders of a workspace that need no scan. hasRun is false until the job's command starts.
func (a *agent) untouchedCode(ctx context.Context, workspace *jobdir.Workspace, hasRun bool) jobdir.Untouched {
	found := jobdir.Untouched{}
	for _, unpacked := range a.unpacked {
		unpacked.Untouched(ctx, a.workspacePath(workspace), hasRun, found)
	}
	return found
}

// leaveCode leaves a workspace's code for the next job, apart from the files that are kept.
func (a *agent) leaveCode(ctx context.Context, workspace *jobdir.Workspace, kept jobdir.Files) {
	for _, unpacked := range slices.Backward(a.unpacked) {
		var staying []string
		for _, file := range kept {
			if name, inside := strings.CutPrefix(filepath.Join(a.workspacePath(workspace), file.Path), unpacked.Dir+"/"); inside {
				staying = append(staying, name)
			}
		}
		a.shelf().Keep(ctx, unpacked, staying)
	}
	a.unpacked = nil
}

func (a *agent) unpackInput(ctx context.Context, place, digest, dest string) error {
	return a.unpack(ctx, place, digest, func(stack archive.Stack) error { return stack.ExtractInput(ctx, dest) })
}

// largeBundle is the packed size above which it is worth returning the memory of unpacking to the system.
const largeBundle = 256 << 10

// unpack calls extract with the bundles of the part that has this place and digest.
func (a *agent) unpack(ctx context.Context, place, digest string, extract func(archive.Stack) error) error {
	named := a.plan.Code.Stack(place, digest)
	times, err := a.readTimes(ctx, named.Times, place)
	if err != nil {
		return err
	}
	const unlimited = 1 << 62
	counted := &io.LimitedReader{N: unlimited}
	err = extract(archive.Stack{Digests: named.Bundles, Times: times, Open: func(ctx context.Context, digest string) (io.ReadCloser, error) {
		bundle, err := a.openBundle(ctx, digest)
		counted.R = bundle
		return struct {
			io.Reader
			io.Closer
		}{counted, bundle}, err
	}})
	if unlimited-counted.N >= largeBundle {
		debug.FreeOSMemory()
	}
	return err
}

func (a *agent) readTimes(ctx context.Context, digest, place string) (archive.Times, error) {
	if digest == "" {
		return nil, nil
	}
	bundle, err := a.openBundle(ctx, digest)
	if err != nil {
		return nil, err
	}
	defer bundle.Close()
	return archive.ReadTimes(ctx, bundle, place)
}

func (a *agent) openBundle(ctx context.Context, digest string) (io.ReadCloser, error) {
	if names := a.plan.Site.Bundles[digest]; len(names) > 0 {
		return openJoined(names)
	}
	for _, store := range a.stores() {
		if bundle, err := store.Open(ctx, jobdir.Bundle(digest), 0); !errors.Is(err, fs.ErrNotExist) {
			return bundle, err
		}
	}
	return nil, fmt.Errorf("%s is no longer in the target's storage: submit the job again", jobdir.Bundle(digest))
}

// joined reads several files as one.
type joined struct {
	io.Reader
	files []*os.File
}

func openJoined(names []string) (io.ReadCloser, error) {
	j := &joined{}
	var readers []io.Reader
	for _, name := range names {
		file, err := os.Open(name)
		if err != nil {
			return nil, errors.Join(err, j.Close())
		}
		j.files = append(j.files, file)
		readers = append(readers, file)
	}
	j.Reader = io.MultiReader(readers...)
	return j, nil
}

func (j *joined) Close() (err error) {
	for _, file := range j.files {
		err = errors.Join(err, file.Close())
	}
	return err
}
