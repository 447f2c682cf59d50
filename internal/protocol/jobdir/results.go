package jobdir

import (
	"context"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Results lists the files that the job has made or changed so far. A file's Key is its name in the Store.
func (r Reader) Results(ctx context.Context, id string) ([]job.File, error) {
	workspaces, err := r.AllWorkspaces(ctx, id)
	if err != nil {
		return nil, err
	}
	var current, earlier []job.File
	globsHold := false
	for i, w := range workspaces {
		results, unmatched, err := r.resultsIn(ctx, w)
		if err != nil {
			return nil, err
		}
		// The other replicas seldom write the files that Keep names. If the globs matched in rank 0 they are
		// right, so apply them to every rank.
		if w.Rank == 0 {
			globsHold = len(unmatched) == 0
		} else if globsHold {
			results = w.narrow(results)
		}
		if i+1 < len(workspaces) && workspaces[i+1].Replica == w.Replica {
			attempt := strconv.Itoa(workspaces[i+1].Since - 1)
			earlier = append(earlier, w.Public(results, path.Join(EarlierAttempts, attempt))...)
		} else {
			current = append(current, w.Public(results, "")...)
		}
	}
	return append(current, earlier...), nil
}

func (r Reader) resultsIn(ctx context.Context, w *Workspace) (results Files, unmatched []string, err error) {
	if w.NoResults {
		return nil, nil, nil
	}
	work, _, err := w.Changes(ctx, r.Store)
	results, unmatched = w.Kept(work)
	return results, unmatched, err
}

// Public returns files of the workspace as they are pulled into dir.
func (w *Workspace) Public(files Files, dir string) []job.File {
	if w.Rank > 0 {
		dir = path.Join(dir, OtherReplicas, w.Replica)
	}
	list := make([]job.File, len(files))
	for i, file := range files {
		name := w.ResultPath(file.Path)
		if target, ok := w.LinkTarget(file); ok {
			file.Link = relativeLink(name, w.ResultPath(target))
		}
		list[i] = file.public(path.Join(dir, name))
	}
	return list
}

// LinkTarget returns the path in the workspace that a link leads to. It also reports whether the link must be
// rewritten to work elsewhere, because it is absolute or passes above the working directory.
func (w *Workspace) LinkTarget(link File) (string, bool) {
	if link.Link == "" {
		return "", false
	}
	if path.IsAbs(link.Link) {
		return inTree(link.Link, w.place())
	}
	target := path.Join(path.Dir(link.Path), link.Link)
	outside := strings.HasPrefix(w.FromWorkDir(target), "..") || strings.HasPrefix(w.FromWorkDir(link.Path), "..")
	return target, outside && filepath.IsLocal(target)
}

// inTree returns the rest of an absolute path that passes through dir, which is a name in a tree.
// The tree's own place is not known, since it differs from one machine to the next.
func inTree(absolute, dir string) (string, bool) {
	_, rest, ok := strings.Cut(path.Clean(absolute)+"/", "/"+dir+"/")
	return path.Clean(rest), ok
}

// relativeLink returns the link that leads from the file name to target.
func relativeLink(name, target string) string {
	link, _ := filepath.Rel(path.Dir(name), target) // both are relative, and neither climbs
	return link
}

// attemptWork is the job's own files in a workspace when an attempt ended.
type attemptWork struct {
	Version int   `json:"version"`
	Files   Files `json:"files"`
}

// WriteAttemptWork stores the list of the files that the job had written in a workspace by the end of an attempt.
func (w *Workspace) WriteAttemptWork(ctx context.Context, store storage.Store, attempt int, work Files) error {
	return WriteJSON(ctx, store, path.Join(Replica(w.Job, attempt, w.Replica), WorkFile), attemptWork{Version, work})
}

// AttemptWork returns the list that [Workspace.WriteAttemptWork] stored, if there is one.
func (w *Workspace) AttemptWork(ctx context.Context, store storage.Store, attempt int) (work Files, ok bool, err error) {
	stored, err := readJSON[attemptWork](ctx, store, path.Join(Replica(w.Job, attempt, w.Replica), WorkFile))
	if stored == nil {
		return nil, false, err
	}
	return stored.Files, true, nil
}

// AttemptResults lists the results as one attempt left them.
func (r Reader) AttemptResults(ctx context.Context, id string, attempt int) ([]job.File, error) {
	workspaces, err := r.AllWorkspaces(ctx, id)
	if err != nil {
		return nil, err
	}
	numbers, err := r.AttemptNumbers(ctx, id)
	if err != nil {
		return nil, err
	}
	var all []job.File
	for _, w := range Latest(slices.DeleteFunc(slices.Clone(workspaces), func(w *Workspace) bool { return w.Since > attempt })) {
		now, _, err := r.resultsIn(ctx, w)
		if err != nil {
			return nil, err
		}
		replaced := slices.ContainsFunc(workspaces, func(other *Workspace) bool { return other.Replica == w.Replica && other.Since == attempt+1 })
		if replaced || len(numbers) == 0 || attempt >= slices.Max(numbers) || w.NoResults {
			all = append(all, w.Public(now, "")...)
			continue
		}
		then, err := r.workAfter(ctx, w, attempt)
		if err != nil {
			return nil, err
		}
		then, _ = w.Kept(then)
		all = append(all, w.remaining(then, now)...)
	}
	return all, nil
}

// workAfter returns what a workspace held after an attempt. An attempt that stored no list changed nothing.
func (r Reader) workAfter(ctx context.Context, w *Workspace, attempt int) (Files, error) {
	for ; attempt >= w.Since; attempt-- {
		if work, ok, err := w.AttemptWork(ctx, r.Store, attempt); ok || err != nil {
			return work, err
		}
	}
	return nil, nil
}

// remaining returns the files that the workspace held then, and marks those that it no longer holds.
func (w *Workspace) remaining(then, now Files) []job.File {
	present := now.ByPath()
	files := w.Public(then, "")
	for i, before := range then {
		after, ok := present[before.Path]
		files[i].Key = after.Key
		files[i].Sum = after.Sum
		files[i].Gone = !ok || !after.Resembles(before)
	}
	return files
}

// PartOf tells which part a file of [Reader.Results] belongs to.
func PartOf(result job.File) job.Part {
	if strings.HasPrefix(result.Path, EarlierAttempts+"/") {
		return job.PartAttempts
	}
	return job.PartResults
}
