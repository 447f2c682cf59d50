package kube

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"k8s.io/client-go/tools/remotecommand"
	utilexec "k8s.io/client-go/util/exec"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

// Exec runs a command in a container, and returns its exit code.
func (a *Client) Exec(ctx context.Context, pod Pod, argv []string, streams driver.Streams) (int, error) {
	conn, err := a.connect()
	if err != nil {
		return 0, err
	}
	if err := a.CheckNode(pod); err != nil {
		return 0, err
	}
	ctx, stop := a.whileNodeLives(ctx, pod)
	defer stop()
	options := remotecommand.StreamOptions{Stdin: streams.Stdin, Stdout: streams.Stdout, Stderr: streams.Stderr}
	if streams.Terminal != nil {
		options.Tty = true
		options.Stderr = nil
		options.TerminalSizeQueue = sizeQueue{ctx, streams.Terminal}
	}
	if options.Stdout == nil {
		options.Stdout = io.Discard
	}
	address := conn.url(Pods.Path(pod.Namespace, pod.Name, "exec"), url.Values{
		"container": {pod.Container}, "command": argv, "stdout": {"true"}, "tty": {strconv.FormatBool(options.Tty)},
		"stdin": {strconv.FormatBool(options.Stdin != nil)}, "stderr": {strconv.FormatBool(options.Stderr != nil)},
	})
	webSocket, err := remotecommand.NewWebSocketExecutor(conn.config, http.MethodGet, address.String())
	if err != nil {
		return 0, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(conn.config, http.MethodPost, address)
	if err != nil {
		return 0, err
	}
	executor, err := remotecommand.NewFallbackExecutor(webSocket, spdy, func(err error) bool {
		return nodeFailure(err) == nil && (httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err))
	})
	if err != nil {
		return 0, err
	}
	a.log.DebugContext(ctx, "kubernetes", "exec", pod.Name)
	// The empty logger keeps client-go from writing to standard error, which is the user's.
	err = executor.StreamWithContext(klog.NewContext(ctx, klog.Logger{}), options)
	if exit, ok := errors.AsType[utilexec.CodeExitError](err); ok {
		return exit.Code, nil
	}
	switch {
	case err == nil || ctx.Err() != nil:
		return 0, lostNodeOr(ctx, ctx.Err())
	case DeniedByRole(job.Errorf(job.ErrForbidden, "%w", err)) && !a.restarts.recent():
		return 0, job.Errorf(job.ErrForbidden, "%w", err)
	}
	return 0, a.blameNode(pod, job.Errorf(job.ErrUnavailable, "reaching into pod %s: %w", pod.Name, err))
}

type sizeQueue struct {
	ctx   context.Context
	sizes <-chan driver.TerminalSize
}

func (q sizeQueue) Next() *remotecommand.TerminalSize {
	select {
	case size, ok := <-q.sizes:
		if ok {
			return &remotecommand.TerminalSize{Width: size.Columns, Height: size.Rows}
		}
	case <-q.ctx.Done():
	}
	return nil
}

// Pipe is the standard input and output of a command in a container.
type Pipe struct {
	net.Conn
	done   chan struct{}
	err    error
	cancel context.CancelFunc
}

func (a *Client) Pipe(pod Pod, argv ...string) *Pipe {
	ctx, cancel := context.WithCancel(context.Background())
	near, far := net.Pipe()
	conn := &Pipe{Conn: near, done: make(chan struct{}), cancel: cancel}
	go func() {
		var stderr remote.Tail
		code, err := a.Exec(ctx, pod, argv, driver.Streams{Stdin: quietConn{far}, Stdout: quietConn{far}, Stderr: &stderr})
		conn.err = err
		if err == nil && code != 0 {
			conn.err = job.Errorf(job.ErrUnavailable, "stint's agent in pod %s ended with code %d: %s", pod.Name, code, stderr.String())
		}
		close(conn.done)
		far.Close()
		cancel()
	}()
	return conn
}

// quietConn treats a closed pipe as a normal end. The exec client would log it as an error.
type quietConn struct{ net.Conn }

func (l quietConn) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	if err != nil {
		err = io.EOF
	}
	return n, err
}

func (l quietConn) Write(p []byte) (int, error) {
	_, _ = l.Conn.Write(p)
	return len(p), nil
}

// Cause replaces the error of a broken pipe with why the command ended.
func (c *Pipe) Cause(err error) error {
	select {
	case <-c.done:
		if err != nil && c.err != nil {
			return c.err
		}
	default:
	}
	return err
}

func (c *Pipe) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.Cause(err)
}

func (c *Pipe) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.Cause(err)
}

// Close ends the command's input, and a little later the connection.
func (c *Pipe) Close() error {
	time.AfterFunc(5*time.Second, c.cancel)
	return c.Conn.Close()
}
