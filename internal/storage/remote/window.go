package remote

import (
	"io"
	"sync"
)

// A large copy has a window of its own. yamux renews its window too seldom to keep a long link full unless that
// is large, and while a reader stalls it keeps allocating new buffers, which may add up to ten times the window.
const (
	// copyWindow is twice the window of ssh.
	copyWindow = 4 << 20
	// renewEvery is how much the client reads before it tells the server.
	renewEvery = 512 << 10
	chunkSize  = 64 << 10
)

// windowWriter is the server's end. It waits while the client has a window's worth to read.
type windowWriter struct {
	stream   io.Writer
	renewals io.Reader
	left     int64
}

func (w *windowWriter) Write(data []byte) (int, error) {
	for w.left <= 0 {
		var renewal [8]byte
		if _, err := io.ReadFull(w.renewals, renewal[:]); err != nil {
			return 0, err
		}
		size, err := decodeCount(renewal[:])
		if err != nil {
			return 0, err
		}
		w.left += size
	}
	w.left -= int64(len(data))
	return w.stream.Write(data)
}

type chunk struct {
	buffer [chunkSize]byte
	unread []byte
	err    error
}

var chunkPool = sync.Pool{New: func() any { return new(chunk) }}

// windowReader is the client's end. It takes what arrives at once, into buffers that are used again.
type windowReader struct {
	io.Writer
	call    *call
	chunks  chan *chunk
	current *chunk
	// unrenewed is how much has been read that the server does not know of.
	unrenewed int64
}

// useWindow must come before the first frame of the answer is read.
func (c *call) useWindow() {
	stream := c.stream
	r := &windowReader{Writer: stream, call: c, chunks: make(chan *chunk, 2*copyWindow/chunkSize), current: new(chunk)}
	c.stream = r
	go func() {
		for err := error(nil); err == nil; {
			next := chunkPool.Get().(*chunk)
			var n int
			n, err = stream.Read(next.buffer[:])
			next.unread = next.buffer[:n]
			next.err = err
			select {
			case r.chunks <- next:
			case <-c.ctx.Done():
				return
			}
		}
	}()
}

func (r *windowReader) Read(p []byte) (int, error) {
	for len(r.current.unread) == 0 {
		if r.current.err != nil {
			return 0, r.current.err
		}
		select {
		case next := <-r.chunks:
			chunkPool.Put(r.current)
			r.current = next
		case <-r.call.ctx.Done():
			return 0, r.call.ctx.Err()
		}
	}
	n := copy(p, r.current.unread)
	r.current.unread = r.current.unread[n:]
	r.unrenewed += int64(n)
	if r.unrenewed >= renewEvery {
		_ = r.call.Send(frameData, encodeCount(r.unrenewed)) // a broken stream shows in a later read
		r.unrenewed = 0
	}
	return n, nil
}
