package deps

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/internal/agent/envcache"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

// layout is part of every key. Raise it when what a build leaves in its folder changes.
const layout = 1

// errFilesChanged means that an earlier attempt changed the files. What is built from them must not be cached under the old key.
var errFilesChanged = errors.New("the job's dependency files have changed")

// build returns the two cached layers. own is nil if the project has no packages of its own.
func (b *builder) build(ctx context.Context) (built packages, own *project, err error) {
	isNew := false
	install := func(dir string) (packages, error) {
		isNew = true
		if b.replica.Attempt > 1 {
			if changed, err := b.describeAgain(); changed || err != nil {
				return packages{}, cmp.Or(err, errFilesChanged)
			}
		}
		b.sayf("building the environment of %s", b.name())
		if b.deps.Kind == job.PixiLock {
			return b.installWithPixi(ctx, dir)
		}
		return b.installWithUV(ctx, dir)
	}
	key := b.key(ctx)
	built, err = cached(ctx, b.replica, key, install)
	// It may have been built around a Python that only another kind of node has. Each such Python leads to a key of its own.
	for err == nil && b.deps.Kind != job.PixiLock && lacksPython(built) {
		key = []any{key, built.Prefix}
		b.ownPython = true
		built, err = cached(ctx, b.replica, key, install)
	}
	if err != nil {
		return built, nil, err
	}
	if isNew {
		var protecting sync.WaitGroup
		defer protecting.Wait()
		protecting.Go(func() { protect(ctx, built) })
	}
	if len(built.Local) == 0 {
		return built, nil, nil
	}
	own, err = cached(ctx, b.replica, []any{built.Prefix, b.deps.ProjectDigest}, func(dir string) (*project, error) {
		return b.installProject(ctx, dir, built)
	})
	return built, own, err
}

// protect makes the packages' files read-only. They are links to those of other environments, which a job that
// patches a library must not change. The folders stay open, since Python and some libraries add files there.
func protect(ctx context.Context, built packages) {
	site := sitePackages(built.Prefix)
	// A file system that keeps no modes still serves the packages.
	for folders := []string{site}; len(folders) > 0; {
		below, _ := parallel.Map(ctx, folders, protectFiles)
		folders = slices.Concat(below...)
	}
}

// protectFiles works through the folder's descriptor, since an environment has tens of thousands of files. It returns the subfolders.
func protectFiles(_ context.Context, path string) (folders []string, _ error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(0)
	fd := int(dir.Fd())
	for _, entry := range entries {
		var info unix.Stat_t
		if entry.IsDir() {
			folders = append(folders, filepath.Join(path, entry.Name()))
		} else if entry.Type().IsRegular() && unix.Fstatat(fd, entry.Name(), &info, 0) == nil && info.Mode&0o222 != 0 {
			_ = unix.Fchmodat(fd, entry.Name(), uint32(info.Mode)&0o555, 0) //nolint:unconvert // it is narrower on macOS
		}
	}
	return folders, err
}

// lacksPython reports whether an environment's interpreter is a link that leads nowhere on this node.
func lacksPython(built packages) bool {
	_, linkErr := os.Lstat(built.python())
	_, err := os.Stat(built.python())
	return linkErr == nil && err != nil
}

// key lists all that decides which packages are installed, and where they work.
func (b *builder) key(ctx context.Context) []any {
	var settings []string
	variables := b.replica.Slot.Role.Env
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if family, _, _ := strings.Cut(name, "_"); slices.Contains([]string{"UV", "PIP", "PIXI", "CONDA"}, family) {
			settings = append(settings, name+"="+variables[name])
		}
	}
	// A lock names the same files on every mirror.
	if b.deps.Kind != job.UVLock && b.deps.Kind != job.PixiLock {
		settings = append(settings, b.replica.Plan.Spec.PackageIndex)
	}
	return []any{b.deps.Kind, b.deps.Digest, b.deps.Selection, settings, b.replica.Slot.Role.Image, b.base, b.libc(ctx)}
}

// libc returns the version of the node's glibc, which decides the wheels that it can load.
func (b *builder) libc(ctx context.Context) string {
	getconf := b.replica.LookPath(nil, "/usr/bin/getconf")
	if getconf == "" {
		return ""
	}
	var out strings.Builder
	// Where there is no glibc, it prints nothing.
	_, _ = b.replica.Run(ctx, launch.Process{Argv: []string{"/bin/sh", "-c", `exec "$0" GNU_LIBC_VERSION 2>/dev/null`, getconf}, Env: b.env, Stdout: &out})
	return out.String()
}

// cached is [envcache.Get] for a build that describes what it made.
func cached[T any](ctx context.Context, replica *launch.Replica, key []any, build func(dir string) (T, error)) (made T, err error) {
	const file = "built.json"
	text, _ := json.Marshal([]any{layout, key}) // plain data
	dir, err := envcache.Get(ctx, replica, string(text), func(dir string) error {
		made, err := build(dir)
		if err != nil {
			return err
		}
		description, _ := json.Marshal(made) // plain data
		return os.WriteFile(filepath.Join(dir, file), description, 0o666)
	})
	if err != nil {
		return made, err
	}
	return made, launch.ReadJSON(filepath.Join(dir, file), &made)
}
