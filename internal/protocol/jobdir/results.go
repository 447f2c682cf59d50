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
	folders, err := r.AllFolders(ctx, id)
	if err != nil {
		return nil, err
	}
	var current, earlier []job.File
	globsHold := false
	for i, f := range folders {
		results, unmatched, err := r.resultsIn(ctx, f)
		if err != nil {
			return nil, err
		}
		// The other replicas seldom make what Keep names. If rank 0 did, the globs are not mistaken.
		if f.Rank == 0 {
			globsHold = len(unmatched) == 0
		} else if globsHold {
			results = f.narrow(results)
		}
		if i+1 < len(folders) && folders[i+1].Replica == f.Replica {
			attempt := strconv.Itoa(folders[i+1].Since - 1)
			earlier = append(earlier, f.Public(results, path.Join(EarlierAttempts, attempt))...)
		} else {
			current = append(current, f.Public(results, "")...)
		}
	}
	return append(current, earlier...), nil
}

func (r Reader) resultsIn(ctx context.Context, f *Folder) (results Files, unmatched []string, err error) {
	if f.NoResults {
		return nil, nil, nil
	}
	work, _, err := f.Changes(ctx, r.Store)
	results, unmatched = f.Kept(work)
	return results, unmatched, err
}

// Public returns files of the folder as they are pulled into dir.
func (f *Folder) Public(files Files, dir string) []job.File {
	if f.Rank > 0 {
		dir = path.Join(dir, OtherReplicas, f.Replica)
	}
	list := make([]job.File, len(files))
	for i, file := range files {
		name := f.ResultPath(file.Path)
		if target, ok := f.LinkTarget(file); ok {
			file.Link = relativeLink(name, f.ResultPath(target))
		}
		list[i] = file.public(path.Join(dir, name))
	}
	return list
}

// LinkTarget returns the path in the folder that a link leads to, and whether the link needs mending
// to lead there from another place, because it is absolute or passes above the working directory.
func (f *Folder) LinkTarget(link File) (string, bool) {
	if link.Link == "" {
		return "", false
	}
	if path.IsAbs(link.Link) {
		return inTree(link.Link, f.place())
	}
	target := path.Join(path.Dir(link.Path), link.Link)
	outside := strings.HasPrefix(f.FromWorkDir(target), "..") || strings.HasPrefix(f.FromWorkDir(link.Path), "..")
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

// attemptWork is what a folder held of the job's work when an attempt ended.
type attemptWork struct {
	Version int   `json:"version"`
	Files   Files `json:"files"`
}

// WriteAttemptWork notes what the job had made in a folder by the end of an attempt.
func (f *Folder) WriteAttemptWork(ctx context.Context, store storage.Store, attempt int, work Files) error {
	return writeJSON(ctx, store, path.Join(Replica(f.Job, attempt, f.Replica), WorkFile), attemptWork{Version, work})
}

// AttemptWork returns what [Folder.WriteAttemptWork] noted, if it did.
func (f *Folder) AttemptWork(ctx context.Context, store storage.Store, attempt int) (work Files, ok bool, err error) {
	noted, err := readJSON[attemptWork](ctx, store, path.Join(Replica(f.Job, attempt, f.Replica), WorkFile))
	if noted == nil {
		return nil, false, err
	}
	return noted.Files, true, nil
}

// AttemptResults lists the results as one attempt left them.
func (r Reader) AttemptResults(ctx context.Context, id string, attempt int) ([]job.File, error) {
	folders, err := r.AllFolders(ctx, id)
	if err != nil {
		return nil, err
	}
	numbers, err := r.AttemptNumbers(ctx, id)
	if err != nil {
		return nil, err
	}
	var all []job.File
	for _, f := range Latest(slices.DeleteFunc(slices.Clone(folders), func(f *Folder) bool { return f.Since > attempt })) {
		now, _, err := r.resultsIn(ctx, f)
		if err != nil {
			return nil, err
		}
		replaced := slices.ContainsFunc(folders, func(other *Folder) bool { return other.Replica == f.Replica && other.Since == attempt+1 })
		if replaced || len(numbers) == 0 || attempt >= slices.Max(numbers) || f.NoResults {
			all = append(all, f.Public(now, "")...)
			continue
		}
		then, err := r.workAfter(ctx, f, attempt)
		if err != nil {
			return nil, err
		}
		then, _ = f.Kept(then)
		all = append(all, f.remaining(then, now)...)
	}
	return all, nil
}

// workAfter returns what a folder held after an attempt. One that left no note changed nothing.
func (r Reader) workAfter(ctx context.Context, f *Folder, attempt int) (Files, error) {
	for ; attempt >= f.Since; attempt-- {
		if work, ok, err := f.AttemptWork(ctx, r.Store, attempt); ok || err != nil {
			return work, err
		}
	}
	return nil, nil
}

// remaining returns the files that the folder held then, and marks those that it does not hold now.
func (f *Folder) remaining(then, now Files) []job.File {
	present := now.ByPath()
	files := f.Public(then, "")
	for i, before := range then {
		after, ok := present[before.Path]
		files[i].Key = after.Key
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
