package jobdir

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Workspace describes the folder in which one replica works, from one attempt to the next. The description
// is stored beside the folder, as NAME.json, once the folder is ready for the command.
type Workspace struct {
	Version int    `json:"version"`
	Job     string `json:"job"`
	Replica string `json:"replica"`
	Rank    int    `json:"rank"`
	// Since is the attempt that created the workspace. It is used until a later attempt creates another.
	Since int `json:"since"`
	// WorkDir is the working directory, within the workspace. It lies as deep as the user's own
	// folder does, so that every ".." that works there stays inside this one.
	WorkDir string `json:"workDir"`
	// Code identifies the snapshot or commit that it was filled from.
	Code string `json:"code,omitempty"`
	Selection
	// Baseline is what stint put there. Whatever differs from it is the job's work.
	Baseline Files `json:"baseline,omitempty"`

	// Listed means that Work is all that the workspace holds. That is true of a bucket's
	// copy, and of a workspace that was trimmed when the job ended. Baseline then
	// has only the files that the job replaced or deleted.
	Listed bool  `json:"listed,omitempty"`
	Work   Files `json:"work,omitempty"`
	// Writer is the attempt that wrote a bucket's copy.
	Writer int `json:"writer,omitempty"`
}

// WorkDirFor returns the [Workspace.WorkDir] of a job that was submitted from a folder, or from none.
func WorkDirFor(submitted string) string {
	dir := strings.TrimPrefix(path.Clean(strings.ToValidUTF8(submitted, "_")), "/")
	if dir == "" || dir == "." || !filepath.IsLocal(dir) {
		return "_/work"
	}
	return dir
}

// WorkDirOf is [WorkDirFor] with room above it for the job's git repository. The submitter's folder
// lacks that if it is a link to a subfolder of the repository.
func WorkDirOf(code job.Code) string {
	dir := WorkDirFor(code.Folder)
	if !strings.HasSuffix("/"+dir+"/", "/"+code.Prefix) {
		return path.Join(dir, code.Prefix)
	}
	return dir
}

// Name is the workspace's path in the tree.
func (w *Workspace) Name() string {
	name := path.Join(Job(w.Job), WorkDir, w.Replica)
	if w.Since > 1 {
		name += "." + strconv.Itoa(w.Since)
	}
	return name
}

// File is the name under which the description is kept.
func (w *Workspace) File() string { return w.Name() + ".json" }

// FromWorkDir returns a file's path as the job's command would write it, with ".." for each step up.
func (w *Workspace) FromWorkDir(name string) string {
	if within(w.WorkDir, name) && name != w.WorkDir {
		return name[len(w.WorkDir)+1:]
	}
	relative, _ := filepath.Rel(w.WorkDir, name) // both are relative and clean
	return relative
}

// ResultPath returns the path under which a file is pulled.
func (w *Workspace) ResultPath(name string) string {
	elements := strings.Split(w.FromWorkDir(name), "/")
	for i := 0; i < len(elements) && elements[i] == ".."; i++ {
		elements[i] = Parent
	}
	return strings.Join(elements, "/")
}

// Write stores the description.
func (w *Workspace) Write(ctx context.Context, store storage.Store) error {
	w.Version = Version
	rest := *w
	rest.Baseline = nil
	data, err := json.Marshal(rest)
	if err != nil {
		return err
	}
	// The baseline is added here, since package json would parse it again.
	if len(w.Baseline) > 0 {
		data = append(bytes.TrimSuffix(data, []byte("}")), `,"baseline":`...)
		data = append(w.Baseline.appendJSON(data), '}')
	}
	return store.Put(ctx, w.File(), bytes.NewReader(data))
}

// Workspaces returns the workspaces of a job, by rank and then oldest first. If replica is not empty,
// it returns only that replica's.
func (r Reader) Workspaces(ctx context.Context, id, replica string) ([]*Workspace, error) {
	if replica != "" {
		replica += "."
	}
	workspaces, err := readEach(ctx, r.Store, path.Join(Job(id), WorkDir), replica, func(ctx context.Context, name string) (*Workspace, error) {
		return r.readWorkspace(ctx, id, name)
	})
	slices.SortFunc(workspaces, byRankAndAge)
	return workspaces, err
}

func byRankAndAge(a, b *Workspace) int {
	return cmp.Or(cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.Since, b.Since))
}

func (r Reader) readWorkspace(ctx context.Context, id, name string) (*Workspace, error) {
	w, err := readJSON[Workspace](ctx, r.Store, name)
	if w == nil {
		return nil, err
	}
	if w.Job != id || w.File() != name || !filepath.IsLocal(w.WorkDir) {
		return nil, job.Errorf(job.ErrInvalid, "%s describes a folder other than its own", name)
	}
	if w.Listed {
		return w, nil
	}
	return w, w.checkChangeTimes(ctx, r.Store)
}

// Latest returns each replica's newest workspace, from a list that [Reader.Workspaces] returned.
func Latest(workspaces []*Workspace) []*Workspace {
	var latest []*Workspace
	for i, w := range workspaces {
		if i == len(workspaces)-1 || workspaces[i+1].Replica != w.Replica {
			latest = append(latest, w)
		}
	}
	return latest
}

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
// It only frees space, so what it cannot remove stays until the job is deleted. salvage may take away the other files first.
func (w *Workspace) Trim(ctx context.Context, disk *storage.Dir, results, replaced Files, salvage func()) {
	if len(w.Baseline) == 0 && len(w.Keep) == 0 && !w.NoResults && len(results) == 0 {
		if entries, err := os.ReadDir(filepath.Join(disk.Root(), w.Name(), w.WorkDir)); err == nil && len(entries) == 0 {
			return
		}
	}
	// Mark the workspace as trimmed first, or a later attempt could take the remaining files for a complete workspace.
	if w.Listing(results, replaced).rewrite(disk) != nil {
		return
	}
	salvage()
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
