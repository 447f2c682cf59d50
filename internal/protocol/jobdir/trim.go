package jobdir

import (
	"context"
	"encoding/json"
	"os"
	"path"
	"path/filepath"

	"github.com/stintml/stint/internal/storage"
)

// Listing returns the description of a folder that holds just this work. Replaced is as [Folder.Changes] gives it.
func (f *Folder) Listing(work, replaced Files) *Folder {
	listing := *f
	listing.Version = Version
	listing.Listed = true
	listing.Work = work
	listing.Baseline = replaced
	return &listing
}

// Trim removes all but the results from a folder in which no attempt will run again.
// It only frees space, so what it cannot remove stays until the job is deleted.
func (f *Folder) Trim(ctx context.Context, disk *storage.Dir, results, replaced Files) {
	if len(f.Baseline) == 0 && len(f.Keep) == 0 && !f.NoResults && len(results) == 0 {
		if entries, err := os.ReadDir(filepath.Join(disk.Root(), f.Name(), f.WorkDir)); err == nil && len(entries) == 0 {
			return
		}
	}
	// This comes first, or a later attempt could take what remains for a whole folder.
	if f.Listing(results, replaced).rewrite(disk) != nil {
		return
	}
	kept := results.ByPath()
	parents := map[string]bool{}
	for name := range kept {
		for name = path.Dir(name); name != "." && !parents[name]; name = path.Dir(name) {
			parents[name] = true
		}
	}
	var visit func(dir string)
	visit = func(dir string) {
		children, _ := disk.Children(ctx, path.Join(f.Name(), dir))
		for _, child := range children {
			name := path.Join(dir, child)
			if parents[name] {
				visit(name)
			} else if _, ok := kept[name]; !ok {
				_ = disk.Remove(ctx, path.Join(f.Name(), name))
			}
		}
	}
	visit(".")
}

// rewrite is [Folder.Write] for a job that may be deleted meanwhile: it makes no folder anew.
func (f *Folder) rewrite(disk *storage.Dir) error {
	data, err := json.Marshal(f)
	if err != nil {
		return err
	}
	name := filepath.Join(disk.Root(), f.File())
	if err := os.WriteFile(name+".new", data, 0o666); err != nil {
		return err
	}
	return os.Rename(name+".new", name)
}
