package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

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

// endOfInput is Ctrl-D.
const endOfInput = "\x04"

// terminal is a pseudo-terminal for one command.
type terminal struct {
	ours, theirs *os.File
	pump         *supervise.Pump
}

func openTerminal() (*terminal, error) {
	blocking, theirs, err := pty.Open()
	if err != nil {
		return nil, fmt.Errorf("opening a terminal: %w", err)
	}
	defer blocking.Close()
	// A read can be interrupted only on a file that was non-blocking when it was made.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = syscall.SetNonblock(fd, true)
	}
	if err != nil {
		return nil, errors.Join(err, theirs.Close())
	}
	t := &terminal{ours: os.NewFile(uintptr(fd), "terminal"), theirs: theirs}
	t.resize(driver.TerminalSize{})
	return t, nil
}

// connect gives a command the terminal, and sends what it shows to screen.
func (t *terminal) connect(c *supervise.Command, screen io.Writer) {
	c.Stdin = t.theirs
	c.Stdout = t.theirs
	c.Stderr = t.theirs
	c.Terminal = true
	t.pump = supervise.StartPump(t.ours, t.theirs, screen)
}

func (t *terminal) resize(size driver.TerminalSize) {
	if raw, err := t.ours.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Col: cmp.Or(size.Columns, 80), Row: cmp.Or(size.Rows, 24)})
		})
	}
}

// serve passes a user's keys and window sizes to the terminal, until ctx ends.
func (t *terminal) serve(ctx context.Context, streams driver.Streams) {
	if streams.Terminal != nil {
		t.resize(<-streams.Terminal)
	}
	go func() {
		for {
			select {
			case size := <-streams.Terminal:
				t.resize(size)
			case <-ctx.Done():
				return
			}
		}
	}()
	go func() {
		// Tell the command when piped input ends. A user at a terminal who disconnects may come back, so that
		// is no end of input.
		typed := &lastByte{to: t.ours, last: '\n'}
		if _, err := io.Copy(typed, streams.Stdin); err != nil || streams.Terminal != nil {
			return
		}
		if typed.last != '\n' {
			_, _ = t.ours.WriteString(endOfInput) // the first Ctrl-D only flushes the unfinished line
		}
		_, _ = t.ours.WriteString(endOfInput)
	}()
}

type lastByte struct {
	to   io.Writer
	last byte
}

func (w *lastByte) Write(p []byte) (int, error) {
	if len(p) > 0 {
		w.last = p[len(p)-1]
	}
	return w.to.Write(p)
}

func (t *terminal) close() {
	if t.pump != nil {
		t.pump.Close()
		return
	}
	t.theirs.Close()
	t.ours.Close()
}
