// Package mirror keeps a folder on this machine and a folder of a store alike.
package mirror

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/storage"
)

// transfers is how many files move at once.
const transfers = 8

// Pair is a local folder and its copy. It remembers what it has moved, and moves
// only what has changed since. It is safe for concurrent use.
type Pair struct {
	local  *storage.Dir
	remote storage.Store
	dir    string
	// linksFile is set for a folder that is both pushed and pulled.
	linksFile string

	busy  sync.Mutex
	links map[string]string

	mu    sync.Mutex
	known map[string]copied
}

// copied is a file as it was at each end after its last transfer.
type copied struct{ local, remote stamp }

type stamp struct {
	size    int64
	modTime int64
}

func stampOf(e storage.Entry) stamp { return stamp{e.Size, e.ModTime.UnixNano()} }

// remoteStampOf is to the second, since a bucket's answers differ in precision.
func remoteStampOf(e storage.Entry) stamp { return stamp{e.Size, e.ModTime.Unix()} }

// New pairs the folder local with dir in remote.
func New(local string, remote storage.Store, dir string) *Pair {
	return &Pair{local: storage.NewDir(local), remote: remote, dir: dir, known: map[string]copied{}}
}

// NewTwoWay is [New] for a folder that is both pushed and pulled. Since a bucket
// cannot hold symbolic links, they are listed in the store's file linksFile.
func NewTwoWay(local string, remote storage.Store, dir, linksFile string) *Pair {
	p := New(local, remote, dir)
	p.linksFile = linksFile
	return p
}

