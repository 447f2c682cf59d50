package parts

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/stintml/stint/job"
)

// maxResumes is how often in a row a download may break without a byte having arrived.
const maxResumes = 9

// Download reads the object at uri from offset. If the connection breaks, it calls open again for the rest.
// open must then fail with [Replaced] unless the object is still the same.
func Download(ctx context.Context, uri string, offset int64, open func(offset int64) (io.ReadCloser, error)) (io.ReadCloser, error) {
	body, err := open(offset)
	if err != nil {
		return nil, err
	}
	return &download{ctx: ctx, uri: uri, open: open, offset: offset, body: body}, nil
}

// Replaced returns the error of a download whose object has changed.
func Replaced(uri string) error {
	return job.Errorf(job.ErrUnavailable, "%s was replaced while it was being read", uri)
}

// Cut returns the error of a download whose connection broke.
func Cut(uri string, err error) error {
	return job.Errorf(job.ErrUnavailable, "reading %s: %w", uri, err)
}

type download struct {
	ctx    context.Context
	uri    string
	open   func(offset int64) (io.ReadCloser, error)
	offset int64
	body   io.ReadCloser
	// failure keeps a download that could not resume from ever looking complete.
	failure error
}

func (d *download) Read(p []byte) (int, error) {
	for try := 1; d.failure == nil; try++ {
		n, err := d.body.Read(p)
		d.offset += int64(n)
		switch {
		case err == nil || errors.Is(err, io.EOF) || d.ctx.Err() != nil:
			return n, err
		case n > 0:
			return n, nil
		case try == maxResumes:
			return 0, Cut(d.uri, err)
		}
		d.body.Close()
		d.body, d.failure = d.open(d.offset)
		if d.failure != nil {
			d.body = http.NoBody
		}
	}
	return 0, d.failure
}

func (d *download) Close() error { return d.body.Close() }
