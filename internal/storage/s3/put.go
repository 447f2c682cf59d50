package s3

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/awsapi"
)

const (
	maxParts      = 10_000
	parallelParts = 4
	// copyParts is how many times larger a part is when the service copies it itself.
	copyParts = 8
)

// Put implements [storage.Store]. A file on disk is sent several parts at a time and takes
// no memory. Any other content takes that of one part. The SDK's transfer manager is not
// used, because it holds every part in memory, and that memory would be the job's.
func (s *Store) Put(ctx context.Context, name string, content io.Reader) error {
	key, err := s.objectKey(name)
	if err != nil {
		return err
	}
	file := remainder(content)
	if file == nil {
		return s.putStream(ctx, key, content)
	}
	partSize := max(2*s.partSize, file.Size()/maxParts+1)
	if file.Size() <= partSize {
		return s.putWhole(ctx, key, file, nil)
	}
	return s.multipart(ctx, key, func(u *upload) error {
		return eachPart(ctx, file.Size(), partSize, func(ctx context.Context, number int32, offset, size int64) error {
			return u.send(ctx, number, io.NewSectionReader(file, offset, size))
		})
	})
}

func (s *Store) putStream(ctx context.Context, key string, content io.Reader) error {
	var part bytes.Buffer
	if err := readPart(&part, content, s.partSize); err != nil {
		return err
	}
	if int64(part.Len()) < s.partSize {
		return s.putWhole(ctx, key, bytes.NewReader(part.Bytes()), nil)
	}
	return s.multipart(ctx, key, func(u *upload) error {
		for number := int32(1); part.Len() > 0; number++ {
			if err := u.send(ctx, number, bytes.NewReader(part.Bytes())); err != nil {
				return err
			}
			// Parts grow, so that their limited number holds any size.
			if err := readPart(&part, content, s.partSize<<(number/1000)); err != nil {
				return err
			}
		}
		return nil
	})
}

// readPart fills part with up to size bytes. Most files are small, so it makes room for all of size only for one that is not.
func readPart(part *bytes.Buffer, content io.Reader, size int64) error {
	small := min(size, 256<<10)
	part.Reset()
	if n, err := part.ReadFrom(io.LimitReader(content, small)); err != nil || n < small {
		return err
	}
	part.Grow(int(size-small) + bytes.MinRead)
	_, err := part.ReadFrom(io.LimitReader(content, size-small))
	return err
}

// Create writes a small file that does not exist yet, or returns [fs.ErrExist].
// The data must be unique to the call: see [storage.CheckCreated].
func (s *Store) Create(ctx context.Context, name string, data []byte) error {
	key, err := s.objectKey(name)
	if err != nil {
		return err
	}
	err = s.putWhole(ctx, key, bytes.NewReader(data), new("*"))
	if awsapi.Status(err) == http.StatusPreconditionFailed {
		return storage.CheckCreated(ctx, s, name, data)
	}
	return err
}

func (s *Store) putWhole(ctx context.Context, key string, content source, ifNoneMatch *string) error {
	_, err := request(ctx, s, key, func(c *s3.Client) (*s3.PutObjectOutput, error) {
		return c.PutObject(ctx, &s3.PutObjectInput{Bucket: &s.bucket, Key: &key, Body: newBody(content), IfNoneMatch: ifNoneMatch})
	})
	return err
}

// Copy makes name a copy of the object at an s3:// URI of the same service. The content does not pass through here.
func (s *Store) Copy(ctx context.Context, name, uri string, size int64) error {
	key, err := s.objectKey(name)
	if err != nil {
		return err
	}
	from := strings.ReplaceAll(escape(strings.TrimPrefix(uri, "s3://")), "%2F", "/")
	partSize := max(copyParts*s.partSize, size/maxParts+1)
	if size <= partSize {
		_, err := request(ctx, s, key, func(c *s3.Client) (*s3.CopyObjectOutput, error) {
			return c.CopyObject(ctx, &s3.CopyObjectInput{Bucket: &s.bucket, Key: &key, CopySource: &from})
		})
		return err
	}
	return s.multipart(ctx, key, func(u *upload) error {
		return eachPart(ctx, size, partSize, func(ctx context.Context, number int32, offset, size int64) error {
			return u.copy(ctx, number, from, fmt.Sprintf("bytes=%d-%d", offset, offset+size-1))
		})
	})
}

