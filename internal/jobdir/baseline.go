package jobdir

import (
	"context"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/stintml/stint/internal/storage"
)

// Selection says which of the files that a job made or changed are its results.
type Selection struct {
	// Keep is [job.Spec.Keep].
	Keep []string `json:"keep,omitempty"`
	// Linked holds the paths in the working directory at which inputs are
	// linked or mounted. Nothing below them is looked at or removed.
	Linked []string `json:"linked,omitempty"`
}

// neverResults are left out at any depth, unless a Keep glob spells their name.
var neverResults = []string{
	"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".ipynb_checkpoints", ".cache", ".venv", ".git", "stint-out",
}

func (s Selection) linked(name string) bool {
	return slices.ContainsFunc(s.Linked, func(link string) bool {
		rest, ok := strings.CutPrefix(name, path.Clean(link))
		return ok && (rest == "" || rest[0] == '/')
	})
}

func (s Selection) excludes(name string) bool {
	for element := range strings.SplitSeq(name, "/") {
		spelled := func(glob string) bool { return slices.Contains(strings.Split(glob, "/"), element) }
		if slices.Contains(neverResults, element) && !slices.ContainsFunc(s.Keep, spelled) {
			return true
		}
	}
	return s.linked(name)
}

func (s Selection) keeps(name string) bool {
	return len(s.Keep) == 0 || slices.ContainsFunc(s.Keep, func(glob string) bool { return Match(glob, name) })
}

// Match reports whether a glob, in which ** crosses folders, names a file or a folder that holds it.
func Match(glob, name string) bool {
	for glob = path.Clean(glob); name != "." && name != "/"; name = path.Dir(name) {
		if ok, _ := doublestar.Match(glob, name); ok || glob == name { // a malformed glob can still be a name
			return true
		}
	}
	return glob == "."
}

// list returns the files in the working directory of the replica at dir that could be results.
func (s Selection) list(ctx context.Context, store storage.Store, dir string) (entries []storage.Entry, err error) {
	files := path.Join(dir, FilesDir)
	skip := func(name string) bool { return s.excludes(strings.TrimPrefix(name, files+"/")) }
	if local, ok := store.(*storage.Dir); ok {
		return local.ListExcept(ctx, files, skip)
	}
	entries, err = store.List(ctx, files)
	return slices.DeleteFunc(entries, func(e storage.Entry) bool { return skip(e.Name) }), err
}

type baseline struct {
	Version int `json:"version"`
	Selection
	Files map[string]stamp `json:"files"`
}

// stamp changes when a file does.
type stamp struct {
	Size    int64       `json:"size,omitempty"`
	ModTime int64       `json:"modTime,omitempty"`
	Mode    fs.FileMode `json:"mode,omitempty"`
	Link    string      `json:"link,omitempty"`
}

func stampOf(e storage.Entry) stamp {
	if e.Link != "" {
		return stamp{Link: e.Link}
	}
	return stamp{Size: e.Size, ModTime: e.ModTime.UnixNano(), Mode: e.Mode}
}

// WriteBaseline notes what the working directory holds, in the tree at root, of the replica
// whose folder, as [Replica] names it, is dir. From then on, what differs from it is a
// result. A job that runs in place has no baseline, and so no results.
func WriteBaseline(ctx context.Context, root, dir string, selection Selection) error {
	store := storage.NewDir(root)
	entries, err := selection.list(ctx, store, dir)
	if err != nil {
		return err
	}
	b := baseline{Version: Version, Selection: selection, Files: make(map[string]stamp, len(entries))}
	if err := backdate(ctx, root, dir, entries); err != nil {
		return err
	}
	for _, entry := range entries {
		b.Files[strings.TrimPrefix(entry.Name, path.Join(dir, FilesDir)+"/")] = stampOf(entry)
	}
	return writeJSON(ctx, store, path.Join(dir, BaselineFile), b)
}

// backdate moves fresh files into the past. A file system's clock ticks as seldom as once
// in two seconds, and an edit within the tick that kept the size would otherwise go unseen.
func backdate(ctx context.Context, root, dir string, entries []storage.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	// The clock that counts is the file server's.
	probe, err := os.CreateTemp(filepath.Join(root, dir), ".clock-")
	if err != nil {
		return err
	}
	defer os.Remove(probe.Name())
	defer probe.Close()
	info, err := probe.Stat()
	if err != nil {
		return err
	}
	const tick = 2 * time.Second
	past := info.ModTime().Add(-tick).Truncate(tick)
	for i, entry := range entries {
		// A file that is not ours to touch keeps its time.
		if entry.Link == "" && entry.ModTime.After(past) && os.Chtimes(filepath.Join(root, entry.Name), time.Time{}, past) == nil {
			entries[i].ModTime = past
		}
	}
	return ctx.Err()
}
