package remote

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"math"
	"sync"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/sparse"
	"github.com/stintml/stint/job"
)

// copyBuffers are what one request needs to send any number of files of any size.
type copyBuffers struct {
	read  [maxData]byte
	write [maxData + 2*headerSize + 8]byte
}

var copyBufferPool = sync.Pool{New: func() any { return new(copyBuffers) }}

// sendCopies answers opCopy. A file that fails does not stop the rest.
func sendCopies(ctx context.Context, m Local, req request, body io.Reader, stream io.Writer) error {
	if req.Window > 0 {
		stream = &windowWriter{stream: stream, renewals: body, left: req.Window}
	}
	buffers := copyBufferPool.Get().(*copyBuffers)
	defer copyBufferPool.Put(buffers)
	opener := storage.Opener{Dir: m.Dir}
	defer opener.Close()
	out := &copyWriter{stream: stream, frames: buffers.write[:0]}
	name := ""
	for _, want := range req.Files {
		if want.Shared < 0 || want.Shared > len(name) || want.Offset < 0 {
			return fs.ErrInvalid
		}
		name = name[:want.Shared] + string(want.Rest)
		summary, err := out.sendFile(ctx, &opener, name, want, buffers.read[:])
		if ctx.Err() != nil {
			return job.Errorf(job.ErrUnavailable, "stint's agent at the other end was stopped")
		}
		end, _ := json.Marshal(fileEnd{outcomeOf(0, err), summary}) // plain data
		if err := out.add(frameFileEnd, end); err != nil {
			return err
		}
	}
	return out.flush()
}

// copyWriter is a [sparse.Sink] that makes frames. It gathers small ones, since each write to the stream has a cost.
type copyWriter struct {
	stream io.Writer
	frames []byte
	sum    sparse.Sum
	// err is the stream's first failure.
	err error
}

func (w *copyWriter) sendFile(ctx context.Context, opener *storage.Opener, name string, want wanted, buffer []byte) (storage.Summary, error) {
	file, before, err := opener.Open(ctx, name)
	if err != nil {
		return storage.Summary{}, err
	}
	defer file.Close()
	limit := want.Limit
	if limit == 0 {
		limit = math.MaxInt64
	}
	w.sum = 0
	err = sparse.Read(ctx, &w.sum, file, 0, want.Offset, buffer)
	if err == nil {
		err = sparse.Read(ctx, w, file, want.Offset, limit, buffer)
	}
	if err != nil {
		// A read that fails may work next time, as on a network file system.
		return storage.Summary{}, job.Errorf(job.ErrUnavailable, "%s", err.Error())
	}
	return storage.Summary{Sum: w.sum, Changed: storage.WasWritten(file, before)}, nil
}

func (w *copyWriter) Write(data []byte) (int, error) {
	_, _ = w.sum.Write(data)
	return len(data), w.add(frameData, data)
}

func (w *copyWriter) Skip(size int64) error {
	if size == 0 {
		return nil
	}
	_ = w.sum.Skip(size)
	return w.add(frameHole, encodeCount(size))
}

func (w *copyWriter) add(kind byte, data []byte) error {
	if len(w.frames)+headerSize+len(data) > cap(w.frames) {
		_ = w.flush() // returned below
	}
	w.frames = binary.BigEndian.AppendUint32(append(w.frames, kind), uint32(len(data)))
	w.frames = append(w.frames, data...)
	return w.err
}

func (w *copyWriter) flush() error {
	if w.err == nil {
		_, w.err = w.stream.Write(w.frames)
	}
	w.frames = w.frames[:0]
	return w.err
}

// commit answers opCommit.
func commit(ctx context.Context, m Local, req request) error {
	opener := storage.Opener{Dir: m.Dir}
	defer opener.Close()
	file, info, err := opener.Open(ctx, string(req.Name))
	if err != nil {
		return err
	}
	defer file.Close()
	var sum sparse.Sum
	if err := sparse.Read(ctx, &sum, file, 0, math.MaxInt64, make([]byte, maxData)); err != nil {
		return err
	}
	if sum != req.Sum || info.Size() != req.Offset {
		_ = m.Remove(ctx, string(req.Name)) // the damage is the error to report
		return fmt.Errorf("the upload of %s was damaged: try again, and check the disk at the other end if it happens again", req.To)
	}
	return m.Rename(ctx, string(req.Name), string(req.To))
}

// receipts tells the client how much of its upload has been taken.
type receipts struct {
	body        io.Reader
	to          *framer
	taken, told int64
}

func (r *receipts) Read(p []byte) (int, error) {
	const step = 128 << 10
	if r.taken-r.told >= step {
		r.told = r.taken
		_ = r.to.Send(frameTaken, encodeCount(r.told)) // a broken stream also ends the body
	}
	n, err := r.body.Read(p)
	r.taken += int64(n)
	return n, err
}
