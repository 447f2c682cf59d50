package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// hangUpTime is how long a command may outlive the user who ran it.
const hangUpTime = 2 * time.Second

func (at *attempt) exec(ctx context.Context, argv []string, streams driver.Streams) (int, error) {
	at.mu.Lock()
	env := maps.Clone(at.env)
	enter := at.launch.Enter
	at.mu.Unlock()
	if env == nil || at.running.Err() != nil {
		return 0, job.Errorf(job.ErrState, "%s is not running", at.agent.slot.Name())
	}
	if streams.Terminal != nil && env["TERM"] == "" {
		env["TERM"] = "xterm-256color"
	}
	if len(argv) == 0 {
		argv = []string{"sh", "-c", `for shell in "$SHELL" bash sh; do command -v "$shell" >/dev/null && exec "$shell"; done`}
	}
	if enter != nil {
		argv = enter(argv, streams.Terminal != nil)
	}
	c := supervise.Command{Argv: argv, Env: env, Dir: at.replica.WorkDir, Class: supervise.Auxiliary}
	disconnect, err := connectStreams(ctx, &c, streams)
	if err != nil {
		return 0, err
	}
	defer disconnect()
	child, err := at.supervisor.Start(c)
	if exit, ok := errors.AsType[*launch.ExitError](err); ok {
		fmt.Fprintln(streams.Stderr, "stint:", exit.Message)
		return exit.Code, nil
	} else if errors.Is(err, supervise.ErrStopping) {
		return 0, job.Errorf(job.ErrState, "%w", err)
	} else if err != nil {
		return 0, err
	}
	return at.supervisor.Wait(ctx, child, hangUpTime), nil
}

// connectStreams gives a command a user's streams. disconnect returns once its output has been passed on.
func connectStreams(ctx context.Context, c *supervise.Command, streams driver.Streams) (disconnect func(), err error) {
	if streams.Terminal != nil {
		t, err := openTerminal()
		if err != nil {
			return nil, err
		}
		t.connect(c, streams.Stdout)
		t.serve(ctx, streams)
		return t.close, nil
	}
	stdout, err := supervise.PipeTo(streams.Stdout)
	if err != nil {
		return nil, err
	}
	stderr, err := supervise.PipeTo(streams.Stderr)
	if err != nil {
		stdout.Close()
		return nil, err
	}
	stdin, feed, err := os.Pipe()
	disconnect = func() {
		stdout.Close()
		stderr.Close()
		stdin.Close()
		feed.Close()
	}
	if err != nil {
		disconnect()
		return nil, err
	}
	go func() {
		defer feed.Close()
		_, _ = io.Copy(feed, streams.Stdin)
	}()
	c.Stdin = stdin
	c.Stdout = stdout.Input
	c.Stderr = stderr.Input
	return disconnect, nil
}

// attach follows the log, so that a slow or absent user never holds up the job.
func (at *attempt) attach(ctx context.Context, streams driver.Streams) error {
	if at.terminal == nil || at.output == nil {
		return job.Errorf(job.ErrState, "%s has no terminal: only rank 0 of a job that was run with -i has one", at.agent.slot.Name())
	}
	log, err := os.Open(at.agent.local(at.dir, jobdir.LogFile))
	if err != nil {
		return err
	}
	defer log.Close()
	at.terminal.serve(ctx, streams)
	for offset := int64(0); ; {
		size, terminalFrom, grown := at.output.progress()
		if terminalFrom < 0 {
			terminalFrom = size
		}
		// The setup's output did not pass through a terminal, so it lacks the carriage returns that the user's
		// raw terminal needs.
		if streams.Terminal != nil && offset < terminalFrom {
			if _, err := io.CopyN(withReturns{streams.Stdout}, log, terminalFrom-offset); err != nil {
				return err
			}
			offset = terminalFrom
		}
		if _, err := io.CopyN(streams.Stdout, log, size-offset); err != nil || grown == nil {
			return err
		}
		offset = size
		select {
		case <-grown:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

type withReturns struct{ to io.Writer }

func (w withReturns) Write(p []byte) (int, error) {
	_, err := w.to.Write(bytes.ReplaceAll(p, []byte("\n"), []byte("\r\n")))
	return len(p), err
}
