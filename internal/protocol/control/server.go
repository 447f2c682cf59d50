package control

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"sync"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/wire"
	"github.com/stintml/stint/job"
)

// replyTimeout is how long a closing Server waits for clients that are slow to take their replies.
const replyTimeout = 5 * time.Second

// Handler answers one request. ctx ends when the client goes away.
type Handler func(ctx context.Context, req Request, streams driver.Streams) (exitCode int, err error)

// Server is an agent's end of its control sockets.
type Server struct {
	Handle Handler

	listeners []net.Listener
	accepting sync.WaitGroup
	serving   sync.WaitGroup
}

// Listen starts to answer at an address.
func (s *Server) Listen(a Address) error {
	path := socketPath(a.key())
	if err := prepareSocket(path); err != nil {
		return err
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return err
	}
	s.listeners = append(s.listeners, listener)
	s.accepting.Go(func() {
		wire.Accept(listener, func(conn net.Conn) { s.serving.Go(func() { s.serve(conn) }) })
	})
	return nil
}

// Close stops listening, and lets the requests in progress be answered.
func (s *Server) Close() {
	for _, listener := range s.listeners {
		_ = listener.Close()
	}
	s.accepting.Wait()
	answered := make(chan struct{})
	go func() {
		s.serving.Wait()
		close(answered)
	}()
	select {
	case <-answered:
	case <-time.After(replyTimeout):
	}
}

func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	if err := checkPeer(conn); err != nil {
		_ = wire.NewFramer(conn).SendJSON(frameReply, replyOf(0, err))
		return
	}
	_ = Answer(context.Background(), conn, s.Handle) // the client has gone
	awaitHangUp(conn.(*net.UnixConn))
}

// awaitHangUp waits for the other end to take the reply. In a pod that is a [Bridge], which
// is killed when the agent exits, so the end of the output and the exit code would be lost.
func awaitHangUp(conn *net.UnixConn) {
	// Each call fails only if the other end has gone or the time is up.
	_ = conn.CloseWrite()
	_ = conn.SetReadDeadline(time.Now().Add(replyTimeout))
	_, _ = io.Copy(io.Discard, conn)
}

// Answer reads one request from a connection whose other end is already trusted, and sends the handler's reply.
func Answer(ctx context.Context, conn io.ReadWriter, handle Handler) error {
	f := wire.NewFramer(conn)
	return f.SendJSON(frameReply, replyOf(dispatch(ctx, f, handle)))
}

func dispatch(ctx context.Context, f *wire.Framer, handle Handler) (int, error) {
	var req Request
	kind, data, err := f.Receive()
	if err != nil || kind != frameRequest || json.Unmarshal(data, &req) != nil {
		return 0, job.Errorf(job.ErrInvalid, "the agent was sent something other than a request")
	}
	if req.Version > version {
		return 0, job.Errorf(job.ErrUnsupported,
			"the job's agent speaks protocol %d, not %d: use the stint that submitted the job", version, req.Version)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	input, feed := io.Pipe()
	defer input.Close()
	streams := driver.Streams{Stdin: input, Stdout: f.Writer(frameOutput), Stderr: f.Writer(frameDiagnostic)}
	sizes := make(chan driver.TerminalSize, 1)
	if req.Terminal != nil {
		sizes <- *req.Terminal
		streams.Terminal = sizes
	}
	go func() {
		defer cancel()
		receive(f, feed, sizes)
	}()
	return handle(ctx, req, streams)
}

// receive passes on what the client sends, until it goes away.
func receive(f *wire.Framer, input *io.PipeWriter, sizes chan driver.TerminalSize) {
	defer input.CloseWithError(io.ErrClosedPipe) // not the end of input, which has a frame
	for {
		kind, data, err := f.Receive()
		var size driver.TerminalSize
		switch {
		case err != nil:
			return
		case kind == frameInput:
			_, _ = input.Write(data) // the command need not read it all
		case kind == frameInputEnd:
			_ = input.Close()
		case kind == frameResize && json.Unmarshal(data, &size) == nil:
			select {
			case <-sizes: // only the latest matters
			default:
			}
			sizes <- size
		}
	}
}

// Bridge joins a client's streams to an agent on this machine, until either ends.
// Where there is no agent, the client is told so as the answer to its request.
func Bridge(ctx context.Context, a Address, in io.Reader, out io.Writer) error {
	conn, err := Dial(ctx, a)
	if err != nil {
		f := wire.NewFramer(struct {
			io.Reader
			io.Writer
		}{in, out})
		return f.SendJSON(frameReply, replyOf(0, err))
	}
	defer conn.Close()
	go func() {
		_, _ = io.Copy(conn, in)
		_ = conn.(*net.UnixConn).CloseWrite()
	}()
	// The agent may reset the connection by closing it with input unread, after its reply.
	_, _ = io.Copy(out, conn)
	return nil
}
