package parts

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/base/meter"
)

// stream is content that can be read only once.
type stream struct {
	content  io.Reader
	partSize int64
	// buffers is how many parts are in memory at once. With several, the next is read while others are sent.
	buffers  int
	progress *meter.Upload
	size     int64
}

func (s *stream) put(ctx context.Context, object Object) error {
	part := new(bytes.Buffer)
	if err := s.read(part); err != nil {
		return err
	}
	if int64(part.Len()) < s.partSize {
		return object.PutWhole(ctx, s.source(part))
	}
	return multipart(ctx, object, func(add func(Part)) error { return s.sendParts(ctx, object, part, add) })
}

// sendParts sends the first part, which has been read, and then the rest.
func (s *stream) sendParts(ctx context.Context, object Object, part *bytes.Buffer, add func(Part)) error {
	free := make(chan *bytes.Buffer, s.buffers)
	for range s.buffers - 1 {
		free <- new(bytes.Buffer)
	}
	group, working := errgroup.WithContext(ctx)
	var err error
	for number := int32(1); err == nil && part.Len() > 0 && working.Err() == nil; number++ {
		if number > maxParts {
			err = fmt.Errorf("the upload is over %d MiB, which is all that %d parts hold", s.partSize*maxParts>>20, maxParts)
			break
		}
		full := part
		group.Go(func() error {
			defer func() { free <- full }()
			etag, err := object.Send(working, number, s.source(full))
			add(Part{number, etag})
			return err
		})
		part = <-free
		err = s.read(part)
	}
	return cmp.Or(group.Wait(), err, ctx.Err())
}

// read fills part with the next one. Most files are small, so it makes room for a whole part only for one that is not.
func (s *stream) read(part *bytes.Buffer) error {
	small := min(s.partSize, 256<<10)
	part.Reset()
	n, err := part.ReadFrom(io.LimitReader(s.content, small))
	if err == nil && n == small {
		part.Grow(int(s.partSize-small) + bytes.MinRead)
		_, err = part.ReadFrom(io.LimitReader(s.content, s.partSize-small))
	}
	s.size += int64(part.Len())
	if int64(part.Len()) < s.partSize {
		s.progress.Expect(s.size)
	}
	return err
}

func (s *stream) source(part *bytes.Buffer) Source {
	return &counted{Source: bytes.NewReader(part.Bytes()), progress: s.progress}
}

// counted reports how far a request has read. One that starts again takes its count back.
type counted struct {
	Source
	progress *meter.Upload
	reached  atomic.Int64
}

func (c *counted) ReadAt(p []byte, offset int64) (int, error) {
	n, err := c.Source.ReadAt(p, offset)
	end := offset + int64(n)
	c.progress.Add(end - c.reached.Swap(end))
	return n, err
}