// eachPart cuts total bytes into parts, and calls do for a few at a time.
func eachPart(ctx context.Context, total, partSize int64, do func(ctx context.Context, number int32, offset, size int64) error) error {
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(parallelParts)
	for offset := int64(0); offset < total && working.Err() == nil; offset += partSize {
		group.Go(func() error { return do(working, int32(offset/partSize)+1, offset, min(partSize, total-offset)) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// upload is a multipart upload that is under way.
type upload struct {
	store *Store
	key   string
	id    *string

	mu    sync.Mutex
	parts []types.CompletedPart
}

// multipart starts an upload, has addParts fill it, and then completes or aborts it.
func (s *Store) multipart(ctx context.Context, key string, addParts func(*upload) error) error {
	started, err := request(ctx, s, key, func(c *s3.Client) (*s3.CreateMultipartUploadOutput, error) {
		return c.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: &s.bucket, Key: &key})
	})
	if err != nil {
		return err
	}
	u := &upload{store: s, key: key, id: started.UploadId}
	err = addParts(u)
	if err == nil {
		slices.SortFunc(u.parts, func(a, b types.CompletedPart) int { return cmp.Compare(*a.PartNumber, *b.PartNumber) })
		input := &s3.CompleteMultipartUploadInput{Bucket: &s.bucket, Key: &key, UploadId: u.id, MultipartUpload: &types.CompletedMultipartUpload{Parts: u.parts}}
		_, err = request(ctx, s, key, func(c *s3.Client) (*s3.CompleteMultipartUploadOutput, error) {
			return c.CompleteMultipartUpload(ctx, input)
		})
	}
	if err != nil {
		// Abandoned parts are billed, and no listing shows them.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_, _ = request(ctx, s, key, func(c *s3.Client) (*s3.AbortMultipartUploadOutput, error) {
			return c.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &s.bucket, Key: &key, UploadId: u.id})
		})
	}
	return err
}

func (u *upload) send(ctx context.Context, number int32, content source) error {
	sent, err := request(ctx, u.store, u.key, func(c *s3.Client) (*s3.UploadPartOutput, error) {
		return c.UploadPart(ctx, &s3.UploadPartInput{Bucket: &u.store.bucket, Key: &u.key, UploadId: u.id, PartNumber: &number, Body: newBody(content)})
	})
	if err == nil {
		u.add(number, sent.ETag)
	}
	return err
}

func (u *upload) copy(ctx context.Context, number int32, from, byteRange string) error {
	input := &s3.UploadPartCopyInput{Bucket: &u.store.bucket, Key: &u.key, UploadId: u.id, PartNumber: &number, CopySource: &from, CopySourceRange: &byteRange}
	copied, err := request(ctx, u.store, u.key, func(c *s3.Client) (*s3.UploadPartCopyOutput, error) { return c.UploadPartCopy(ctx, input) })
	if err == nil {
		u.add(number, cmp.Or(copied.CopyPartResult, &types.CopyPartResult{}).ETag)
	}
	return err
}

func (u *upload) add(number int32, etag *string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.parts = append(u.parts, types.CompletedPart{PartNumber: &number, ETag: etag})
}

// source is content that can be read again, and in any order.
type source interface {
	io.ReaderAt
	Size() int64
}

// remainder returns what is left to read of content, or nil if that cannot be a source.
func remainder(content io.Reader) source {
	switch content := content.(type) {
	case *io.LimitedReader:
		if inner := remainder(content.R); inner != nil {
			return io.NewSectionReader(inner, 0, min(inner.Size(), max(content.N, 0)))
		}
	case *io.SectionReader:
		offset, _ := content.Seek(0, io.SeekCurrent)
		return io.NewSectionReader(content, offset, max(content.Size()-offset, 0))
	case *os.File:
		info, statErr := content.Stat()
		offset, seekErr := content.Seek(0, io.SeekCurrent)
		if statErr == nil && seekErr == nil && info.Mode().IsRegular() {
			return io.NewSectionReader(content, offset, max(info.Size()-offset, 0))
		}
	}
	return nil
}

// newBody returns a request's body, which fails with awsapi.ErrShorter if content ends before its size.
func newBody(content source) io.ReadSeeker {
	return io.NewSectionReader(fullSource{content}, 0, content.Size())
}

type fullSource struct{ source }

func (f fullSource) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.source.ReadAt(p, offset)
	if n < len(p) && errors.Is(err, io.EOF) {
		err = awsapi.ErrShorter
	}
	return n, err
}
