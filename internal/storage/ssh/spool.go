package ssh

import (
	"errors"
	"io"
	"math"
	"os"
	"sync"

	"github.com/stintml/stint/internal/storage/sparse"
)

// spool copies content to a file with no name, which can be read from any offset while it grows.
type spool struct {
	file *os.File

	mu      sync.Mutex
	changed *sync.Cond
	size    int64
	sum     sparse.Sum
	// err is why the content ended, which is [io.EOF] if it is whole.
	err error
}

// startSpool calls onEnd with the content's size once all of it has been read.
func startSpool(dir string, content io.Reader, onEnd func(size int64)) (*spool, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, "upload-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	s := &spool{file: file}
	s.changed = sync.NewCond(&s.mu)
	go func() {
		size, err := io.CopyBuffer(s, content, make([]byte, 256<<10))
		if err == nil {
			onEnd(size)
			err = io.EOF
		} else if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.err = err
		s.changed.Broadcast()
	}()
	return s, nil
}

func (s *spool) Write(data []byte) (int, error) {
	n, err := s.file.Write(data)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size += int64(n)
	_, _ = s.sum.Write(data[:n])
	s.changed.Broadcast()
	return n, err
}

// summary describes what has been spooled so far.
func (s *spool) summary() (size int64, sum sparse.Sum) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.size, s.sum
}

// await waits until there is content at offset, and returns how much. It gives the content's own error if there will be none.
func (s *spool) await(offset int64) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.size <= offset && s.err == nil {
		s.changed.Wait()
	}
	failed := s.err != nil && !errors.Is(s.err, io.EOF)
	if failed || s.size <= offset {
		return 0, s.err
	}
	return s.size - offset, nil
}

// close returns once the content is no longer being read.
func (s *spool) close() {
	s.file.Close() // the next write fails
	_, _ = s.await(math.MaxInt64)
}

// from returns a reader that starts at offset.
func (s *spool) from(offset int64) io.Reader { return &spoolReader{s, offset} }

type spoolReader struct {
	spool  *spool
	offset int64
}

func (r *spoolReader) Read(p []byte) (int, error) {
	available, err := r.spool.await(r.offset)
	if err != nil {
		return 0, err
	}
	n, err := r.spool.file.ReadAt(p[:min(int64(len(p)), available)], r.offset)
	r.offset += int64(n)
	return n, err
}
