// Package mirror moves files between a folder on this machine and a store.
package mirror

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Pair is a local folder and a folder of a store that has files of the same names.
// It is safe for concurrent use.
type Pair struct {
	local  *storage.Dir
	remote storage.Store
	dir    string

	// busy keeps an older content from overtaking a newer one.
	busy sync.Mutex
	// sent maps a name to the [jobdir.File] that was last sent under it.
	sent sync.Map
}

// New pairs the folder local with dir in remote.
func New(local string, remote storage.Store, dir string) *Pair {
	return &Pair{local: storage.NewOwnDir(local), remote: remote, dir: dir}
}

// Named returns files that have the same names on both sides of a Pair.
func Named(names ...string) []job.File {
	files := make([]job.File, len(names))
	for i, name := range names {
		files[i] = job.File{Key: name, Path: name}
	}
	return files
}

// Send copies files from their Key in the local folder to their Path in the store. It skips those that
// are gone, or unchanged since they were last sent. A file's Link, if set, replaces the link's target.
func (p *Pair) Send(ctx context.Context, files []job.File) error {
	p.busy.Lock()
	defer p.busy.Unlock()
	slots := newLargeSlots()
	return each(ctx, files, func(ctx context.Context, file job.File) error {
		entry, err := p.local.Stat(ctx, file.Key)
		if err != nil {
			return ignore.Missing(err)
		}
		defer slots.take(entry.Size)()
		entry.Link = cmp.Or(file.Link, entry.Link)
		return p.send(ctx, jobdir.FileOf(".", entry), path.Join(p.dir, file.Path))
	})
}

func (p *Pair) send(ctx context.Context, file jobdir.File, target string) error {
	if before, ok := p.sent.Load(file.Path); ok && file.Same(before.(jobdir.File)) {
		return nil
	}
	folder, isFolder := p.remote.(*storage.Dir)
	if file.Link != "" {
		if isFolder {
			_ = symlink(folder.Root(), target, file.Link) // a mounted bucket has no links
		}
		return nil
	}
	content, err := p.local.Open(ctx, file.Path, 0)
	if err != nil {
		return err
	}
	defer content.Close()
	if isFolder {
		err = folder.PutSparse(ctx, target, content, file.Mode)
	} else {
		err = p.remote.Put(ctx, target, content)
	}
	if err != nil {
		return fmt.Errorf("saving %s: %w", file.Path, err)
	}
	p.sent.Store(file.Path, file)
	return nil
}

// How many files move at once. Small ones mostly wait for their round trip, but each connection takes some of the job's memory.
const (
	largeTransfers = 8
	smallTransfers = 32
)

// largeSlots limits the large files among those that move.
type largeSlots chan struct{}

func newLargeSlots() largeSlots { return make(largeSlots, largeTransfers) }

// take waits until a file of this size may move.
func (s largeSlots) take(size int64) (release func()) {
	if size <= storage.SmallFile {
		return func() {}
	}
	s <- struct{}{}
	return func() { <-s }
}

// Fetch copies files from their keys in a store to their paths in dir, with their modes and times.
func Fetch(ctx context.Context, store storage.Store, files jobdir.Files, dir string) error {
	if len(files) == 0 {
		return nil
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	local := storage.NewDir(dir)
	slots := newLargeSlots()
	return each(ctx, files, func(ctx context.Context, file jobdir.File) error {
		defer slots.take(file.Size)()
		if err := fetch(ctx, store, file, local); err != nil {
			return fmt.Errorf("fetching %s: %w", file.Path, err)
		}
		return nil
	})
}

func fetch(ctx context.Context, store storage.Store, file jobdir.File, local *storage.Dir) error {
	// A folder may stand where the file belongs. A file stays until it is replaced, or a backend that syncs the folder would delete its copy.
	if info, err := os.Lstat(filepath.Join(local.Root(), file.Path)); err != nil || !info.Mode().IsRegular() {
		if err := local.Remove(ctx, file.Path); err != nil {
			return err
		}
	}
	if file.Link != "" {
		return symlink(local.Root(), file.Path, file.Link)
	}
	content, err := store.Open(ctx, file.Key, 0)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := local.PutSparse(ctx, file.Path, content, cmp.Or(file.Mode.Perm(), 0o666)|0o600); err != nil {
		return err
	}
	// Jobs find their latest checkpoint by its time. Where that cannot be set, the copy is still good.
	_ = os.Chtimes(filepath.Join(local.Root(), file.Path), time.Time{}, time.Unix(0, file.ModTime))
	return nil
}

func symlink(folder, name, target string) error {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	_ = root.Remove(name) // if this fails, so does the next step
	return root.Symlink(target, name)
}

// each runs do for every item in parallel, and returns the first error. It continues after a failure,
// so that one bad file does not lose the rest.
func each[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	const maxFailures = 2 * largeTransfers
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var failures atomic.Int64
	var group errgroup.Group
	group.SetLimit(smallTransfers)
	for _, item := range items {
		group.Go(func() error {
			err := ctx.Err()
			if err == nil {
				err = do(ctx, item)
			}
			if err != nil && failures.Add(1) > maxFailures {
				giveUp() // with this many failures, the store itself is broken
			}
			return err
		})
	}
	return group.Wait()
}

// List returns all the files in a store. With an error, it returns those that it found.
func List(ctx context.Context, store storage.Store) (jobdir.Files, error) {
	entries, err := store.List(ctx, ".")
	files := make(jobdir.Files, len(entries))
	for i, entry := range entries {
		files[i] = jobdir.FileOf(".", entry)
	}
	return files, err
}
