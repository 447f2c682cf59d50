package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/httpstream"
	"k8s.io/client-go/tools/remotecommand"
	utilexec "k8s.io/client-go/util/exec"
	"k8s.io/klog/v2"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/agent/control"
	"github.com/stintml/stint/internal/remote"
	"github.com/stintml/stint/job"
)

// exec runs a command in a container, and returns its exit code.
func (a *api) exec(ctx context.Context, m *member, argv []string, streams driver.Streams) (int, error) {
	conn, err := a.connect()
	if err != nil {
		return 0, err
	}
	options := remotecommand.StreamOptions{Stdin: streams.Stdin, Stdout: streams.Stdout, Stderr: streams.Stderr}
	if streams.Terminal != nil {
		options.Tty, options.Stderr, options.TerminalSizeQueue = true, nil, sizeQueue{ctx, streams.Terminal}
	}
	if options.Stdout == nil {
		options.Stdout = io.Discard
	}
	address := conn.url(podResource.path(m.Namespace, m.Name, "exec"), url.Values{
		"container": {m.container}, "command": argv, "stdout": {"true"}, "tty": {strconv.FormatBool(options.Tty)},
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
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err != nil {
		return 0, err
	}
	a.log.DebugContext(ctx, "kubernetes", "exec", m.Name)
	err = executor.StreamWithContext(quietly(ctx), options)
	if exit, ok := errors.AsType[utilexec.CodeExitError](err); ok {
		return exit.Code, nil
	}
	switch {
	case err == nil || ctx.Err() != nil:
		return 0, ctx.Err()
	case deniedByRole(job.Errorf(job.ErrForbidden, "%w", err)):
		return 0, job.Errorf(job.ErrForbidden, "%w", err)
	}
	return 0, job.Errorf(job.ErrUnavailable, "reaching into pod %s: %w", m.Name, err)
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

// podConn is the standard input and output of a command in a container.
type podConn struct {
	net.Conn
	done   chan struct{}
	err    error
	cancel context.CancelFunc
}

func (a *api) pipe(m *member, argv ...string) *podConn {
	ctx, cancel := context.WithCancel(context.Background())
	near, far := net.Pipe()
	conn := &podConn{Conn: near, done: make(chan struct{}), cancel: cancel}
	go func() {
		var stderr remote.Tail
		code, err := a.exec(ctx, m, argv, driver.Streams{Stdin: lenient{far}, Stdout: lenient{far}, Stderr: &stderr})
		if conn.err = err; err == nil && code != 0 {
			conn.err = job.Errorf(job.ErrUnavailable, "stint's agent in pod %s ended with code %d: %s", m.Name, code, stderr.String())
		}
		close(conn.done)
		far.Close()
		cancel()
	}()
	return conn
}

// lenient takes a closed pipe for an ordinary end, which the exec client would otherwise log.
type lenient struct{ net.Conn }

func (l lenient) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	if err != nil {
		err = io.EOF
	}
	return n, err
}

func (l lenient) Write(p []byte) (int, error) {
	_, _ = l.Conn.Write(p)
	return len(p), nil
}

// cause replaces the error of a broken pipe with why the command ended.
func (c *podConn) cause(err error) error {
	select {
	case <-c.done:
		if err != nil && c.err != nil {
			return c.err
		}
	default:
	}
	return err
}

func (c *podConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.cause(err)
}

func (c *podConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.cause(err)
}

// Close ends the command's input, and a little later the connection.
func (c *podConn) Close() error {
	time.AfterFunc(5*time.Second, c.cancel)
	return c.Conn.Close()
}

// tell sends one request to the agent in a pod.
func (c *cluster) tell(v *view, m *member, request func(io.ReadWriteCloser) error) error {
	id := v.id()
	if m.trial != noTrial {
		id = job.TrialID(v.made.ID, m.trial)
	}
	conn := c.api.pipe(m, append([]string{agentPath}, control.Address{Root: rootDir, Job: id, Replica: m.replica}.Args("connect")...)...)
	return conn.cause(request(conn))
}

// runningPod returns the pod of a replica, or with none named that of the chief.
func (c *cluster) runningPod(ctx context.Context, id, replica string) (*view, *member, error) {
	v, err := c.look(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	for _, m := range v.where((*member).running) {
		if m.replica == replica || replica == "" && m.rank == 0 {
			return v, m, nil
		}
	}
	if replica != "" {
		id = fmt.Sprintf("%s of %s", replica, id)
	}
	return nil, nil, job.Errorf(job.ErrState, "%s is not running", id)
}

func (c *cluster) Exec(ctx context.Context, id, replica string, argv []string, streams driver.Streams) (code int, err error) {
	v, m, err := c.runningPod(ctx, id, replica)
	if err != nil {
		return 0, err
	}
	if !m.agent {
		return c.api.exec(ctx, m, argv, streams)
	}
	err = c.tell(v, m, func(conn io.ReadWriteCloser) (err error) {
		code, err = control.Exec(ctx, conn, argv, streams)
		return err
	})
	return code, err
}

func (c *cluster) Attach(ctx context.Context, id string, streams driver.Streams) error {
	v, m, err := c.runningPod(ctx, id, "")
	if err != nil {
		return err
	}
	if !m.agent {
		return job.Errorf(job.ErrUnsupported, "%s was not started with -i: use `stint exec`", id)
	}
	return c.tell(v, m, func(conn io.ReadWriteCloser) error { return control.Attach(ctx, conn, streams) })
}

func (c *cluster) Dial(ctx context.Context, id, replica string, port int) (net.Conn, error) {
	_, m, err := c.runningPod(ctx, id, replica)
	if err != nil {
		return nil, err
	}
	if !m.agent {
		return nil, job.Errorf(job.ErrUnsupported, "%s has no agent to carry a connection: use `kubectl port-forward -n %s %s %d`", id, m.Namespace, m.Name, port)
	}
	return c.api.pipe(m, agentPath, "dial", strconv.Itoa(port)), nil
}

// quietly keeps client-go from writing to standard error, which is the user's.
func quietly(ctx context.Context) context.Context { return klog.NewContext(ctx, klog.Logger{}) }
