package jobdir

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// [LogTimesFile] is a row of marks: an offset in the log, then the Unix time in
// nanoseconds at which the bytes from there on were written, both big-endian.
const (
	markSize = 16
	// markInterval bounds the number of marks, and so how exact they are.
	markInterval = 50 * time.Millisecond
)

// LogWriter appends to a replica's log, unbuffered. It is safe for concurrent use.
type LogWriter struct {
	mu         sync.Mutex
	log, times *os.File
	size       int64
	marked     time.Time
}

// NewLogWriter opens the log in the tree at root of the replica whose folder, as [Replica] names it, is dir.
func NewLogWriter(root, dir string) (*LogWriter, error) {
	folder := filepath.Join(root, filepath.FromSlash(dir))
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return nil, err
	}
	const flags = os.O_WRONLY | os.O_CREATE | os.O_APPEND
	times, err := os.OpenFile(filepath.Join(folder, LogTimesFile), flags, 0o666)
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(filepath.Join(folder, LogFile), flags, 0o666)
	if err != nil {
		return nil, errors.Join(err, times.Close())
	}
	w := &LogWriter{log: log, times: times}
	info, err := log.Stat()
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	w.size = info.Size()
	return w, nil
}

// Write implements [io.Writer].
func (w *LogWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// The mark goes first, so that whoever sees the bytes finds it.
	if now := time.Now(); len(p) > 0 && now.Sub(w.marked) >= markInterval {
		var mark [markSize]byte
		binary.BigEndian.PutUint64(mark[:], uint64(w.size))
		binary.BigEndian.PutUint64(mark[8:], uint64(now.UnixNano()))
		if _, err := w.times.Write(mark[:]); err != nil {
			return 0, err
		}
		w.marked = now
	}
	n, err := w.log.Write(p)
	w.size += int64(n)
	return n, err
}

// Size returns the length of the log.
func (w *LogWriter) Size() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.size
}

// Flush sends what was written to the disk or file server, where other machines can read it.
func (w *LogWriter) Flush() error { return errors.Join(w.times.Sync(), w.log.Sync()) }

// Close closes the files.
func (w *LogWriter) Close() error { return errors.Join(w.times.Close(), w.log.Close()) }
