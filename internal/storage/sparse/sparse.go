// Package sparse reads, writes and copies files without filling in their holes.
package sparse

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// blockSize is the smallest hole that most file systems can keep.
const blockSize = 4 << 10

var zeros [blockSize]byte

// Sink takes a file's content in order.
type Sink interface {
	io.Writer
	// Skip stands for a write of so many zeros.
	Skip(size int64) error
}

// IsZero reports whether data holds only zeros.
func IsZero(data []byte) bool {
	for len(data) > 0 {
		size := min(len(data), blockSize)
		if !bytes.Equal(data[:size], zeros[:size]) {
			return false
		}
		data = data[size:]
	}
	return true
}

// WriteZeros is Skip for a writer that knows nothing of holes.
func WriteZeros(w io.Writer, size int64) error {
	for ; size > 0; size -= blockSize {
		if _, err := w.Write(zeros[:min(size, blockSize)]); err != nil {
			return err
		}
	}
	return nil
}

// NextData returns the first stretch of a file, at or after offset, that is not a hole. If the file system
// does not say, that is all of the rest. It moves the file's position.
func NextData(file *os.File, offset int64) (start, end int64) {
	start, err := file.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		// Only a hole is left. The file may have grown between the two questions, so its size is confirmed.
		size, sizeErr := file.Seek(0, io.SeekEnd)
		if _, err := file.Seek(offset, unix.SEEK_DATA); sizeErr == nil && errors.Is(err, unix.ENXIO) {
			return max(offset, size), math.MaxInt64
		}
	}
	if err != nil || start < offset {
		return offset, math.MaxInt64
	}
	end, err = file.Seek(start, unix.SEEK_HOLE)
	if err != nil || end <= start {
		return start, math.MaxInt64
	}
	return start, end
}

// Read gives sink the part of a file from offset up to limit, or to its end. Holes are not read.
// Zeros that fill the buffer count as a hole too, since some network file systems do not report theirs.
func Read(ctx context.Context, sink Sink, file *os.File, offset, limit int64, buffer []byte) error {
	// The first piece is read without asking for holes, which saves a small file the questions.
	end := offset + int64(len(buffer))
	for offset < limit {
		if err := ctx.Err(); err != nil {
			return err
		}
		if offset >= end {
			var start int64
			start, end = NextData(file, offset)
			start = min(start, limit)
			if err := sink.Skip(start - offset); err != nil {
				return err
			}
			offset = start
		}
		size, readErr := file.ReadAt(buffer[:min(int64(len(buffer)), end-offset, limit-offset)], offset)
		var err error
		if IsZero(buffer[:size]) {
			err = sink.Skip(int64(size))
		} else {
			_, err = sink.Write(buffer[:size])
		}
		if err != nil || errors.Is(readErr, io.EOF) {
			return err
		}
		if readErr != nil {
			return readErr
		}
		offset += int64(size)
	}
	return nil
}
