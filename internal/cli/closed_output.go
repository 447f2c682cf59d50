package cli

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
)

// exitClosedOutput is what a shell reports of a program that wrote to a closed pipe.
const exitClosedOutput = 128 + int(syscall.SIGPIPE)

// surviveClosedOutput keeps a command that has work to finish from being killed when its reader leaves, as `head` does.
// Its writes fail instead. The signal is caught and not ignored, since the programs that stint starts would inherit that.
func surviveClosedOutput(cmd *cobra.Command) {
	if slices.Contains([]string{"run", "retry", "pull", "logs", "wait", "cancel", "rm", "prune", "hold", "release"}, cmd.Name()) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	}
}

// isClosedOutput tells a closed standard output or error from a broken connection to a backend.
func (c *console) isClosedOutput(err error) bool {
	var failed *fs.PathError
	return errors.As(err, &failed) && errors.Is(failed, syscall.EPIPE) && slices.Contains([]string{c.stdout.Name(), c.stderr.Name()}, failed.Path)
}

// untilClosed returns a writer for an attached job's output that drops the rest once its reader has left,
// so that the run still ends with the job and brings its results.
func (c *console) untilClosed(out io.Writer, id string) io.Writer {
	return &closableOutput{console: c, out: out, id: id}
}

type closableOutput struct {
	console *console
	out     io.Writer
	id      string
	closed  bool
}

func (w *closableOutput) Write(p []byte) (int, error) {
	if w.closed {
		return len(p), nil
	}
	n, err := w.out.Write(p)
	if !w.console.isClosedOutput(err) {
		return n, err
	}
	w.closed = true
	w.console.sayf("the output was closed; waiting for %s to end, to fetch its results\n  its output:  stint logs -f %[1]s\n  cancel it:  stint cancel %[1]s", w.id)
	return len(p), nil
}
