package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/sparse"
	"github.com/stintml/stint/job"
)

const (
	// batchDelay is how long a small file waits for others to share its request, and batchSize how many may.
	batchDelay = 2 * time.Millisecond
	batchSize  = 128
)

// Parallel is for [storage.Parallel].
func (c *Client) Parallel() int { return storage.ParallelInPipe }

// OpenCopy implements [storage.Copier]. Small files that are asked for at about the same time share a request.
func (c *Client) OpenCopy(ctx context.Context, name string, offset, size int64) (io.ReadCloser, error) {
	if !c.cannotCopy.Load() {
		content, err := c.openCopy(ctx, name, offset, size)
		if !errors.Is(err, job.ErrUnsupported) {
			return content, err
		}
		// A running job keeps the agent of the release that started it.
		c.cannotCopy.Store(true)
	}
	return c.Open(ctx, name, offset)
}

func (c *Client) openCopy(ctx context.Context, name string, offset, size int64) (io.ReadCloser, error) {
	if size <= storage.SmallFile {
		file := &smallCopy{name: name, offset: offset, done: make(chan struct{})}
		c.batch.add(c, file)
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-file.done:
		}
		if file.err != nil {
			return nil, file.err
		}
		hasGrown := offset+int64(file.Len()) > storage.SmallFile
		if !hasGrown {
			return file, nil
		}
	}
	call, err := c.start(ctx, request{Op: opCopy, Files: []wanted{{Rest: exact(name), Offset: offset}}, Window: copyWindow})
	if err != nil {
		return nil, err
	}
	call.useWindow()
	// The first frame shows whether there is such a file.
	content := &copyReader{call: call}
	if err := content.advance(); err != nil {
		call.Close()
		return nil, err
	}
	return content, nil
}

// copyReader reads one file of an answer to opCopy.
type copyReader struct {
	*call
	// At most one of data, hole and summary is set. It is what comes next.
	data    []byte
	hole    int64
	summary *storage.Summary
}

// advance reads the next frame. The file's own failure is a remoteError.
func (r *copyReader) advance() error {
	kind, data, err := r.next()
	switch {
	case err == io.EOF: //nolint:errorlint // next returns it plain
		return r.client.cut(r.ctx, io.ErrUnexpectedEOF)
	case err != nil:
		return err
	}
	r.data, r.hole, r.summary, err = parseCopyFrame(kind, data)
	return err
}

func parseCopyFrame(kind byte, frame []byte) (data []byte, hole int64, summary *storage.Summary, err error) {
	switch kind {
	case frameData:
		data = frame
	case frameHole:
		hole, err = decodeCount(frame)
	case frameFileEnd:
		var end fileEnd
		if err := json.Unmarshal(frame, &end); err != nil {
			return nil, 0, nil, errBadFrame
		}
		summary = &end.Summary
		if end.Message != "" {
			err = remoteError(end.outcome)
		}
	}
	return data, hole, summary, err
}

// SendTo implements [storage.Checked].
func (r *copyReader) SendTo(sink sparse.Sink) (storage.Summary, error) {
	for r.summary == nil {
		var err error
		if r.hole > 0 {
			err = sink.Skip(r.hole)
		} else if len(r.data) > 0 {
			_, err = sink.Write(r.data)
		}
		if err == nil {
			err = r.advance()
		}
		if err != nil {
			return storage.Summary{}, err
		}
	}
	return *r.summary, nil
}

func (r *copyReader) Read(p []byte) (int, error) {
	for len(r.data) == 0 && r.hole == 0 {
		if r.summary != nil {
			return 0, io.EOF
		}
		if err := r.advance(); err != nil {
			return 0, err
		}
	}
	if r.hole > 0 {
		size := min(int64(len(p)), r.hole)
		clear(p[:size])
		r.hole -= size
		return int(size), nil
	}
	n := copy(p, r.data)
	r.data = r.data[n:]
	return n, nil
}

// smallCopy is a file that is received into memory.
type smallCopy struct {
	name   string
	offset int64
	// done is closed when the rest is set.
	done chan struct{}
	bytes.Buffer
	summary storage.Summary
	err     error
}

// smallLimit is one byte more than a small file has, which shows whether it is still small.
const smallLimit = storage.SmallFile + 1

func (f *smallCopy) Write(data []byte) (int, error) {
	if f.Len()+len(data) > smallLimit {
		return 0, errBadFrame
	}
	return f.Buffer.Write(data)
}

func (f *smallCopy) Skip(size int64) error { return sparse.WriteZeros(f, size) }

// SendTo implements [storage.Checked].
func (f *smallCopy) SendTo(sink sparse.Sink) (storage.Summary, error) {
	_, err := f.WriteTo(sink)
	return f.summary, err
}

func (f *smallCopy) Close() error { return nil }

// batch holds the small files that have not been asked for yet.
type batch struct {
	mu    sync.Mutex
	files []*smallCopy
	timer *time.Timer
}

func (b *batch) add(c *Client, file *smallCopy) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.files = append(b.files, file)
	switch len(b.files) {
	case 1:
		b.timer = time.AfterFunc(batchDelay, func() { c.receiveAll(b.take()) })
	case batchSize:
		b.timer.Stop()
		go c.receiveAll(b.files)
		b.files = nil
	}
}

func (b *batch) take() []*smallCopy {
	b.mu.Lock()
	defer b.mu.Unlock()
	files := b.files
	b.files = nil
	return files
}

// receiveAll asks for files in one request, and hands each over as soon as it has arrived.
func (c *Client) receiveAll(files []*smallCopy) {
	if len(files) == 0 {
		return
	}
	slices.SortFunc(files, func(a, b *smallCopy) int { return strings.Compare(a.name, b.name) })
	req := request{Op: opCopy}
	previous := ""
	for _, file := range files {
		shared := 0
		for shared < min(len(previous), len(file.name)) && previous[shared] == file.name[shared] {
			shared++
		}
		req.Files = append(req.Files, wanted{Shared: shared, Rest: exact(file.name[shared:]), Offset: file.offset, Limit: smallLimit})
		previous = file.name
	}
	// The request is no one caller's to cancel. It is small, and ends with the connection.
	call, failure := c.start(context.Background(), req)
	if failure == nil {
		defer call.Close()
	}
	for _, file := range files {
		file.err = failure
		if failure == nil {
			content := copyReader{call: call}
			file.summary, file.err = content.SendTo(file)
			if content.summary == nil {
				failure = file.err // it is the request's, and not this file's alone
			}
		}
		close(file.done)
	}
}
