package sparse

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
)

// Writer is a [Sink] that adds to the end of a file. It leaves a hole for each block of zeros,
// so a sparse file that has been through a bucket is sparse again.
type Writer struct {
	file *os.File
	// offset is past size while the content ends in a hole.
	offset, size int64
	keepsHoles   func() bool
}

// NewWriter returns a Writer for a file that holds size bytes. [Writer.Flush] must follow the last write.
func NewWriter(file *os.File, size int64) *Writer {
	return &Writer{file: file, offset: size, size: size, keepsHoles: sync.OnceValue(func() bool { return keepsHoles(file) })}
}

// Offset returns how long the file is once it is flushed.
func (w *Writer) Offset() int64 { return w.offset }

// Write implements [io.Writer].
func (w *Writer) Write(data []byte) (written int, err error) {
	for written < len(data) {
		run, isHole := w.nextRun(data[written:])
		if isHole {
			err = w.Skip(int64(len(run)))
		} else {
			err = w.write(run)
		}
		if err != nil {
			return written, err
		}
		written += len(run)
	}
	return written, nil
}

// nextRun returns the blocks at the start of data that are all zeros, or of which none is.
func (w *Writer) nextRun(data []byte) (run []byte, isHole bool) {
	end := min(len(data), int(blockSize-w.offset%blockSize))
	isHole = IsZero(data[:end])
	for end < len(data) {
		next := min(len(data), end+blockSize)
		if IsZero(data[end:next]) != isHole {
			break
		}
		end = next
	}
	return data[:end], isHole
}

func (w *Writer) write(data []byte) error {
	written, err := w.file.WriteAt(data, w.offset)
	w.wrote(int64(written))
	return err
}

func (w *Writer) wrote(size int64) {
	if size > 0 {
		w.offset += size
		w.size = w.offset
	}
}

// Skip implements [Sink].
func (w *Writer) Skip(size int64) error {
	if size == 0 || w.keepsHoles() {
		w.offset += size
		return nil
	}
	filler := make([]byte, min(size, 1<<20))
	for ; size > 0; size -= int64(len(filler)) {
		if err := w.write(filler[:min(size, int64(len(filler)))]); err != nil {
			return err
		}
	}
	return nil
}

// Flush gives a file that ends in a hole its size.
func (w *Writer) Flush() error {
	if w.size == w.offset {
		return nil
	}
	w.size = w.offset
	return w.file.Truncate(w.size)
}

// CopyFrom adds what another file on this machine holds from the Writer's offset up to limit, or to its end.
// On Linux the kernel does the copying. onStep is called after each piece.
func (w *Writer) CopyFrom(ctx context.Context, from *os.File, limit int64, onStep func()) error {
	const step = 16 << 20
	for w.offset < limit {
		start, end := NextData(from, w.offset)
		if err := errors.Join(ctx.Err(), w.Skip(min(start, limit)-w.offset)); err != nil {
			return err
		}
		_, fromErr := from.Seek(w.offset, io.SeekStart)
		_, toErr := w.file.Seek(w.offset, io.SeekStart)
		if err := errors.Join(fromErr, toErr); err != nil {
			return err
		}
		copied, err := io.CopyN(w.file, from, min(step, end-w.offset, limit-w.offset))
		w.wrote(copied)
		onStep()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}
