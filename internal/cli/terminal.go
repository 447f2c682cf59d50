package cli

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"github.com/stintml/stint/driver"
)

// handOver gives the terminal, if there is one, to a command in a job, so that
// every key reaches it, Ctrl-C too. The returned function takes it back.
func (c *console) handOver() (driver.Streams, func(), error) {
	streams := driver.Streams{Stdin: c.stdin, Stdout: c.stdout, Stderr: c.stderr}
	if !isTerminal(c.stdin) || !isTerminal(c.stdout) {
		return streams, func() {}, nil
	}
	before, err := term.MakeRaw(int(c.stdin.Fd()))
	if err != nil {
		return streams, nil, err
	}
	sizes := make(chan driver.TerminalSize)
	resized := make(chan os.Signal, 1)
	done := make(chan struct{})
	signal.Notify(resized, syscall.SIGWINCH)
	go func() {
		for {
			columns, rows := c.size()
			select {
			case sizes <- driver.TerminalSize{Columns: uint16(columns), Rows: uint16(rows)}:
			case <-done:
				return
			}
			select {
			case <-resized:
			case <-done:
				return
			}
		}
	}()
	streams.Terminal = sizes
	return streams, func() {
		signal.Stop(resized)
		close(done)
		_ = term.Restore(int(c.stdin.Fd()), before) // fails only if the terminal has gone
	}, nil
}

func (c *console) size() (columns, rows int) {
	columns, rows, err := term.GetSize(int(c.stdout.Fd()))
	if err != nil || columns == 0 || rows == 0 {
		return 80, 24
	}
	return columns, rows
}
