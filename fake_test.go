package stint_test

import (
	"context"
	"io"
	"iter"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// fakeDriver holds one ended job, "one", and misbehaves as a test tells it to.
type fakeDriver struct {
	driver.Base
	features []driver.Feature
	log      string
	// cuts are the offsets at which a stream breaks, each once.
	cuts []int64
	// oldest is the first byte of the log that the backend still has.
	oldest int64
	files  map[string]string
	links  map[string]string

	mu       sync.Mutex
	request  *driver.Request
	opened   []int64
	bytesOut int
	pulled   bool
}

func (d *fakeDriver) Capabilities() driver.Capabilities {
	return driver.Capabilities{Features: d.features}
}

func (d *fakeDriver) Render(_ context.Context, req *driver.Request) (driver.Submission, error) {
	d.request = req
	return d, nil
}

func (d *fakeDriver) Preview() driver.Preview                         { return driver.Preview{} }
func (d *fakeDriver) Submit(ctx context.Context) (*job.Status, error) { return d.Get(ctx, "one") }
func (d *fakeDriver) Cancel(context.Context, string, string) error    { return nil }
func (d *fakeDriver) Delete(context.Context, string) error            { return nil }

func (d *fakeDriver) List(context.Context, job.Filter) ([]job.Status, error) { return nil, nil }

func (d *fakeDriver) Get(_ context.Context, id string) (*job.Status, error) {
	if id != "one" {
		return nil, job.ErrNotFound
	}
	return &job.Status{ID: id, State: job.Succeeded, Attempt: 1, Replicas: []job.Replica{{Name: "main-0"}}}, nil
}

// cutAt reports whether a stream that is about to send [from, to) breaks, and where.
func (d *fakeDriver) cutAt(from, to int64) (int64, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.cuts) == 0 || d.cuts[0] >= to {
		return to, false
	}
	cut := max(d.cuts[0], from)
	d.cuts = d.cuts[1:]
	return cut, true
}

func (d *fakeDriver) ReadLog(_ context.Context, _ string, req driver.LogRequest) iter.Seq2[driver.LogChunk, error] {
	return func(yield func(driver.LogChunk, error) bool) {
		size := int64(len(d.log))
		offset := req.Offset
		if offset < 0 {
			offset += size
		}
		// As a service that resumes by time does, it starts earlier than asked.
		for offset = max(offset-37, d.oldest); offset < size; offset += 1000 {
			end, cut := d.cutAt(offset, min(offset+1000, size))
			d.bytesOut += int(end - offset)
			if !yield(driver.LogChunk{Offset: offset, Data: []byte(d.log[offset:end])}, nil) {
				return
			}
			if cut {
				yield(driver.LogChunk{}, job.Errorf(job.ErrUnavailable, "connection reset"))
				return
			}
		}
	}
}

func (d *fakeDriver) ListFiles(_ context.Context, _ string, set driver.FileSet) (files []job.File, _ error) {
	if set != (driver.FileSet{}) {
		return nil, job.ErrUnsupported
	}
	for name, content := range d.files {
		files = append(files, job.File{Path: name, Size: int64(len(content)), ModTime: time.Unix(1e9, 0)})
	}
	for name, target := range d.links {
		files = append(files, job.File{Path: name, Link: target})
	}
	return files, nil
}

func (d *fakeDriver) OpenFile(_ context.Context, _ string, file job.File, offset int64) (io.ReadCloser, error) {
	end, cut := d.cutAt(offset, file.Size)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.opened = append(d.opened, offset)
	if cut && end == offset {
		return nil, job.Errorf(job.ErrForbidden, "the token has expired")
	}
	return io.NopCloser(strings.NewReader(d.files[file.Path][offset:end])), nil
}

func (d *fakeDriver) MarkPulled(_ context.Context, _ string, parts []job.Part) error {
	if len(parts) == 0 {
		d.pulled = true
	}
	return nil
}

func (d *fakeDriver) PulledParts(context.Context, string) ([]job.Part, error) {
	return nil, job.ErrUnsupported
}

// open returns a Client on the driver, and what the Client has said.
func open(t testing.TB, d driver.Driver, home string) (*stint.Client, *[]string) {
	var mu sync.Mutex
	var notices []string
	client, err := stint.New(stint.Options{
		Home: home,
		Backends: []driver.Backend{{
			Name: "local", Implicit: true,
			Settings: func() any { return &struct{}{} },
			Open:     func(driver.Target) (driver.Driver, error) { return d, nil },
		}},
		Notify: func(message string) {
			mu.Lock()
			defer mu.Unlock()
			notices = append(notices, message)
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	return client, &notices
}

func (d *fakeDriver) job(t testing.TB) (*stint.Job, *[]string) {
	client, notices := open(t, d, t.TempDir())
	j, err := client.Find(t.Context(), "one")
	if err != nil {
		t.Fatal(err)
	}
	return j, notices
}
