package fetch

import (
	"cmp"
	"context"
	"fmt"

	"github.com/stintml/stint/job"
)

const (
	// fewFiles is how many files are flushed one by one. Flushing them together may also wait for what other programs have written.
	fewFiles = 64
	// groupSize is how many downloads are gathered for one flush, and maxUnnamed how many may wait for the next.
	groupSize  = 512
	maxUnnamed = 16_384
)

// unnamed is a download that waits to be flushed, with its index among the files.
type unnamed struct {
	index int
	part  part
}

// fillAfterEnd fetches files that can no longer change. A file gets its name only once it is on the disk.
// Small ones are flushed and named in groups, while the next are on their way.
func (f *Folder) fillAfterEnd(ctx context.Context, files []job.File) ([]Result, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	f.flushTogether = len(files) > fewFiles
	waiting := make(chan unnamed, min(len(files), maxUnnamed))
	named := map[int]Result{}
	naming := make(chan error)
	go func() {
		var err error
		// What has arrived gets its name even if the pull is interrupted.
		for group := nextGroup(waiting); len(group) > 0; group = nextGroup(waiting) {
			if err == nil {
				err = f.nameGroup(files, group, named)
			}
			if err != nil {
				stop(err)
			}
		}
		naming <- err
	}()
	results, err := f.each(ctx, files, func(ctx context.Context, i int) (Result, error) {
		result, err := f.bring(ctx, files[i])
		if err == nil && result.Outcome == downloaded {
			waiting <- unnamed{i, result.part}
		}
		return result, err
	})
	close(waiting)
	if err := cmp.Or(<-naming, err); err != nil {
		return nil, err
	}
	for i, result := range named {
		results[i] = result
	}
	return results, nil
}

// nextGroup waits for enough downloads, and also takes any more that are there. It returns none after the last.
func nextGroup(waiting <-chan unnamed) (group []unnamed) {
	for next := range waiting {
		group = append(group, next)
		if len(group) >= groupSize && len(waiting) == 0 {
			break
		}
	}
	return group
}

func (f *Folder) nameGroup(files []job.File, group []unnamed, named map[int]Result) error {
	parts := make([]part, len(group))
	for i, next := range group {
		parts[i] = next.part
	}
	if err := f.flush(parts); err != nil {
		return err
	}
	for _, next := range group {
		file := files[next.index]
		result, err := f.place(file, next.part)
		if named[next.index], err = f.resultOf(file, result, err); err != nil {
			return err
		}
	}
	return nil
}

// flush puts downloads safely on the disk, unless they are already.
func (f *Folder) flush(parts []part) error {
	var names []string
	for _, staged := range parts {
		if staged.name != "" && !staged.flushed {
			names = append(names, staged.name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	if err := flushAll(f.root, names); err != nil {
		return fmt.Errorf("writing to %s: %w", f.root.Name(), err)
	}
	return nil
}

// bring fetches a file that can no longer change. It leaves one that still has to be flushed without its name.
func (f *Folder) bring(ctx context.Context, file job.File) (Result, error) {
	result, err := f.stage(ctx, file)
	switch {
	case err != nil || result.Outcome != downloaded:
		return result, err
	case file.Link != "":
	case result.part.size < file.Size:
		return result, fmt.Errorf("it ends after %d of its %d bytes", result.part.size, file.Size)
	case !result.part.flushed:
		return result, nil
	}
	return f.place(file, result.part)
}