// Send copies files, named from the local folder, to the store. It passes over those that are gone.
func (p *Pair) Send(ctx context.Context, names ...string) error {
	p.busy.Lock()
	defer p.busy.Unlock()
	return each(ctx, names, func(ctx context.Context, name string) error {
		entry, err := p.local.Stat(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		return p.send(ctx, entry)
	})
}

// Remove deletes the store's copy of a file.
func (p *Pair) Remove(ctx context.Context, name string) error {
	p.busy.Lock()
	defer p.busy.Unlock()
	delete(p.known, name)
	return p.remote.Remove(ctx, path.Join(p.dir, name))
}

// Push copies the whole folder to the store, and then removes there what was removed
// here. While a file is younger than quiet it may be half written: it is left
// out, and nothing is removed, since the file may be what replaces the others.
func (p *Pair) Push(ctx context.Context, quiet time.Duration) error {
	p.busy.Lock()
	defer p.busy.Unlock()
	entries, err := p.local.List(ctx, ".")
	if err != nil {
		return err
	}
	var settled []storage.Entry
	present, links := map[string]bool{}, map[string]string{}
	for _, entry := range entries {
		if present[entry.Name] = true; entry.Link != "" {
			links[entry.Name] = entry.Link
		}
		if age := time.Since(entry.ModTime); age >= quiet || age < -quiet {
			settled = append(settled, entry)
		}
	}
	if err := each(ctx, settled, p.send); err != nil || len(settled) < len(entries) {
		return err
	}
	if err := p.pushLinks(ctx, links); err != nil {
		return err
	}
	for name := range p.known {
		if present[name] {
			continue
		}
		if err := p.remote.Remove(ctx, path.Join(p.dir, name)); err != nil {
			return err
		}
		delete(p.known, name)
	}
	return nil
}

func (p *Pair) send(ctx context.Context, entry storage.Entry) error {
	if before, ok := p.lookUp(entry.Name); ok && before.local == stampOf(entry) {
		return nil
	}
	target := path.Join(p.dir, entry.Name)
	folder, isFolder := p.remote.(*storage.Dir)
	if entry.Link != "" {
		if isFolder {
			// A mounted bucket has no links either, and the list of results names them anyway.
			_ = symlink(folder.Root(), target, entry.Link)
		}
		return nil
	}
	file, err := p.local.Open(ctx, entry.Name, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if isFolder {
		err = folder.PutMode(ctx, target, file, entry.Mode)
	} else {
		err = p.remote.Put(ctx, target, file)
	}
	if err != nil {
		return fmt.Errorf("saving %s: %w", entry.Name, err)
	}
	var there storage.Entry
	if p.linksFile != "" {
		there, _ = p.remote.Stat(ctx, target) // without it, the next pull only fetches the file again
	}
	p.remember(entry.Name, copied{local: stampOf(entry), remote: remoteStampOf(there)})
	return nil
}

// Pull copies the store's folder here, and returns how many files it holds. It
// removes the files that it once moved and that are no longer there.
func (p *Pair) Pull(ctx context.Context) (int, error) {
	p.busy.Lock()
	defer p.busy.Unlock()
	entries, err := p.remote.List(ctx, p.dir)
	if err != nil {
		return 0, err
	}
	present := map[string]bool{}
	for i := range entries {
		entries[i].Name = strings.TrimPrefix(entries[i].Name, p.dir+"/")
		present[entries[i].Name] = true
	}
	for name := range p.known {
		if !present[name] {
			delete(p.known, name)
			err = errors.Join(err, p.local.Remove(ctx, name))
		}
	}
	if err = errors.Join(err, each(ctx, entries, p.fetch)); err != nil {
		return len(entries), err
	}
	return len(entries), p.pullLinks(ctx)
}

func (p *Pair) fetch(ctx context.Context, entry storage.Entry) error {
	if entry.Link != "" {
		return symlink(p.local.Root(), entry.Name, entry.Link)
	}
	// What is here is then the same, or newer and not yet pushed.
	if before, ok := p.lookUp(entry.Name); ok && before.remote == remoteStampOf(entry) {
		if _, err := p.local.Stat(ctx, entry.Name); err == nil {
			return nil
		}
	}
	content, err := p.remote.Open(ctx, path.Join(p.dir, entry.Name), 0)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := p.local.PutMode(ctx, entry.Name, content, 0o666|entry.Mode&0o111); err != nil {
		return fmt.Errorf("fetching %s: %w", entry.Name, err)
	}
	// Jobs find their latest checkpoint by its time. Where it cannot be set, the copy is still good.
	_ = os.Chtimes(filepath.Join(p.local.Root(), entry.Name), time.Time{}, entry.ModTime)
	here, err := p.local.Stat(ctx, entry.Name)
	p.remember(entry.Name, copied{local: stampOf(here), remote: remoteStampOf(entry)})
	return err
}

type linkList struct {
	Version int               `json:"version"`
	Links   map[string]string `json:"links"`
}

func (p *Pair) pushLinks(ctx context.Context, links map[string]string) error {
	if p.linksFile == "" || maps.Equal(links, p.links) {
		return nil
	}
	data, err := json.Marshal(linkList{jobdir.Version, links})
	if err == nil {
		err = p.remote.Put(ctx, p.linksFile, bytes.NewReader(data))
	}
	if err == nil {
		p.links = links
	}
	return err
}

func (p *Pair) pullLinks(ctx context.Context) error {
	if p.linksFile == "" {
		return nil
	}
	data, err := storage.ReadFile(ctx, p.remote, p.linksFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	list, err := jobdir.Decode[linkList](p.linksFile, data)
	if err != nil {
		return err
	}
	for name, target := range list.Links {
		if err := symlink(p.local.Root(), name, target); err != nil {
			return err
		}
	}
	p.links = list.Links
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
	_ = root.Remove(name) // if it stays, the next step says so
	return root.Symlink(target, name)
}

func (p *Pair) lookUp(name string) (copied, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c, ok := p.known[name]
	return c, ok
}

func (p *Pair) remember(name string, c copied) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.known[name] = c
}

// each goes on after a failure, so that one bad file does not cost the rest, and returns the first.
func each[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	const maxFailures = 2 * transfers
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	failures := make(chan struct{}, maxFailures)
	var group errgroup.Group
	group.SetLimit(transfers)
	for _, item := range items {
		group.Go(func() error {
			err := ctx.Err()
			if err == nil {
				err = do(ctx, item)
			}
			if err != nil {
				select {
				case failures <- struct{}{}:
				default:
					giveUp() // it is the store that is at fault
				}
			}
			return err
		})
	}
	return group.Wait()
}
