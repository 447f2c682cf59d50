package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/agent/supervise"
)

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
