package jobdir

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"iter"
	"path"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

const (
	chunkSize = 256 << 10
	// A Store that is no Waiter is polled, the more slowly the longer the log is quiet.
	minPoll, maxPoll = 100 * time.Millisecond, time.Second
	// logLag is how long a log may stay shorter than its final record says.
	logLag = 10 * time.Second
)

var errConsumerDone = errors.New("the consumer has stopped")

// ReadLog is [driver.Driver.ReadLog]. Following ends with the replica's final record, or with [Reader.AwaitEnd].
func (r Reader) ReadLog(ctx context.Context, id string, req driver.LogRequest) iter.Seq2[driver.LogChunk, error] {
	return func(yield func(driver.LogChunk, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		c := &logCursor{store: r.Store, dir: Replica(id, req.Attempt, req.Replica), offset: req.Offset, yield: yield}
		var err error
		if req.Follow {
			err = r.follow(ctx, id, req, c)
		} else {
			err = c.drain(ctx)
		}
		if err != nil && !errors.Is(err, errConsumerDone) {
			yield(driver.LogChunk{}, err)
		}
	}
}

func (r Reader) follow(ctx context.Context, id string, req driver.LogRequest, c *logCursor) (err error) {
	var changes <-chan struct{}
	if waiter, ok := r.Store.(storage.Waiter); ok {
		if changes, err = waiter.Changes(ctx, c.dir); err != nil {
			return err
		}
	}
	var ended chan error
	pauses := backoff.Pauses{First: minPoll, Longest: maxPoll}
	over := false
	for {
		before := c.offset
		if err := c.drain(ctx); err != nil {
			return err
		}
		record, err := ReadRecord(ctx, r.Store, id, req.Attempt, req.Replica)
		switch {
		case err != nil:
			return err
		case record != nil && record.State.Final():
			return c.drainTo(ctx, record.LogSize)
		case over:
			return nil
		}
		if ended == nil && r.AwaitEnd != nil {
			ended = make(chan error, 1)
			go func() { ended <- r.AwaitEnd(ctx, id, req.Attempt) }()
		}
		if c.offset != before {
			pauses.Reset()
		}
		var poll <-chan time.Time
		if changes == nil {
			poll = time.After(pauses.Next())
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-ended:
			if err != nil {
				return err
			}
			over = true
		case <-changes:
		case <-poll:
		}
	}
}

// logCursor is a position in a log and in its file of times.
type logCursor struct {
	store storage.Store
	dir   string
	yield func(driver.LogChunk, error) bool
	buf   []byte

	offset int64
	// nextMark is the index of the first mark that has not been applied, and written the time from the one before.
	nextMark int64
	written  time.Time
}

// drainTo allows for a file system on which the log arrives after the record that gives its size.
func (c *logCursor) drainTo(ctx context.Context, size int64) error {
	for deadline := time.Now().Add(logLag); ; {
		if err := c.drain(ctx); err != nil || c.offset >= size {
			return err
		}
		if time.Now().After(deadline) {
			return job.Errorf(job.ErrNotFound, "only %d of the %d bytes of %s were kept", c.offset, size, path.Join(c.dir, LogFile))
		}
		if backoff.Sleep(ctx, minPoll) != nil {
			return ctx.Err()
		}
	}
}

// drain yields what the log holds now.
func (c *logCursor) drain(ctx context.Context) error {
	name := path.Join(c.dir, LogFile)
	entry, err := c.store.Stat(ctx, name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if c.offset < 0 {
		c.offset = max(entry.Size+c.offset, 0)
	}
	if c.offset >= entry.Size {
		return nil
	}
	if c.buf == nil {
		c.written = entry.ModTime
		if err := c.seekMark(ctx); err != nil {
			return err
		}
	}
	// A sweep has thousands of short logs.
	if size := min(entry.Size-c.offset, chunkSize); int64(len(c.buf)) < size {
		c.buf = make([]byte, size)
	}
	log, err := c.store.Open(ctx, name, c.offset)
	if err != nil {
		return err
	}
	defer log.Close()
	for m, err := range c.marks(ctx, c.nextMark) {
		if err != nil {
			return err
		}
		if m.offset >= entry.Size {
			break
		}
		if err := c.yieldUpTo(log, m.offset); err != nil {
			return err
		}
		c.nextMark++
		c.written = m.time
	}
	return c.yieldUpTo(log, entry.Size)
}

func (c *logCursor) yieldUpTo(log io.Reader, end int64) error {
	for c.offset < end {
		n, err := log.Read(c.buf[:min(int64(len(c.buf)), end-c.offset)])
		if n > 0 && !c.yield(driver.LogChunk{Offset: c.offset, Time: c.written, Data: c.buf[:n]}, nil) {
			return errConsumerDone
		}
		c.offset += int64(n)
		if errors.Is(err, io.EOF) && c.offset < end {
			return job.Errorf(job.ErrUnavailable, "%s ended at byte %d of %d", path.Join(c.dir, LogFile), c.offset, end)
		} else if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	return nil
}

type mark struct {
	offset int64
	time   time.Time
}

func (c *logCursor) marks(ctx context.Context, from int64) iter.Seq2[mark, error] {
	return func(yield func(mark, error) bool) {
		f, err := c.store.Open(ctx, path.Join(c.dir, LogTimesFile), from*markSize)
		if err != nil {
			if !errors.Is(err, fs.ErrNotExist) {
				yield(mark{}, err)
			}
			return
		}
		defer f.Close()
		var raw [markSize]byte
		for buffered := bufio.NewReader(f); ; {
			_, err := io.ReadFull(buffered, raw[:])
			if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				return
			}
			m := mark{int64(binary.BigEndian.Uint64(raw[:])), time.Unix(0, int64(binary.BigEndian.Uint64(raw[8:])))}
			if !yield(m, err) || err != nil {
				return
			}
		}
	}
}

// seekMark bisects to near the offset, so that the tail of a long log is cheap.
func (c *logCursor) seekMark(ctx context.Context) error {
	const nearEnough = 16 << 10
	if c.offset < nearEnough {
		return nil
	}
	entry, err := c.store.Stat(ctx, path.Join(c.dir, LogTimesFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for high := entry.Size / markSize; high-c.nextMark > nearEnough; {
		middle := (c.nextMark + high) / 2
		before := false
		for m, err := range c.marks(ctx, middle) {
			if err != nil {
				return err
			}
			before = m.offset <= c.offset
			break
		}
		if before {
			c.nextMark = middle
		} else {
			high = middle
		}
	}
	return nil
}
