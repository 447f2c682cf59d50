package control

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/wire"
	"github.com/stintml/stint/job"
)

// Exec runs argv, or else a shell, in the job's folder and environment. Like every request, it closes conn.
func Exec(ctx context.Context, conn io.ReadWriteCloser, argv []string, streams driver.Streams) (exitCode int, err error) {
	return call(ctx, conn, Request{Verb: VerbExec, Argv: argv}, streams)
}

// Attach joins an interactive job's terminal, from the start of its output until its command ends.
func Attach(ctx context.Context, conn io.ReadWriteCloser, streams driver.Streams) error {
	_, err := call(ctx, conn, Request{Verb: VerbAttach}, streams)
	return err
}

// Stop has the whole job stop, with its grace period. It does not wait for that.
func Stop(ctx context.Context, conn io.ReadWriteCloser, reason job.Reason, message string) error {
	return ask(ctx, conn, Request{Verb: VerbStop, Reason: reason, Message: message})
}

// Release marks the results as pulled, so that the agent does not linger.
func Release(ctx context.Context, conn io.ReadWriteCloser) error {
	return ask(ctx, conn, Request{Verb: VerbRelease})
}

// LogRead says that the submitter has the whole log of an attempt, so that the agent need not linger for that.
func LogRead(ctx context.Context, conn io.ReadWriteCloser, attempt int) error {
	return ask(ctx, conn, Request{Verb: VerbLogRead, Attempt: attempt})
}

// Sync returns when the mirror holds the replica's log, results and checkpoints as they are now.
func Sync(ctx context.Context, conn io.ReadWriteCloser) error {
	return ask(ctx, conn, Request{Verb: VerbSync})
}

// Scale tells rank 0 of an elastic job how many workers to keep. It stops those
// beyond that number, and admits those within it as the backend starts them.
func Scale(ctx context.Context, conn io.ReadWriteCloser, workers int) error {
	return ask(ctx, conn, Request{Verb: VerbScale, Workers: workers})
}

func ask(ctx context.Context, conn io.ReadWriteCloser, req Request) error {
	_, err := call(ctx, conn, req, driver.Streams{})
	return err
}

func call(ctx context.Context, conn io.ReadWriteCloser, req Request, streams driver.Streams) (int, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	req.Version = version
	if streams.Terminal != nil {
		select {
		case size := <-streams.Terminal:
			req.Terminal = &size
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	f := wire.NewFramer(conn)
	go func() {
		// If sending fails, reading tells why.
		if f.SendJSON(frameRequest, req) == nil {
			go sendSizes(ctx, f, streams.Terminal)
			if streams.Stdin != nil {
				_, _ = io.Copy(f.Writer(frameInput), streams.Stdin)
			}
			_ = f.Send(frameInputEnd, nil)
		}
	}()
	for {
		kind, data, err := f.Receive()
		switch {
		case ctx.Err() != nil:
			return 0, ctx.Err()
		case err != nil:
			return 0, job.Errorf(job.ErrUnavailable, "the connection to the job's agent was cut: %w", err)
		case kind == frameOutput && streams.Stdout != nil:
			_, err = streams.Stdout.Write(data)
		case kind == frameDiagnostic && streams.Stderr != nil:
			_, err = streams.Stderr.Write(data)
		case kind == frameReply:
			var r reply
			if err := json.Unmarshal(data, &r); err != nil {
				return 0, fmt.Errorf("reading the agent's reply: %w", err)
			}
			return r.ExitCode, r.err()
		}
		if err != nil {
			return 0, err
		}
	}
}

func sendSizes(ctx context.Context, f *wire.Framer, sizes <-chan driver.TerminalSize) {
	for {
		select {
		case size, ok := <-sizes:
			if !ok || f.SendJSON(frameResize, size) != nil {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}
