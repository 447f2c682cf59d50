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

// scan lists what a part of the workspace holds now, except the caches of tools and Python's virtual environments.
func (w *Workspace) scan(ctx context.Context, store storage.Store, within string) (Files, error) {
	dir := w.Name()
	fromWorkDir := func(name string) string { return w.FromWorkDir(below(dir, name)) }
	var entries []storage.Entry
	var err error
	if disk, ok := store.(*storage.Dir); ok {
		entries, err = disk.ListExcept(ctx, path.Join(dir, within), func(name string) bool { return w.isCache(fromWorkDir(name)) })
	} else {
		entries, err = store.List(ctx, path.Join(dir, within))
		entries = slices.DeleteFunc(entries, func(e storage.Entry) bool { return w.inCache(fromWorkDir(e.Name)) })
	}
	files := make(Files, len(entries))
	for i, entry := range entries {
		files[i] = FileOf(dir, entry)
	}
	return w.withoutEnvironments(files), err
}

// TakeBaseline records the files that stint put in the working directory. They are not stored until [Workspace.Open].
func (w *Workspace) TakeBaseline(ctx context.Context, disk *storage.Dir) (err error) {
	w.Baseline, err = w.scan(ctx, disk, w.WorkDir)
	for i := range w.Baseline {
		w.Baseline[i].Key = ""
	}
	return err
}

// Changes returns the files that the job has made or changed, and those of the baseline that it has replaced or deleted.
func (w *Workspace) Changes(ctx context.Context, store storage.Store) (work, replaced Files, err error) {
	if w.Listed {
		return w.Work, w.Baseline, nil
	}
	files, err := w.scan(ctx, store, ".")
	if err != nil {
		return nil, nil, err
	}
	missing := w.Baseline.ByPath()
	for _, file := range files {
		if before, ok := missing[file.Path]; ok && file.Same(before) {
			delete(missing, file.Path)
		} else {
			work = append(work, file)
		}
	}
	for _, before := range w.Baseline {
		if _, ok := missing[before.Path]; ok && !before.Borrowed {
			replaced = append(replaced, before)
		}
	}
	return work, replaced, nil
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
