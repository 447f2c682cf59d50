// Package fetch brings files from a job into a local folder. It resumes, and writes nothing outside that folder.
// It brings its own earlier copies up to date, and replaces no other file unless told to.
package fetch

import (
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

// Patience is how long a transfer may make no progress because its source is unreachable.
const Patience = time.Minute

// Source is the job that files are brought from. Its paths are relative to the folder.
type Source interface {
	// Running reports whether the job may still change its files.
	Running() bool
	// List lists the selected files as they are now.
	List(ctx context.Context) ([]job.File, error)
	// Open may return an [os.File], or content that is [storage.Checked].
	Open(ctx context.Context, file job.File, offset int64) (io.ReadCloser, error)
	// SelectsAll reports whether the pull asks for every file, and Selects whether it asks for this one.
	SelectsAll() bool
	Selects(path string) bool
	// Origin returns where a file of this path would come from, and the number of that job's latest attempt.
	Origin(path string) (origin Origin, attempt int)
	// Rewrote reports whether file is what the job itself has since made of an earlier copy's original.
	Rewrote(ctx context.Context, earlier Copy, file job.File) (bool, error)
	// Deleted reports whether an earlier copy whose path is no longer listed can go:
	// the job itself deleted its original, or that is listed under another path.
	Deleted(earlier Copy) bool
}

// Outcome is what became of one file.
type Outcome int

// The outcomes.
const (
	// Arrived is a file that was written, or was there already.
	Arrived Outcome = iota
	// Partial is a text file that the job is adding to. What it held so far was written.
	Partial
	// Differs is a file whose place is taken by something of the user's or of another job's.
	Differs
	// LastCopy is a file whose place is taken by an earlier version that the target may no longer have.
	LastCopy
	// Unsafe is a path or a link that leads out of the folder, and was left out.
	Unsafe
	// Vanished is a file that the running job deleted after it was listed.
	Vanished
	// Changing is a file that the running job changed each time that it was read, and was left out.
	Changing
	// Denied is a file that could not be read or written for lack of permission.
	Denied

	// downloaded is a file whose content waits in a part file.
	downloaded
)

// Result is the outcome for one file.
type Result struct {
	File    job.File
	Outcome Outcome
	// Err is the cause of [Denied].
	Err error

	part part
}

// Fill brings files, which source listed, into the folder, and then removes the earlier copies of
// what the job has deleted. It returns a result for each file that the job has, sorted by path.
func (f *Folder) Fill(ctx context.Context, source Source, files []job.File) (results []Result, err error) {
	f.source = source
	defer func() { err = errors.Join(err, f.copies.save()) }()
	if err := errors.Join(f.findParts(), f.clearWay(files)); err != nil {
		return nil, err
	}
	if source.Running() {
		results, err = f.fillWhileRunning(ctx, files)
	} else {
		results, err = f.fillAfterEnd(ctx, files)
	}
	if err != nil {
		return nil, err
	}
	slices.SortFunc(results, func(a, b Result) int { return strings.Compare(a.File.Path, b.File.Path) })
	return results, f.tidy(ctx, results)
}

// stage downloads a file, if the folder lacks it and has room for it, but does not yet give it its name.
func (f *Folder) stage(ctx context.Context, file job.File) (Result, error) {
	outcome, found, err := f.examine(ctx, file)
	if err != nil || outcome != downloaded {
		f.OnBytes(0, -file.Size)
		return Result{Outcome: outcome}, err
	}
	var staged part
	if file.Link == "" {
		staged, err = f.download(ctx, file)
	}
	staged.replaces = found
	return Result{Outcome: downloaded, part: staged}, err
}

// clearWay removes earlier copies that lie where files now need a folder, or in a folder that is now a file.
func (f *Folder) clearWay(files []job.File) error {
	earlier := f.copies.all()
	if len(earlier) == 0 {
		return nil
	}
	listed := map[string]bool{}
	folders := map[string]bool{}
	for _, file := range files {
		listed[path.Clean(file.Path)] = true
		for dir := range parents(path.Clean(file.Path)) {
			folders[dir] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(earlier)) {
		inTheWay := folders[name]
		for dir := range parents(name) {
			inTheWay = inTheWay || listed[dir]
		}
		if !inTheWay {
			continue
		}
		if err := f.removeIfDeleted(name); err != nil {
			return err
		}
	}
	return nil
}

// tidy removes the earlier copies of what the job has deleted, and what pulls that were cut short left behind.
func (f *Folder) tidy(ctx context.Context, results []Result) error {
	listed := map[string]bool{}
	keys := map[string]bool{}
	for _, result := range results {
		// A file that did not arrive may be the new name of a deleted one, or the next checkpoint. So no copy is removed.
		if result.Outcome == Vanished || result.Outcome == Changing || result.Outcome == Denied {
			return f.removeParts()
		}
		listed[path.Clean(result.File.Path)] = true
		keys[result.File.Key] = true
	}
	var ours []job.File
	for name, earlier := range f.copies.all() {
		if origin, _ := f.source.Origin(name); origin == earlier.Origin && f.source.Selects(name) {
			ours = append(ours, earlier.File)
		}
	}
	mayRemain, err := parallel.Map(ctx, ours, func(ctx context.Context, file job.File) (bool, error) {
		return listed[file.Path] || !keys[file.Key] && f.wasMissed(ctx, file), nil
	})
	if err != nil {
		return err
	}
	for i, file := range ours {
		name := file.Path
		if !mayRemain[i] {
			if err := f.removeIfDeleted(name); err != nil {
				return err
			}
		}
		// An ended job never changes, so no later pull will have to replace this copy.
		if !f.source.Running() {
			f.copies.forget(name)
		}
	}
	return f.removeParts()
}

// wasMissed reports whether a file that is not listed may be there all the same, as one that is being renamed can be.
func (f *Folder) wasMissed(ctx context.Context, file job.File) bool {
	if !f.source.Running() {
		return false
	}
	content, err := f.source.Open(ctx, file, 0)
	if err == nil {
		content.Close()
	}
	return !IsGone(err)
}

func (f *Folder) removeIfDeleted(name string) error {
	if earlier, ours := f.ownCopy(name); !ours || !f.source.Deleted(earlier) {
		return nil
	}
	if err := f.root.Remove(name); err != nil {
		return err
	}
	f.copies.forget(name)
	for dir := range parents(name) {
		if f.crossesLink(dir) || f.root.Remove(dir) != nil {
			break // it holds other files
		}
		f.made.Delete(dir)
	}
	return nil
}
