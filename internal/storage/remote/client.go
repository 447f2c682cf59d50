package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/storage"
)

var (
	_ Machine = (*Client)(nil)
	_ Machine = Local{}
)

// query makes a request whose answer is a value.
func query[T any](ctx context.Context, c *Client, req request) (value T, err error) {
	var encoded bytes.Buffer
	_, err = c.do(ctx, req, nil, &encoded, nil)
	if err == nil {
		err = json.Unmarshal(encoded.Bytes(), &value)
	}
	return value, err
}

// change makes a request that returns only success or failure.
func (c *Client) change(ctx context.Context, req request, body io.Reader) error {
	_, err := c.do(ctx, req, body, nil, nil)
	return err
}

// Stat implements [storage.Store].
func (c *Client) Stat(ctx context.Context, name string) (storage.Entry, error) {
	e, err := query[entry](ctx, c, request{Op: opStat, Name: exact(name)})
	if err != nil {
		return storage.Entry{}, err
	}
	return e.stored(), nil
}

// List implements [storage.Store].
func (c *Client) List(ctx context.Context, dir string) ([]storage.Entry, error) {
	listed, err := query[[]entry](ctx, c, request{Op: opList, Name: exact(dir)})
	entries := make([]storage.Entry, len(listed))
	for i, e := range listed {
		entries[i] = e.stored()
	}
	return entries, err
}

// Children implements [storage.Store].
func (c *Client) Children(ctx context.Context, dir string) ([]string, error) {
	names, err := query[[]exact](ctx, c, request{Op: opChildren, Name: exact(dir)})
	return convert[string](names), err
}

// ReadGlob implements [Machine].
func (c *Client) ReadGlob(ctx context.Context, patterns ...string) (map[string][]byte, error) {
	listed, err := query[[]smallFile](ctx, c, request{Op: opReadGlob, Args: convert[exact](patterns)})
	files := make(map[string][]byte, len(listed))
	for _, file := range listed {
		files[string(file.Name)] = file.Data
	}
	return files, err
}

// Put implements [storage.Store].
func (c *Client) Put(ctx context.Context, name string, content io.Reader) error {
	return c.PutMode(ctx, name, content, 0o666)
}

// Create implements [Machine].
func (c *Client) Create(ctx context.Context, name string, data []byte) error {
	return c.change(ctx, request{Op: opCreate, Name: exact(name)}, bytes.NewReader(data))
}

// WriteAt implements [Machine].
func (c *Client) WriteAt(ctx context.Context, name string, offset int64, content io.Reader, mode fs.FileMode) error {
	return c.change(ctx, request{Op: opWriteAt, Name: exact(name), Offset: offset, Mode: mode}, content)
}

// Remove implements [storage.Store].
func (c *Client) Remove(ctx context.Context, name string) error {
	return c.change(ctx, request{Op: opRemove, Name: exact(name)}, nil)
}

// Rename implements [Machine].
func (c *Client) Rename(ctx context.Context, from, to string) error {
	return c.change(ctx, request{Op: opRename, Name: exact(from), To: exact(to)}, nil)
}

// Run implements [Machine].
func (c *Client) Run(ctx context.Context, command Command) (int, error) {
	req := request{Op: opRun, Args: convert[exact](command.Argv), Inherit: convert[exact](command.Inherit), Env: convert[exact](command.Env)}
	if command.Stdin == nil {
		command.Stdin = bytes.NewReader(nil)
	}
	return c.do(ctx, req, command.Stdin, command.Stdout, command.Stderr)
}

// Open implements [storage.Store].
func (c *Client) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	call, err := c.startReady(ctx, request{Op: opOpen, Name: exact(name), Offset: offset})
	if err != nil {
		return nil, err
	}
	return &fileReader{call: call}, nil
}

type fileReader struct {
	*call
	rest []byte
	err  error
}

func (r *fileReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 && r.err == nil {
		_, r.rest, r.err = r.next()
	}
	if len(r.rest) == 0 {
		return 0, r.err
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// Changes implements [storage.Waiter]. It also signals when the pipe is cut, so that the next call reports that.
func (c *Client) Changes(ctx context.Context, dir string) (<-chan struct{}, error) {
	call, err := c.startReady(ctx, request{Op: opChanges, Name: exact(dir)})
	if err != nil {
		return nil, err
	}
	changes := make(chan struct{}, 1)
	go func() {
		defer call.Close()
		for err := error(nil); err == nil; {
			_, _, err = call.next()
			parallel.Signal(changes)
		}
	}()
	return changes, nil
}

func (c *Client) startReady(ctx context.Context, req request) (*call, error) {
	call, err := c.start(ctx, req)
	if err != nil {
		return nil, err
	}
	if _, _, err := call.next(); err != nil {
		call.Close()
		return nil, err
	}
	return call, nil
}

// do makes a request and waits for its outcome.
func (c *Client) do(ctx context.Context, req request, body io.Reader, stdout, stderr io.Writer) (exitCode int, err error) {
	call, err := c.start(ctx, req)
	if err != nil {
		return 0, err
	}
	defer call.Close()
	if body != nil {
		sent := make(chan struct{})
		go func() {
			defer close(sent)
			call.send(body)
		}()
		if req.Op != opRun { // the caller may use its content again
			defer func() {
				call.Close()
				<-sent
			}()
		}
	}
	for {
		kind, data, err := call.next()
		switch {
		case err == io.EOF: //nolint:errorlint // a failure that wraps EOF is no success
			return call.exitCode, nil
		case kind == frameData && stdout != nil:
			_, err = stdout.Write(data)
		case kind == frameStderr && stderr != nil:
			_, err = stderr.Write(data)
		case kind == frameTaken:
			err = reportTaken(body, data)
		}
		if err != nil {
			return 0, err
		}
	}
}

// send cancels the call if body fails. If the stream does, reading it gives the reason.
func (c *call) send(body io.Reader) {
	buf := make([]byte, 32<<10)
	for {
		n, err := body.Read(buf)
		if n > 0 && c.Send(frameData, buf[:n]) != nil {
			return
		}
		if errors.Is(err, io.EOF) {
			_ = c.Send(frameEnd, nil)
			return
		} else if err != nil {
			c.cancel(err)
			return
		}
		// Most bodies are small, and a large one costs less in large frames.
		if n == len(buf) && n < maxData {
			buf = make([]byte, maxData)
		}
	}
}
