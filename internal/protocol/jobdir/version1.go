package jobdir

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// In version 1 of the tree each attempt had a working directory of its own, with these names inside [Replica].
const (
	v1FilesDir     = "files"
	v1BaselineFile = "baseline.json"
	v1ResultsFile  = "results.json"
	// v1LinksFile, inside [Job], listed the symbolic links among the checkpoints in a bucket.
	v1LinksFile = "checkpoint-links.json"
)

// AllWorkspaces is [Reader.Workspaces] plus the attempts that ran under version 1, which are read as listed workspaces.
func (r Reader) AllWorkspaces(ctx context.Context, id string) ([]*Workspace, error) {
	workspaces, err := r.Workspaces(ctx, id, "")
	if err != nil || slices.ContainsFunc(workspaces, func(w *Workspace) bool { return w.Since == 1 }) {
		return workspaces, err
	}
	records, err := r.AllRecords(ctx, id)
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		if record.Version > 1 {
			continue
		}
		w := &Workspace{Version: 1, Job: id, Replica: record.Name, Rank: record.Rank, Since: record.Attempt, WorkDir: ".", Listed: true}
		w.Work, err = r.v1Results(ctx, w)
		if err != nil {
			return nil, err
		}
		workspaces = append(workspaces, w)
	}
	slices.SortFunc(workspaces, byRankAndAge)
	return workspaces, nil
}

// place is where the workspace's files were written.
func (w *Workspace) place() string {
	if w.Version == 1 {
		return path.Join(Replica(w.Job, w.Since, w.Replica), v1FilesDir)
	}
	return w.Name()
}

// v1Results returns the final list if there is one, and otherwise what differs from the baseline.
func (r Reader) v1Results(ctx context.Context, w *Workspace) (Files, error) {
	name := path.Join(path.Dir(w.place()), v1ResultsFile)
	list, err := readJSON[struct {
		Files []struct {
			job.File
			RawPath []byte
		}
	}](ctx, r.Store, name)
	if err != nil {
		return nil, err
	} else if list == nil {
		return r.v1Changes(ctx, w)
	}
	var files Files
	for _, file := range list.Files {
		file.Path = cmp.Or(string(file.RawPath), file.Path)
		if storage.CheckName(file.Path) != nil {
			return nil, job.Errorf(job.ErrInvalid, "%s names %q, which is outside the job's folder", name, file.Path)
		}
		files = append(files, File{
			Path: file.Path, Size: file.Size, Mode: file.Mode, ModTime: file.ModTime.UnixNano(), Link: file.Link, Key: path.Join(w.place(), file.Path),
		})
	}
	return files, nil
}

func (r Reader) v1Changes(ctx context.Context, w *Workspace) (Files, error) {
	baseline, err := readJSON[struct {
		Linked []string
		Files  map[string]File
	}](ctx, r.Store, path.Join(path.Dir(w.place()), v1BaselineFile))
	if baseline == nil {
		return nil, err
	}
	entries, err := r.Store.List(ctx, w.place())
	var files Files
	for _, entry := range entries {
		file := FileOf(w.place(), entry)
		before, known := baseline.Files[file.Path]
		input := file.Link != "" && slices.Contains(baseline.Linked, file.Path)
		changed := !known || !file.Same(before)
		if changed && !input && !w.inCache(file.Path) && !strings.HasPrefix(file.Path, ".git/") {
			files = append(files, file)
		}
	}
	return files, err
}

func (r Reader) v1CheckpointLinks(ctx context.Context, id string) (Files, error) {
	list, err := readJSON[struct{ Links map[string]string }](ctx, r.Store, path.Join(Job(id), v1LinksFile))
	if list == nil {
		return nil, err
	}
	var links Files
	for name, target := range list.Links {
		if storage.CheckName(name) == nil {
			links = append(links, File{Path: name, Link: target})
		}
	}
	return links, nil
}
