// Package mirror moves files between a folder on this machine and a store.
package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"sync"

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
	return each(ctx, files, func(ctx context.Context, file job.File) error {
		entry, err := p.local.Stat(ctx, file.Key)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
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
		err = folder.PutMode(ctx, target, content, file.Mode)
	} else {
		err = p.remote.Put(ctx, target, content)
	}
	if err != nil {
		return fmt.Errorf("saving %s: %w", file.Path, err)
	}
	p.sent.Store(file.Path, file)
	return nil
}

// Pull copies the store's folder here, and returns how many files it holds.
func (p *Pair) Pull(ctx context.Context) (int, error) {
	entries, err := p.remote.List(ctx, p.dir)
	if err != nil {
		return 0, err
	}
	files := make(jobdir.Files, len(entries))
	for i, entry := range entries {
		files[i] = jobdir.FileOf(p.dir, entry)
	}
	return len(files), Fetch(ctx, p.remote, files, p.local.Root())
}
