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

// scan lists what a part of the folder holds now, less the caches of tools and Python's virtual environments.
func (f *Folder) scan(ctx context.Context, store storage.Store, within string) (Files, error) {
	dir := f.Name()
	fromWorkDir := func(name string) string { return f.FromWorkDir(below(dir, name)) }
	var entries []storage.Entry
	var err error
	if disk, ok := store.(*storage.Dir); ok {
		entries, err = disk.ListExcept(ctx, path.Join(dir, within), func(name string) bool { return f.isCache(fromWorkDir(name)) })
	} else {
		entries, err = store.List(ctx, path.Join(dir, within))
		entries = slices.DeleteFunc(entries, func(e storage.Entry) bool { return f.inCache(fromWorkDir(e.Name)) })
	}
	files := make(Files, len(entries))
	for i, entry := range entries {
		files[i] = FileOf(dir, entry)
	}
	return f.withoutEnvironments(files), err
}

// TakeBaseline notes what the working directory holds now as stint's own. It is not stored until [Folder.Open].
func (f *Folder) TakeBaseline(ctx context.Context, disk *storage.Dir) (err error) {
	f.Baseline, err = f.scan(ctx, disk, f.WorkDir)
	for i := range f.Baseline {
		f.Baseline[i].Key = ""
	}
	return err
}

// Changes returns the files that the job has made or changed, and those of the baseline that it has replaced or deleted.
func (f *Folder) Changes(ctx context.Context, store storage.Store) (work, replaced Files, err error) {
	if f.Listed {
		return f.Work, f.Baseline, nil
	}
	files, err := f.scan(ctx, store, ".")
	if err != nil {
		return nil, nil, err
	}
	missing := f.Baseline.ByPath()
	for _, file := range files {
		if before, ok := missing[file.Path]; ok && file.Same(before) {
			delete(missing, file.Path)
		} else {
			work = append(work, file)
		}
	}
	for _, before := range f.Baseline {
		if _, ok := missing[before.Path]; ok && !before.Borrowed {
			replaced = append(replaced, before)
		}
	}
	return work, replaced, nil
}

// Open stores the description of a folder that is ready for the command, and returns
// once any change to it would bear a later time than its baseline does.
func (f *Folder) Open(ctx context.Context, disk *storage.Dir) error {
	if err := f.Write(ctx, disk); err != nil || len(f.Baseline) == 0 {
		return err
	}
	// Most clocks tick every few milliseconds, and some only every other second.
	// Such a wait is worth it only if a plain edit could go unseen.
	const fineTick, coarseTick = 20 * time.Millisecond, 2 * time.Second
	var newest int64
	patience := fineTick
	for _, file := range f.Baseline {
		newest = max(newest, file.Changed)
		if file.Link == "" && file.ModTime == file.Changed {
			patience = coarseTick
		}
	}
	dir := filepath.Join(disk.Root(), f.Name())
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		// The clock that counts is the file server's, which a change to the folder shows.
		if os.Chtimes(dir, time.Time{}, time.Now()) != nil {
			break
		}
		if now, err := disk.Stat(ctx, f.Name()); err != nil || now.Changed > newest {
			break
		}
	}
	return ctx.Err()
}

// checkChangeTimes forgets the baseline's change times if something has moved them all. Kubernetes
// does, whenever it mounts a volume for a pod with an fsGroup. The description, which no job touches, shows it.
func (f *Folder) checkChangeTimes(ctx context.Context, store storage.Store) error {
	if len(f.Baseline) == 0 {
		return nil
	}
	own, err := store.Stat(ctx, f.File())
	if time.Unix(0, own.Changed).Sub(own.ModTime) > time.Second {
		for i := range f.Baseline {
			f.Baseline[i].Changed = 0
		}
	}
	return err
}
