package remote

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/stintml/stint/internal/base/meter"
	"github.com/stintml/stint/job"
)

// Client is the [Machine] at the other end of a pipe. It is safe for concurrent use.
// Once the pipe is cut every call gives [job.ErrUnavailable], and a new Client is needed.
type Client struct {
	session *yamux.Session
	pipe    *greetedPipe
	uploads *meter.Uploads
	batch   batch
	// cannotCopy is set once the other end has refused opCopy.
	cannotCopy atomic.Bool
}

// NewClient speaks to [Serve] through pipe, which it owns. It does not wait for the other end.
func NewClient(pipe io.ReadWriteCloser) *Client {
	greeted := &greetedPipe{ReadWriteCloser: pipe}
	greeted.input, greeted.feed = io.Pipe()
	go greeted.pump()
	session, _ := yamux.Client(greeted, muxConfig()) // only an invalid configuration fails
	return &Client{session: session, pipe: greeted}
}

// Close closes the pipe.
func (c *Client) Close() error { return c.session.Close() }

// Closed reports whether the pipe was closed or cut.
func (c *Client) Closed() bool { return c.session.IsClosed() }

// greetedPipe reads from after the server's greeting, and remembers why reading ended.
type greetedPipe struct {
	io.ReadWriteCloser
	input *io.PipeReader
	feed  *io.PipeWriter

	mu    sync.Mutex
	cause error
}

func (p *greetedPipe) pump() {
	buffered := bufio.NewReaderSize(p.ReadWriteCloser, 64<<10)
	theirs, err := ReadMarked(buffered, greeting)
	if err == nil && theirs != version {
		err = job.Errorf(job.ErrUnsupported, "the stint-agent at the other end speaks version %s and this stint speaks %s: upgrade stint", theirs, version)
	}
	if err == nil {
		_, err = buffered.WriteTo(p.feed)
	}
	p.mu.Lock()
	p.cause = err
	p.mu.Unlock()
	p.feed.CloseWithError(err)
}

func (p *greetedPipe) Read(b []byte) (int, error) { return p.input.Read(b) }

func (p *greetedPipe) Close() error { return errors.Join(p.input.Close(), p.ReadWriteCloser.Close()) }

// ReadMarked skips lines, such as a login script prints, up to one that begins with marker, and returns the rest of that.
func ReadMarked(r *bufio.Reader, marker string) (string, error) {
	const limit = 1 << 20
	for skipped := 0; skipped < limit; {
		line, err := r.ReadSlice('\n')
		if rest, ok := strings.CutPrefix(string(line), marker); ok && err == nil {
			return strings.TrimSuffix(rest, "\n"), nil
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return "", err
		}
		skipped += len(line)
	}
	return "", errors.New("the other end printed over 1 MiB before stint's agent started")
}

// cut returns the error for a stream that failed, with the reason that the pipe gave.
func (c *Client) cut(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	c.pipe.mu.Lock()
	cause := c.pipe.cause
	c.pipe.mu.Unlock()
	if errors.Is(cause, job.ErrUnsupported) {
		return cause
	}
	if cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		err = cause
	}
	// Not wrapped: an EOF or a missing program here must not be mistaken for the request's own.
	return job.Errorf(job.ErrUnavailable, "the connection was cut: %s", err.Error())
}

// call is one request on its way.
type call struct {
	*framer
	client   *Client
	ctx      context.Context
	cancel   context.CancelCauseFunc
	exitCode int
}

func (c *Client) start(ctx context.Context, req request) (*call, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	stream, err := c.session.OpenStream()
	if err != nil {
		return nil, c.cut(ctx, err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() {
		_ = stream.SetDeadline(time.Now())
		stream.Close()
	})
	call := &call{framer: newFramer(stream), client: c, ctx: ctx, cancel: cancel}
	if err := call.SendJSON(frameRequest, req); err != nil {
		defer call.Close()
		return nil, c.cut(ctx, err)
	}
	return call, nil
}

// next returns the server's next frame. After the last it returns [io.EOF], or the request's error.
func (c *call) next() (byte, []byte, error) {
	kind, data, err := c.read()
	if err != nil {
		return 0, nil, c.client.cut(c.ctx, err)
	}
	if kind != frameEnd {
		return kind, data, nil
	}
	var o outcome
	if err := json.Unmarshal(data, &o); err != nil {
		return 0, nil, c.client.cut(c.ctx, err)
	}
	c.exitCode = o.ExitCode
	if o.Message == "" {
		return 0, nil, io.EOF
	}
	if c.ctx.Err() != nil { // the server only reports that it was cancelled
		return 0, nil, context.Cause(c.ctx)
	}
	return 0, nil, remoteError(o)
}

func (c *call) Close() error {
	c.cancel(fs.ErrClosed)
	return nil
}
