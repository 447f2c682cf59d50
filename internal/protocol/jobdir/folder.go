package jobdir

import (
	"cmp"
	"context"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Folder describes the place in which one replica works, from one attempt to the next.
// It is kept beside that place, as NAME.json, from the moment when the command could start there.
type Folder struct {
	Version int    `json:"version"`
	Job     string `json:"job"`
	Replica string `json:"replica"`
	Rank    int    `json:"rank"`
	// Since is the attempt that made the folder. It serves until a later attempt makes another.
	Since int `json:"since"`
	// WorkDir is the working directory, within the folder. It lies as deep as the user's own
	// folder does, so that every ".." that works there stays inside this one.
	WorkDir string `json:"workDir"`
	// Code identifies the snapshot or commit that it was filled from.
	Code string `json:"code,omitempty"`
	Selection
	// Baseline is what stint put there. Whatever differs from it is the job's work.
	Baseline Files `json:"baseline,omitempty"`

	// Listed means that Work is all that the folder holds. That is so of a bucket's
	// copy, and of a folder that was trimmed when the job ended. Baseline then
	// has only the files that the job replaced or deleted.
	Listed bool  `json:"listed,omitempty"`
	Work   Files `json:"work,omitempty"`
	// Writer is the attempt that wrote a bucket's copy.
	Writer int `json:"writer,omitempty"`
}

// WorkDirFor returns the [Folder.WorkDir] of a job that was submitted from a folder, or from none.
func WorkDirFor(submitted string) string {
	dir := strings.TrimPrefix(path.Clean(strings.ToValidUTF8(submitted, "_")), "/")
	if dir == "" || dir == "." || !filepath.IsLocal(dir) {
		return "_/work"
	}
	return dir
}

// Name is the folder's place in the tree.
func (f *Folder) Name() string {
	name := path.Join(Job(f.Job), WorkDir, f.Replica)
	if f.Since > 1 {
		name += "." + strconv.Itoa(f.Since)
	}
	return name
}

// File is the name under which the description is kept.
func (f *Folder) File() string { return f.Name() + ".json" }

// FromWorkDir returns a file's path as the job's command would write it, with ".." for each step up.
func (f *Folder) FromWorkDir(name string) string {
	if rest, inside := strings.CutPrefix(name, f.WorkDir+"/"); inside {
		return rest
	}
	relative, _ := filepath.Rel(f.WorkDir, name) // both are relative and clean
	return relative
}

// ResultPath returns the path under which a file is pulled.
func (f *Folder) ResultPath(name string) string {
	elements := strings.Split(f.FromWorkDir(name), "/")
	for i := 0; i < len(elements) && elements[i] == ".."; i++ {
		elements[i] = Parent
	}
	return strings.Join(elements, "/")
}

// Write stores the description.
func (f *Folder) Write(ctx context.Context, store storage.Store) error {
	f.Version = Version
	return writeJSON(ctx, store, f.File(), f)
}

// Folders returns the folders of a job, by rank, each replica's oldest first.
// With a replica's name it returns only that one's.
func (r Reader) Folders(ctx context.Context, id, replica string) ([]*Folder, error) {
	dir := path.Join(Job(id), WorkDir)
	names, err := r.Store.Children(ctx, dir)
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		wanted := replica == "" || strings.HasPrefix(name, replica+".")
		return path.Ext(name) != ".json" || !wanted
	})
	folders, err := parallel.Map(ctx, names, func(ctx context.Context, name string) (*Folder, error) {
		return r.readFolder(ctx, id, path.Join(dir, name))
	})
	folders = slices.DeleteFunc(folders, func(f *Folder) bool { return f == nil })
	slices.SortFunc(folders, func(a, b *Folder) int { return cmp.Or(cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.Since, b.Since)) })
	return folders, err
}

func (r Reader) readFolder(ctx context.Context, id, name string) (*Folder, error) {
	f, err := readJSON[Folder](ctx, r.Store, name)
	if f == nil {
		return nil, err
	}
	if f.Job != id || f.File() != name || !filepath.IsLocal(f.WorkDir) {
		return nil, job.Errorf(job.ErrInvalid, "%s describes a folder other than its own", name)
	}
	if f.Listed {
		return f, nil
	}
	return f, f.checkChangeTimes(ctx, r.Store)
}

// Latest returns each replica's newest folder, of a list that [Reader.Folders] gave.
func Latest(folders []*Folder) []*Folder {
	var latest []*Folder
	for i, f := range folders {
		if i == len(folders)-1 || folders[i+1].Replica != f.Replica {
			latest = append(latest, f)
		}
	}
	return latest
}
