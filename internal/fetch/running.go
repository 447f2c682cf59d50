package fetch

import (
	"bytes"
	"context"
	"errors"

	"github.com/stintml/stint/job"
)

// readsOfAChangingFile is how often a file is downloaded before it is left for a later pull.
const readsOfAChangingFile = 3

// fillWhileRunning lists the files again once it has downloaded them. Those that have not changed are whole.
// The others, and any that are new because the job renamed one, are fetched with more care.
func (f *Folder) fillWhileRunning(ctx context.Context, files []job.File) ([]Result, error) {
	staged, err := f.each(ctx, files, func(ctx context.Context, file job.File) (Result, error) {
		result, err := f.stage(ctx, file)
		if err != nil && ctx.Err() == nil && !errors.Is(err, job.ErrUnavailable) {
			// The job may have put something else in its place. If not, the second try fails too.
			return Result{Outcome: Vanished}, nil
		}
		return result, err
	})
	if err != nil {
		return nil, err
	}
	first := map[string]Result{}
	for _, result := range staged {
		first[result.File.Path] = result
	}
	if files, err = f.source.List(ctx); err != nil {
		return nil, err
	}
	return f.each(ctx, files, func(ctx context.Context, file job.File) (Result, error) {
		result, ok := first[file.Path]
		switch {
		case !ok || !sameVersion(result.File, file) || result.Outcome == Vanished:
			return f.bringChanging(ctx, file, result.part)
		case result.Outcome != downloaded:
			return result, nil
		case file.Link == "" && result.part.size != file.Size:
			return f.bringChanging(ctx, file, result.part)
		}
		return f.place(file, result.part)
	})
}

func sameVersion(a, b job.File) bool {
	return a.Key == b.Key && a.Size == b.Size && a.ModTime.Equal(b.ModTime) && a.Mode == b.Mode && a.Link == b.Link
}

// bringChanging keeps a download only if a second reading finds the same bytes.
// It begins with staged, if the file has been downloaded once.
func (f *Folder) bringChanging(ctx context.Context, file job.File, staged part) (Result, error) {
	if file.Link != "" {
		return f.bring(ctx, file)
	}
	for range readsOfAChangingFile {
		if staged.name == "" {
			result, err := f.stage(ctx, file)
			if err != nil || result.Outcome != downloaded {
				return result, err
			}
			staged = result.part
		}
		same, more, err := f.reread(ctx, file, staged)
		if err != nil {
			return Result{}, err
		}
		// A file that only grows, such as a log, is never the same twice. One that has shrunk is being written anew.
		shrunk := staged.size == 0 || staged.size < staged.replaces.Size
		if same && (!more || !shrunk) {
			result, err := f.place(file, staged)
			if more && result.Outcome == Arrived {
				result.Outcome = Begun
			}
			return result, err
		}
		if err := f.root.Remove(staged.name); err != nil {
			return Result{}, err
		}
		staged = part{}
	}
	return Result{Outcome: Changing}, nil
}

// reread reports whether the job's file begins with what was downloaded, and whether it holds more.
func (f *Folder) reread(ctx context.Context, file job.File, staged part) (same, more bool, err error) {
	ours, err := f.localDigest(staged.name)
	if err != nil {
		return false, false, err
	}
	theirs, size, err := f.remoteDigest(ctx, file, staged.size)
	return bytes.Equal(ours, theirs), size > staged.size, err
}
