// Package parts moves large objects to and from a bucket, whichever service has it.
// The SDKs' transfer managers are not used, because they hold every part in memory, and that memory would be the job's.
package parts

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/base/meter"
)

const (
	// Size is the size of a part of a stream, unless that is expected to need more than maxParts.
	Size = 8 << 20
	// maxParts is the limit of S3, R2 and OCI Object Storage alike.
	maxParts = 10_000
	parallel = 4
	// streamMemory limits the parts of a stream that are held at once, unless one is larger.
	streamMemory = 64 << 20
)

// Object is a place in a bucket that is to be written.
type Object interface {
	// PutWhole writes it with one request.
	PutWhole(ctx context.Context, content Source) error
	// Start begins a multipart upload, which the other methods are about.
	Start(ctx context.Context) error
	Send(ctx context.Context, number int32, content Source) (etag string, err error)
	// Complete is given the parts in order.
	Complete(ctx context.Context, parts []Part) error
	Abort(ctx context.Context) error
}

// Part is a part that the service has received. Numbers count from 1.
type Part struct {
	Number int32
	ETag   string
}

// Put writes an object. A file on disk is sent several parts at a time and takes no memory. So is an [Expected] stream, which
// takes the memory of those parts and is reported to uploads. Any other content takes that of one part.
// All parts but the last have the same size, at least partSize, because Cloudflare R2 insists on it.
func Put(ctx context.Context, object Object, content io.Reader, partSize int64, uploads *meter.Uploads) error {
	if expected, ok := content.(Expected); ok {
		progress := uploads.Begin(expected.Size)
		defer progress.End()
		// Packing adds headers, and may make the content larger.
		partSize = max(partSize, 2*expected.Size/maxParts)
		buffers := int(min(max(streamMemory/partSize, 1), parallel))
		return (&stream{content: content, partSize: partSize, buffers: buffers, progress: progress}).put(ctx, object)
	}
	file := remainder(content)
	if file == nil {
		return (&stream{content: content, partSize: partSize, buffers: 1}).put(ctx, object)
	}
	if file.Size() <= 2*partSize {
		return object.PutWhole(ctx, file)
	}
	return Fill(ctx, object, file.Size(), 2*partSize, func(ctx context.Context, number int32, offset, size int64) (string, error) {
		return object.Send(ctx, number, io.NewSectionReader(file, offset, size))
	})
}

// Expected is a stream whose size is roughly known, so that parts can be chosen that hold it.
type Expected struct {
	io.Reader
	Size int64
}

// Fill writes an object of total bytes. It cuts them into equal parts of at least partSize, and calls send for a few at a time.
func Fill(ctx context.Context, object Object, total, partSize int64, send func(ctx context.Context, number int32, offset, size int64) (etag string, err error)) error {
	partSize = max(partSize, total/maxParts+1)
	return multipart(ctx, object, func(add func(Part)) error {
		group, working := errgroup.WithContext(ctx)
		group.SetLimit(parallel)
		for offset := int64(0); offset < total && working.Err() == nil; offset += partSize {
			group.Go(func() error {
				number := int32(offset/partSize) + 1
				etag, err := send(working, number, offset, min(partSize, total-offset))
				add(Part{number, etag})
				return err
			})
		}
		return cmp.Or(group.Wait(), ctx.Err())
	})
}

// multipart starts an upload, has sendAll fill it, and then completes or aborts it.
func multipart(ctx context.Context, object Object, sendAll func(add func(Part)) error) error {
	if err := object.Start(ctx); err != nil {
		return err
	}
	var mu sync.Mutex
	var sent []Part
	err := sendAll(func(part Part) {
		mu.Lock()
		defer mu.Unlock()
		sent = append(sent, part)
	})
	if err == nil {
		slices.SortFunc(sent, func(a, b Part) int { return cmp.Compare(a.Number, b.Number) })
		err = object.Complete(ctx, sent)
	}
	if err != nil {
		// Abandoned parts are billed, and no listing shows them.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_ = object.Abort(ctx) // the first error is the one to report
	}
	return err
}
