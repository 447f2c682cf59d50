package jobdir

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

type resultList struct {
	Version int          `json:"version"`
	Files   []resultFile `json:"files"`
}

type resultFile struct {
	job.File
	// RawPath holds a Path that is not UTF-8, which JSON would alter.
	RawPath []byte `json:"rawPath,omitempty"`
}

// ListResults returns the results of the replica whose folder, as [Replica] names it, is dir:
// the final list if there is one, and otherwise what differs from the baseline by now.
// A file's Key is its name in the Store.
func ListResults(ctx context.Context, store storage.Store, dir string) ([]job.File, error) {
	if files, ok, err := finalResults(ctx, store, dir); ok || err != nil {
		return files, err
	}
	b, err := readJSON[baseline](ctx, store, path.Join(dir, BaselineFile))
	if b == nil {
		return nil, err
	}
	return b.changed(ctx, store, dir)
}

func finalResults(ctx context.Context, store storage.Store, dir string) (files []job.File, ok bool, err error) {
	list, err := readJSON[resultList](ctx, store, path.Join(dir, ResultsFile))
	if list == nil {
		return nil, false, err
	}
	for _, f := range list.Files {
		if f.RawPath != nil {
			f.Path = string(f.RawPath)
		}
		if storage.CheckName(f.Path) != nil {
			return nil, false, job.Errorf(job.ErrInvalid, "%s names %q, which is outside the job's folder", path.Join(dir, ResultsFile), f.Path)
		}
		f.Key = path.Join(dir, FilesDir, f.Path)
		files = append(files, f.File)
	}
	return files, true, nil
}

func (b *baseline) changed(ctx context.Context, store storage.Store, dir string) ([]job.File, error) {
	entries, err := b.list(ctx, store, dir)
	var files []job.File
	for _, entry := range entries {
		file := fileIn(path.Join(dir, FilesDir), entry)
		if before, ok := b.Files[file.Path]; (!ok || before != stampOf(entry)) && b.keeps(file.Path) {
			files = append(files, file)
		}
	}
	return files, err
}

// WriteResults makes files the final list of results of the replica at dir.
func WriteResults(ctx context.Context, store storage.Store, dir string, files []job.File) error {
	list := resultList{Version: Version, Files: make([]resultFile, len(files))}
	for i, file := range files {
		list.Files[i].File = file
		if !utf8.ValidString(file.Path) {
			list.Files[i].RawPath = []byte(file.Path)
		}
	}
	return writeJSON(ctx, store, path.Join(dir, ResultsFile), list)
}

// FinishResults makes final the results, in the tree at root, of the replica at dir, and
// removes all else from its working directory. It returns them, and the Keep globs that
// matched none of them. Without a baseline there are no results and nothing is removed.
func FinishResults(ctx context.Context, root, dir string) (files []job.File, unmatched []string, err error) {
	store := storage.NewDir(root)
	b, err := readJSON[baseline](ctx, store, path.Join(dir, BaselineFile))
	if b == nil {
		return nil, nil, err
	}
	work := path.Join(dir, FilesDir)
	files, err = b.changed(ctx, store, dir)
	if errors.Is(err, fs.ErrPermission) {
		if err = store.Unlock(ctx, work, func(name string) bool { return b.linked(strings.TrimPrefix(name, work+"/")) }); err == nil {
			files, err = b.changed(ctx, store, dir)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	if err := WriteResults(ctx, store, dir, files); err != nil {
		return nil, nil, err
	}
	for _, glob := range b.Keep {
		if !slices.ContainsFunc(files, func(f job.File) bool { return Match(glob, f.Path) }) {
			unmatched = append(unmatched, glob)
		}
	}
	removeAllBut(ctx, store, work, files, b.Linked)
	return files, unmatched, nil
}

// removeAllBut only frees space, so what it cannot remove stays until the job is deleted.
func removeAllBut(ctx context.Context, store *storage.Dir, work string, results []job.File, linked []string) {
	whole, parents := map[string]bool{}, map[string]bool{}
	spare := func(name string) {
		whole[name] = true
		for name = path.Dir(name); name != "." && name != "/" && !parents[name]; name = path.Dir(name) {
			parents[name] = true
		}
	}
	for _, file := range results {
		spare(file.Path)
	}
	for _, link := range linked {
		spare(path.Clean(link))
	}
	var visit func(folder string)
	visit = func(folder string) {
		// The job may have put a link in the place of a folder.
		if info, err := os.Lstat(filepath.Join(store.Root(), work, folder)); err != nil || !info.IsDir() {
			return
		}
		children, _ := store.Children(ctx, path.Join(work, folder))
		for _, child := range children {
			switch name := path.Join(folder, child); {
			case whole[name]:
			case parents[name]:
				visit(name)
			default:
				_ = store.Remove(ctx, path.Join(work, name))
			}
		}
	}
	visit(".")
}
