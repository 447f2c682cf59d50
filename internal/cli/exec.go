package cli

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
)

func (a *app) execCommand() *cobra.Command {
	var replica string
	cmd := &cobra.Command{
		Use:   "exec JOB [--replica R] [-- CMD...]",
		Short: "Run a command or a shell inside a running job",
		Long:  "Run a command, or a shell, in a running job's folder and environment, and exit with its code.",
		Example: `  stint exec train -- nvidia-smi
  stint exec train --replica worker-1`,
		Args: takes("a job, and optionally -- and a command", 1, -1),
	}
	cmd.Flags().StringVar(&replica, "replica", "", "the `replica`, by name or rank (default: rank 0)")
	return a.onJob(cmd, func(ctx context.Context, j *stint.Job) error {
		streams, takeBack, err := a.handOver()
		if err != nil {
			return err
		}
		defer takeBack()
		code, err := j.Exec(ctx, replica, cmd.Flags().Args()[1:], streams)
		return cmp.Or(err, exitWith(code))
	})
}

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
