package s3

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/storage"
)

const (
	maxParts      = 10_000
	parallelParts = 4
	// copyParts is how many times larger a part is when the service copies it itself.
	copyParts = 8
)

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// Put implements [storage.Store]. A file on disk is sent several parts at a time
// and takes no memory. Any other content takes that of one part.
func (s *Store) Put(ctx context.Context, name string, content io.Reader) error {
	key, err := s.objectKey(name)
	if err != nil {
		return err
	}
	source := s.split(content)
	first, last, err := source.next()
	if err != nil {
		return err
	}
	if last {
		return s.do(ctx, request{method: http.MethodPut, key: key, body: first}, discard)
	}
	return s.multipart(ctx, key, func(uploadID string) (completion, error) { return s.sendParts(ctx, key, uploadID, first, source) })
}

// Copy makes name a copy of the object at an s3:// URI of the same service. The content does not pass through here.
func (s *Store) Copy(ctx context.Context, name, source string, size int64) error {
	key, err := s.objectKey(name)
	if err != nil {
		return err
	}
	header := http.Header{"X-Amz-Copy-Source": {escapeKey(strings.TrimPrefix(source, "s3://"))}}
	partSize := max(copyParts*s.partSize, size/maxParts+1)
	if size <= partSize {
		return s.do(ctx, request{method: http.MethodPut, key: key, header: header}, decodeInto(&struct{}{}))
	}
	return s.multipart(ctx, key, func(uploadID string) (done completion, err error) {
		for start := int64(0); start < size && err == nil; start += partSize {
			var copied struct{ ETag string }
			number := len(done.Part) + 1
			header.Set("X-Amz-Copy-Source-Range", fmt.Sprintf("bytes=%d-%d", start, min(start+partSize, size)-1))
			err = s.do(ctx, request{method: http.MethodPut, key: key, header: header, query: partQuery(uploadID, number)}, decodeInto(&copied))
			done.Part = append(done.Part, &uploadedPart{number, copied.ETag})
		}
		return done, err
	})
}

func partQuery(uploadID string, number int) url.Values {
	return url.Values{"uploadId": {uploadID}, "partNumber": {strconv.Itoa(number)}}
}

// Create writes a small file that does not exist yet, or returns [fs.ErrExist].
// The content must be unique to the call, so that a lost reply can be told from a rival.
func (s *Store) Create(ctx context.Context, name string, content []byte) error {
	key, err := s.objectKey(name)
	if err != nil {
		return err
	}
	err = s.do(ctx, request{method: http.MethodPut, key: key, body: section(content), header: http.Header{"If-None-Match": {"*"}}}, discard)
	if statusOf(err) != http.StatusPreconditionFailed {
		return err
	}
	existing, err := storage.ReadFile(ctx, s, name)
	if err == nil && !bytes.Equal(existing, content) || errors.Is(err, fs.ErrNotExist) {
		return &fs.PathError{Op: "create", Path: s.URI(name), Err: fs.ErrExist}
	}
	return err
}

// parts cuts content up for a multipart upload.
type parts struct {
	next func() (part *io.SectionReader, last bool, err error)
	// independent means that a part stays valid after the next is taken.
	independent bool
}

func (s *Store) split(content io.Reader) parts {
	if file := remainder(content); file != nil {
		offset := int64(0)
		size := max(2*s.partSize, file.Size()/maxParts+1)
		return parts{independent: true, next: func() (*io.SectionReader, bool, error) {
			part := io.NewSectionReader(file, offset, min(size, file.Size()-offset))
			offset += part.Size()
			return part, offset == file.Size(), nil
		}}
	}
	var buffer []byte
	count := 0
	return parts{next: func() (*io.SectionReader, bool, error) {
		// Parts grow, so that their limited number holds any size.
		size := int(s.partSize << (count / 1000))
		count++
		for buffer = buffer[:0]; len(buffer) < size; {
			if len(buffer) == cap(buffer) {
				buffer = append(make([]byte, 0, min(size, max(8<<10, 32*len(buffer)))), buffer...)
			}
			n, err := content.Read(buffer[len(buffer):cap(buffer)])
			buffer = buffer[:len(buffer)+n]
			if err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure
				return section(buffer), true, nil
			} else if err != nil {
				return nil, false, err
			}
		}
		return section(buffer), false, nil
	}}
}

// remainder returns what is left to read of content, if it can be read again and in any order.
func remainder(content io.Reader) *io.SectionReader {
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
		if offset, err := content.Seek(0, io.SeekCurrent); err == nil && statErr == nil && info.Mode().IsRegular() {
			return io.NewSectionReader(content, offset, max(info.Size()-offset, 0))
		}
	}
	return nil
}

type completion struct {
	XMLName xml.Name `xml:"CompleteMultipartUpload"`
	Part    []*uploadedPart
}

type uploadedPart struct {
	PartNumber int
	ETag       string
}

func (s *Store) multipart(ctx context.Context, key string, send func(uploadID string) (completion, error)) (err error) {
	var upload struct {
		ID string `xml:"UploadId"`
	}
	if err := s.do(ctx, request{method: http.MethodPost, key: key, query: url.Values{"uploads": {""}}}, decodeInto(&upload)); err != nil {
		return err
	}
	query := url.Values{"uploadId": {upload.ID}}
	defer func() {
		if err != nil {
			// Abandoned parts are billed, and no listing shows them.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			_ = s.do(ctx, request{method: http.MethodDelete, key: key, query: query}, discard)
		}
	}()
	done, err := send(upload.ID)
	if err != nil {
		return err
	}
	body, err := xml.Marshal(done)
	if err != nil {
		return err
	}
	return s.do(ctx, request{method: http.MethodPost, key: key, query: query, body: section(body)}, decodeInto(&struct{}{}))
}

func (s *Store) sendParts(ctx context.Context, key, uploadID string, body *io.SectionReader, rest parts) (done completion, err error) {
	group, sending := errgroup.WithContext(ctx)
	group.SetLimit(parallelParts)
	for last := false; err == nil && body.Size() > 0 && sending.Err() == nil; {
		part := &uploadedPart{PartNumber: len(done.Part) + 1}
		done.Part = append(done.Part, part)
		r := request{method: http.MethodPut, key: key, body: body, query: partQuery(uploadID, part.PartNumber)}
		send := func() error {
			return s.do(sending, r, func(response *http.Response) error {
				part.ETag = response.Header.Get("ETag")
				return response.Body.Close()
			})
		}
		if rest.independent {
			group.Go(send)
		} else {
			err = send()
		}
		if last || err != nil {
			break
		}
		body, last, err = rest.next()
	}
	return done, errors.Join(err, group.Wait(), ctx.Err())
}
