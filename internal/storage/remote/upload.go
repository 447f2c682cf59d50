package remote

import (
	"context"
	"io"
	"io/fs"

	"github.com/stintml/stint/internal/base/meter"
	"github.com/stintml/stint/internal/storage/parts"
	"github.com/stintml/stint/internal/storage/sparse"
)

// watched is content whose sender wants to know how much of it has arrived.
type watched struct {
	io.Reader
	onTaken func(size int64)
}

// Watched returns content for a Client to send. onTaken is told from time to time how much of it the other end has taken.
func Watched(content io.Reader, onTaken func(size int64)) io.Reader { return watched{content, onTaken} }

func reportTaken(body io.Reader, frame []byte) error {
	size, err := decodeCount(frame)
	if content, ok := body.(watched); ok && err == nil {
		content.onTaken(size)
	}
	return err
}

// ReportTo has the Client report the progress of the streams that it is given to Put. It must come before the first call.
func (c *Client) ReportTo(uploads *meter.Uploads) { c.uploads = uploads }

// PutMode implements [Machine].
func (c *Client) PutMode(ctx context.Context, name string, content io.Reader, mode fs.FileMode) error {
	if stream, ok := content.(parts.Expected); ok && c.uploads != nil {
		upload := c.uploads.Begin(stream.Size)
		defer upload.End()
		content = Watched(&sized{content: content, upload: upload}, upload.Reach)
	}
	return c.change(ctx, request{Op: opPut, Name: exact(name), Mode: mode}, content)
}

// sized corrects an upload's size when its content ends.
type sized struct {
	content io.Reader
	upload  *meter.Upload
	size    int64
}

func (s *sized) Read(p []byte) (int, error) {
	n, err := s.content.Read(p)
	s.size += int64(n)
	if err != nil {
		s.upload.Expect(s.size)
	}
	return n, err
}

// Commit is Rename for a file that was uploaded in pieces. If the file does not have this size and sum, it is removed instead.
func (c *Client) Commit(ctx context.Context, from, to string, size int64, sum sparse.Sum) error {
	return c.change(ctx, request{Op: opCommit, Name: exact(from), To: exact(to), Offset: size, Sum: sum}, nil)
}
