// Package meter reports the progress of uploads.
package meter

import (
	"io"
	"sync"
)

// Task is the name under which uploads are reported.
const Task = "uploading"

// Uploads adds up the uploads that are under way, and reports them as one task. A nil Uploads reports nothing.
type Uploads struct {
	report func(task string, done, total int64)

	mu          sync.Mutex
	open        int
	done, total int64
}

// New returns the Uploads that calls report, which may be nil.
func New(report func(task string, done, total int64)) *Uploads {
	if report == nil {
		return nil
	}
	return &Uploads{report: report}
}

// Upload is one of [Uploads]. It is safe for concurrent use, and a nil Upload does nothing.
type Upload struct {
	all *Uploads
	// expected is a guess until the content has ended.
	done, expected int64
	ended          bool
}

// Begin adds an upload of about so many bytes. [Upload.End] must follow.
func (u *Uploads) Begin(expected int64) *Upload {
	if u == nil {
		return nil
	}
	upload := &Upload{all: u}
	upload.change(func() {
		u.open++
		upload.expected = expected
	})
	return upload
}

// Expect corrects the size.
func (u *Upload) Expect(size int64) { u.change(func() { u.expected = size }) }

// Add counts bytes that were sent. A negative number takes back those that must be sent again.
func (u *Upload) Add(size int64) { u.change(func() { u.done += size }) }

// Reach says how many bytes have arrived in all.
func (u *Upload) Reach(offset int64) { u.change(func() { u.done = offset }) }

// End says that the upload has succeeded or failed.
func (u *Upload) End() {
	u.change(func() {
		u.all.open--
		u.expected = u.done
		u.ended = true
	})
}

func (u *Upload) change(apply func()) {
	if u == nil {
		return
	}
	all := u.all
	all.mu.Lock()
	defer all.mu.Unlock()
	if u.ended {
		return
	}
	all.done -= u.done
	all.total -= max(u.expected, u.done)
	apply()
	all.done += u.done
	all.total += max(u.expected, u.done)
	if all.open > 0 {
		// The task is not over until the other end has answered.
		all.report(Task, all.done, max(all.total, all.done+1))
		return
	}
	all.report(Task, all.done, all.done)
	all.done = 0
	all.total = 0
}

// Writer returns a writer to w that counts what it has written as sent.
func (u *Upload) Writer(w io.Writer) io.Writer { return writer{w, u} }

type writer struct {
	to     io.Writer
	upload *Upload
}

func (w writer) Write(p []byte) (int, error) {
	n, err := w.to.Write(p)
	w.upload.Add(int64(n))
	return n, err
}
