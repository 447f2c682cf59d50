package fetch

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/sparse"
	"github.com/stintml/stint/job"
)

var (
	// errGone marks a file that the job no longer has.
	errGone = errors.New("gone")
	// errMismatch marks a reading that is not of any one version of the file.
	errMismatch = errors.New("it changed while it was read, or arrived damaged")
	// errEnough stops a reading at its limit.
	errEnough = errors.New("enough")
)

// IsGone reports whether an error from opening a job's file means that there is no such file.
func IsGone(err error) bool {
	return errors.Is(err, job.ErrNotFound) || errors.Is(err, fs.ErrNotExist)
}

// read calls receive with a file's content from offset, and again with the rest if the connection is cut.
// receive returns the offset that it reached, and so does read.
func (f *Folder) read(ctx context.Context, file job.File, offset int64, receive func(io.Reader) (int64, error)) (int64, error) {
	outage := backoff.Outage{Patience: Patience, OnLasting: f.OnOutage}
	content, err := f.open(ctx, file, offset)
	for err == nil || errors.Is(err, job.ErrUnavailable) {
		if err != nil {
			if content, err = f.reopen(ctx, file, offset, &outage, err); err != nil {
				break
			}
		}
		before := offset
		offset, err = receive(content)
		content.Close()
		if offset > before {
			outage.Reset()
		}
		// A stream that ends before the listed size may have been cut, so that one is opened again.
		mayBeCut := offset > before && offset < file.Size
		if errors.Is(err, errEnough) || err == nil && !mayBeCut {
			return offset, nil
		}
		if err == nil {
			content, err = f.open(ctx, file, offset)
		}
	}
	if IsGone(err) && content == nil {
		err = job.Errorf(errGone, "%w", err)
	}
	return offset, err
}

// open lets other files have the disk while a small one is on its way.
func (f *Folder) open(ctx context.Context, file job.File, offset int64) (io.ReadCloser, error) {
	if file.Size <= storage.SmallFile {
		defer f.turns.pause()()
	}
	content, err := f.source.Open(ctx, file, offset)
	if err != nil {
		return nil, err
	}
	return content, nil
}

// recovery lets one file at a time find out whether the source is back, since a cut fails all that were on their way.
type recovery struct {
	mu sync.Mutex
	// backAt is when the source was last found to be back.
	backAt time.Time
	// failure is set once the source is given up.
	failure error
}

// reopen opens a file whose reading failed with cause. It keeps trying for as long as outage allows.
func (f *Folder) reopen(ctx context.Context, file job.File, offset int64, outage *backoff.Outage, cause error) (content io.ReadCloser, err error) {
	for {
		content, err = f.probe(ctx, file, offset, outage, cause)
		if content != nil || err != nil {
			return content, err
		}
		content, cause = f.open(ctx, file, offset)
		if !errors.Is(cause, job.ErrUnavailable) {
			return content, cause
		}
	}
}

// probe is reopen for one file at a time. It returns nothing if another has meanwhile found that the source is back.
func (f *Folder) probe(ctx context.Context, file job.File, offset int64, outage *backoff.Outage, cause error) (io.ReadCloser, error) {
	failedAt := time.Now()
	defer f.turns.pause()()
	r := &f.recovery
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.backAt.After(failedAt) {
		return nil, nil
	}
	for r.failure == nil {
		r.failure = outage.Wait(ctx, cause)
		if r.failure != nil {
			break
		}
		content, err := f.source.Open(ctx, file, offset)
		if err == nil {
			r.backAt = time.Now()
			return content, nil
		}
		if !errors.Is(err, job.ErrUnavailable) && !errors.Is(err, job.ErrForbidden) {
			return nil, err
		}
		cause = err
	}
	return nil, r.failure
}

// receiver passes a file on to a sink up to a limit, and checks it where the source allows.
type receiver struct {
	sink          sparse.Sink
	offset, limit int64
	// sum covers all that the sink has.
	sum sparse.Sum
	// mayGrow means that a write to the file is no reason to distrust what was read.
	mayGrow bool
}

func (r *receiver) Write(data []byte) (int, error) {
	n, err := r.sink.Write(data[:min(int64(len(data)), r.limit-r.offset)])
	_, _ = r.sum.Write(data[:n])
	r.offset += int64(n)
	if err == nil && n < len(data) {
		err = errEnough
	}
	return n, err
}

func (r *receiver) Skip(size int64) error {
	allowed := min(size, r.limit-r.offset)
	if err := r.sink.Skip(allowed); err != nil {
		return err
	}
	_ = r.sum.Skip(allowed)
	r.offset += allowed
	if allowed < size {
		return errEnough
	}
	return nil
}

var buffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// receive takes the content from the receiver's offset on, and returns the offset that it reached.
func (r *receiver) receive(ctx context.Context, content io.Reader) (int64, error) {
	if checked, ok := content.(storage.Checked); ok {
		summary, err := checked.SendTo(r)
		wasWritten := summary.Changed && !r.mayGrow
		if err == nil && (summary.Sum != r.sum || wasWritten) {
			err = errMismatch
		}
		return r.offset, err
	}
	buffer := buffers.Get().(*[256 << 10]byte)
	defer buffers.Put(buffer)
	var err error
	if local, ok := content.(*os.File); ok {
		err = sparse.Read(ctx, r, local, r.offset, r.limit, buffer[:])
	} else {
		_, err = io.CopyBuffer(r, stream{ctx, content}, buffer[:])
	}
	return r.offset, err
}

// stream marks a broken read as worth opening the file again.
type stream struct {
	ctx    context.Context
	reader io.Reader
}

func (s stream) Read(p []byte) (int, error) {
	if err := context.Cause(s.ctx); err != nil {
		return 0, err
	}
	n, err := s.reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = job.Errorf(job.ErrUnavailable, "%w", err)
	}
	return n, err
}
