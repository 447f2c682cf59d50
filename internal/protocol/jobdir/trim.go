package jobdir

import (
	"context"
	"encoding/json"
	"os"
	"path"
	"path/filepath"

	"github.com/stintml/stint/internal/storage"
)

// Listing returns the description of a workspace that holds just this work. Replaced is as [Workspace.Changes] gives it.
func (w *Workspace) Listing(work, replaced Files) *Workspace {
	listing := *w
	listing.Version = Version
	listing.Listed = true
	listing.Work = work
	listing.Baseline = replaced
	return &listing
}

// Trim removes all but the results from a workspace in which no attempt will run again.
// It only frees space, so what it cannot remove stays until the job is deleted.
func (w *Workspace) Trim(ctx context.Context, disk *storage.Dir, results, replaced Files) {
	if len(w.Baseline) == 0 && len(w.Keep) == 0 && !w.NoResults && len(results) == 0 {
		if entries, err := os.ReadDir(filepath.Join(disk.Root(), w.Name(), w.WorkDir)); err == nil && len(entries) == 0 {
			return
		}
	}
	// Mark the workspace as trimmed first, or a later attempt could take the remaining files for a complete workspace.
	if w.Listing(results, replaced).rewrite(disk) != nil {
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
		children, _ := disk.Children(ctx, path.Join(w.Name(), dir))
		for _, child := range children {
			name := path.Join(dir, child)
			if parents[name] {
				visit(name)
			} else if _, ok := kept[name]; !ok {
				_ = disk.Remove(ctx, path.Join(w.Name(), name))
			}
		}
	}
	visit(".")
}

// rewrite is [Workspace.Write] without creating folders, because the job may be deleted meanwhile.
func (w *Workspace) rewrite(disk *storage.Dir) error {
	data, err := json.Marshal(w)
	if err != nil {
		return err
	}
	name := filepath.Join(disk.Root(), w.File())
	if err := os.WriteFile(name+".new", data, 0o666); err != nil {
		return err
	}
	return os.Rename(name+".new", name)
}
