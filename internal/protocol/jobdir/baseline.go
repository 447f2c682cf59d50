package jobdir

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/stintml/stint/internal/storage"
)

// Untouched holds, by path, folders of a workspace that are known to be just as stint unpacked them, and so need no scan.
type Untouched map[string]*KnownFolder

// KnownFolder stands in for a scan of a folder.
type KnownFolder struct {
	// Count is how many files and links are below it.
	Count int
	// Each visits all that is below it. It skips the content of a folder for which visit returns false.
	Each func(visit func(File) bool)
}

// scan lists what the workspace holds now, except Python's environments, the caches of tools, and the untouched folders.
func (w *Workspace) scan(ctx context.Context, store storage.Store, untouched Untouched) (Files, error) {
	top := w.Name()
	entries, err := w.listWithoutToolFiles(ctx, store, top, untouched)
	files := make(Files, 0, len(entries))
	for _, entry := range entries {
		if !w.leadsToCache(entry.Link) {
			files = append(files, FileOf(top, entry))
		}
	}
	return files, err
}

func (w *Workspace) leadsToCache(link string) bool {
	return w.SharedCache != "" && within(w.SharedCache, link)
}

func (w *Workspace) toolFilesOn(ctx context.Context, disk *storage.Dir) *toolFiles {
	return &toolFiles{workspace: w, listed: map[string][]string{}, list: func(dir string) []string {
		names, _ := disk.Children(ctx, path.Join(w.Name(), dir)) // the walk reports a folder that cannot be read
		return names
	}}
}

func (w *Workspace) listWithoutToolFiles(ctx context.Context, store storage.Store, dir string, untouched Untouched) ([]storage.Entry, error) {
	top := w.Name()
	if disk, ok := store.(*storage.Dir); ok {
		tools := w.toolFilesOn(ctx, disk)
		return disk.ListExcept(ctx, dir, func(name string) bool {
			name = below(top, name)
			return untouched[name] != nil || tools.includes(name)
		})
	}
	tools := &toolFiles{workspace: w, listed: map[string][]string{}}
	// Any other store lists everything in one request, which is quicker than a request for each folder.
	entries, err := store.List(ctx, dir)
	children := map[string][]string{}
	seen := map[string]bool{}
	for _, entry := range entries {
		for name := below(top, entry.Name); name != "." && !seen[name]; name = path.Dir(name) {
			seen[name] = true
			children[path.Dir(name)] = append(children[path.Dir(name)], path.Base(name))
		}
	}
	tools.list = func(dir string) []string { return children[dir] }
	leftOut := map[string]bool{}
	for name := range seen {
		leftOut[name] = tools.includes(name)
	}
	return slices.DeleteFunc(entries, func(entry storage.Entry) bool {
		return selfOrAbove(below(top, entry.Name), func(name string) bool { return leftOut[name] })
	}), err
}

// TakeBaseline records the files that stint put in the workspace. They are not stored until [Workspace.Open].
func (w *Workspace) TakeBaseline(ctx context.Context, disk *storage.Dir, untouched Untouched) error {
	files, err := w.scan(ctx, disk, untouched)
	for i := range files {
		files[i].Key = ""
	}
	count := 0
	for _, folder := range untouched {
		count += folder.Count
	}
	files = slices.Grow(files, count)
	tools := w.toolFilesOn(ctx, disk)
	for name, folder := range untouched {
		if selfOrAbove(name, tools.includes) {
			continue
		}
		folder.Each(func(file File) bool {
			isLeftOut := tools.includes(file.Path) || w.leadsToCache(file.Link)
			if !isLeftOut && !file.Mode.IsDir() {
				files = append(files, file)
			}
			return !isLeftOut
		})
	}
	w.Baseline = files
	return err
}

// Changes returns the files that the job has made or changed, and those of the baseline that it has replaced or deleted.
func (w *Workspace) Changes(ctx context.Context, store storage.Store) (work, replaced Files, err error) {
	return w.ChangesOutside(ctx, store, nil)
}

// ChangesOutside is [Workspace.Changes] for a workspace on disk of which some folders are known to have none.
func (w *Workspace) ChangesOutside(ctx context.Context, store storage.Store, untouched Untouched) (work, replaced Files, err error) {
	if w.Listed {
		return w.Work, w.Baseline, nil
	}
	files, err := w.scan(ctx, store, untouched)
	if err != nil {
		return nil, nil, err
	}
	baseline := w.Baseline.outside(untouched)
	missing := baseline.ByPath()
	for _, file := range files {
		if before, ok := missing[file.Path]; ok && file.Same(before) {
			delete(missing, file.Path)
		} else {
			work = append(work, file)
		}
	}
	for _, before := range baseline {
		if _, ok := missing[before.Path]; ok && !before.Borrowed {
			replaced = append(replaced, before)
		}
	}
	return work, replaced, nil
}

func (files Files) outside(untouched Untouched) (outside Files) {
	if len(untouched) == 0 {
		return files
	}
	// The files of a folder mostly follow each other.
	var skipping string
	for _, file := range files {
		if skipping != "" && within(skipping, file.Path) {
			continue
		}
		isUntouched := selfOrAbove(file.Path, func(name string) bool {
			skipping = name
			return untouched[name] != nil
		})
		if !isUntouched {
			skipping = ""
			outside = append(outside, file)
		}
	}
	return outside
}

// Open stores the description of a workspace that is ready for the command. It then waits for the file
// system's clock to tick, so that any change gets a later time than the baseline.
func (w *Workspace) Open(ctx context.Context, disk *storage.Dir) error {
	if err := w.Write(ctx, disk); err != nil || len(w.Baseline) == 0 {
		return err
	}
	// Most clocks tick every few milliseconds, and some only every other second.
	// Such a wait is worth it only if a plain edit could go unseen.
	const fineTick, coarseTick = 20 * time.Millisecond, 2 * time.Second
	var newest int64
	patience := fineTick
	for _, file := range w.Baseline {
		newest = max(newest, file.Changed)
		if file.Link == "" && file.ModTime == file.Changed {
			patience = coarseTick
		}
	}
	dir := filepath.Join(disk.Root(), w.Name())
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		// The file server sets the times, so read its clock by touching the folder.
		if os.Chtimes(dir, time.Time{}, time.Now()) != nil {
			break
		}
		if now, err := disk.Stat(ctx, w.Name()); err != nil || now.Changed > newest {
			break
		}
	}
	return ctx.Err()
}

// checkChangeTimes drops the baseline's change times if something has updated them all. Kubernetes does that whenever it
// mounts a volume for a pod with an fsGroup. It shows in the change time of the description, which no job touches.
func (w *Workspace) checkChangeTimes(ctx context.Context, store storage.Store) error {
	if len(w.Baseline) == 0 {
		return nil
	}
	own, err := store.Stat(ctx, w.File())
	if time.Unix(0, own.Changed).Sub(own.ModTime) > time.Second {
		for i := range w.Baseline {
			w.Baseline[i].Changed = 0
		}
	}
	return err
}
