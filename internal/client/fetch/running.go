package fetch

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"
	"unicode/utf8"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

const (
	// readsOfAChangingFile is how often a file is downloaded before it is left for a later pull.
	readsOfAChangingFile = 3
	// quietTime is how long a large file must stay the same to count as whole, since it is written in several steps.
	quietTime = 300 * time.Millisecond
	largeSize = 16 << 10
)

// fillWhileRunning lists the files again once it has downloaded them. Those that have not changed are whole.
// The others, and any that are new because the job renamed one, are fetched with more care.
func (f *Folder) fillWhileRunning(ctx context.Context, files []job.File) ([]Result, error) {
	f.flushTogether = len(files) > fewFiles
	staged, err := f.each(ctx, files, func(ctx context.Context, i int) (Result, error) {
		result, err := f.stage(ctx, files[i])
		unreachable := errors.Is(err, job.ErrUnavailable) || errors.Is(err, job.ErrForbidden)
		if err != nil && ctx.Err() == nil && !unreachable {
			// The job may have put something else in its place. If not, the second try fails too.
			return Result{Outcome: Vanished}, nil
		}
		return result, err
	})
	if err != nil {
		return nil, err
	}
	f.flushTogether = false
	first := map[string]Result{}
	var parts []part
	var pause time.Duration
	for _, result := range staged {
		first[result.File.Path] = result
		parts = append(parts, result.part)
		if result.Outcome == downloaded && maybeUnfinished(result.part) && time.Since(result.File.ModTime) < time.Minute {
			pause = quietTime
		}
	}
	if err := errors.Join(f.flush(parts), backoff.Sleep(ctx, pause)); err != nil {
		return nil, err
	}
	if files, err = f.source.List(ctx); err != nil {
		return nil, err
	}
	if err := f.clearWay(files); err != nil {
		return nil, err
	}
	return f.each(ctx, files, func(ctx context.Context, i int) (Result, error) {
		file := files[i]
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

// maybeUnfinished reports whether a download may be of a file that has been opened, or partly written, and is not finished.
func maybeUnfinished(staged part) bool {
	emptyOrLarge := staged.size == 0 || staged.size >= largeSize
	return staged.name != "" && emptyOrLarge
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
		// A log grows between any two readings, and its start is still useful. A file that has shrunk is being rewritten.
		growingLog := more && staged.size >= staged.replaces.Size && f.holdsLines(staged)
		usable := !more || growingLog
		if same && usable {
			result, err := f.place(file, staged)
			if more && result.Outcome == Arrived {
				result.Outcome = Partial
			}
			return result, err
		}
		if err := f.removePart(staged.name); err != nil {
			return Result{}, err
		}
		staged = part{}
	}
	return Result{Outcome: Changing}, nil
}

// reread reports whether the job's file begins with what was downloaded, and whether it holds more.
func (f *Folder) reread(ctx context.Context, file job.File, staged part) (same, more bool, err error) {
	if maybeUnfinished(staged) {
		resume := f.turns.pause()
		err := backoff.Sleep(ctx, quietTime)
		resume()
		if err != nil {
			return false, false, err
		}
	}
	ours, err := f.localDigest(staged.name)
	if err != nil {
		return false, false, err
	}
	theirs, size, err := f.remoteDigest(ctx, file, staged.size)
	return bytes.Equal(ours, theirs), size > staged.size, err
}

// holdsLines reports whether a download begins with lines of text.
func (f *Folder) holdsLines(staged part) bool {
	content, err := f.root.Open(staged.name)
	if err != nil {
		return false
	}
	defer content.Close()
	start, err := io.ReadAll(io.LimitReader(content, largeSize))
	end := bytes.LastIndexAny(start, "\r\n")
	return err == nil && end >= 0 && utf8.Valid(start[:end]) && bytes.IndexByte(start, 0) < 0
}
