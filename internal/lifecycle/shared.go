package lifecycle

import (
	"context"
	"errors"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/parts"
)

// SharedFile is a file that jobs share, such as a bundle. Its name identifies its content, so it is stored once.
type SharedFile struct {
	Name string
	// Digest is set for a bundle.
	Digest string
	// Size is about how large it is, or 0.
	Size int64
	// Write makes the content. It may be called more than once. It is nil for a bundle that the store should have.
	Write func(context.Context, io.Writer) error
	// Upload, if set, stores the file in place of Write.
	Upload func(context.Context) error
}

const (
	// smallFile is the size up to which a shared file is kept in memory, and travels with the job's own files.
	smallFile = 256 << 10
	// packsAtOnce bounds the memory that packing takes.
	packsAtOnce = 4
)

// existenceSteps ask whether the store has each file.
func existenceSteps(files []SharedFile) []storage.Step {
	steps := make([]storage.Step, len(files))
	for i, file := range files {
		steps[i] = storage.Step{Op: storage.StepExists, Name: file.Name}
	}
	return steps
}

// lacking returns, once each, the files that are missing by the results of [existenceSteps].
func lacking(files []SharedFile, results []storage.StepResult) (missing []SharedFile) {
	for i, file := range files {
		listed := slices.ContainsFunc(missing, func(other SharedFile) bool { return other.Name == file.Name })
		if !results[i].Exists && !listed {
			missing = append(missing, file)
		}
	}
	return missing
}

// uploadLarge stores the large files, and returns the steps that store the small ones.
// It begins to make each file before it sends any, so that one that cannot be made costs no upload.
func uploadLarge(ctx context.Context, store storage.Store, files []SharedFile) (small []storage.Step, err error) {
	if err := checkMakeable(files); err != nil {
		return nil, err
	}
	starts := make([]smallBuffer, len(files))
	err = aFewAtOnce(ctx, len(files), func(ctx context.Context, i int) error {
		if files[i].Upload != nil {
			starts[i].overflowed = true
			return nil
		}
		if err := files[i].Write(ctx, &starts[i]); !starts[i].overflowed {
			return err
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var large []SharedFile
	for i, file := range files {
		if starts[i].overflowed {
			large = append(large, file)
		} else {
			small = append(small, storage.Step{Op: storage.StepPut, Name: file.Name, Data: starts[i].data})
		}
	}
	return small, aFewAtOnce(ctx, len(large), func(ctx context.Context, i int) error { return large[i].upload(ctx, store) })
}

// upload stores the files, whatever their size.
func upload(ctx context.Context, store storage.Store, files []SharedFile) error {
	small, err := uploadLarge(ctx, store, files)
	if err == nil && len(small) > 0 {
		_, err = storage.RunSteps(ctx, store, small)
	}
	return err
}

func aFewAtOnce(ctx context.Context, count int, do func(ctx context.Context, i int) error) error {
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(packsAtOnce)
	for i := range count {
		group.Go(func() error {
			if err := working.Err(); err != nil {
				return err
			}
			return do(working, i)
		})
	}
	return group.Wait()
}

func (f SharedFile) upload(ctx context.Context, store storage.Store) error {
	if f.Upload != nil {
		return f.Upload(ctx)
	}
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := f.Write(ctx, w)
		w.CloseWithError(err)
		written <- err
	}()
	putErr := store.Put(ctx, f.Name, parts.Expected{Reader: r, Size: f.Size})
	r.Close()
	if err := <-written; err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	return putErr
}

// smallBuffer refuses more than [smallFile] bytes.
type smallBuffer struct {
	data       []byte
	overflowed bool
}

func (b *smallBuffer) Write(p []byte) (int, error) {
	if b.overflowed || len(b.data)+len(p) > smallFile {
		b.overflowed = true
		b.data = nil
		return 0, io.ErrShortBuffer
	}
	b.data = append(b.data, p...)
	return len(p), nil
}
