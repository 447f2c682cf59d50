package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/present"
)

// console owns the terminal. The job's output and data go to stdout; all that stint says goes to stderr.
type console struct {
	// tty is opened when a question finds standard input or standard error redirected.
	tty                   *os.File
	stdin, stdout, stderr *os.File
	// colour is whether stdout takes colours.
	colour bool

	bar progressBar
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func canRedraw(f *os.File) bool { return isTerminal(f) && os.Getenv("TERM") != "dumb" }

// say prints a message on standard error, with any control characters escaped.
func (c *console) say(message string) {
	c.bar.mu.Lock()
	defer c.bar.mu.Unlock()
	c.eraseBar()
	fmt.Fprintf(c.stderr, "stint: %s\n", present.SafeLines(strings.TrimRight(message, "\n")))
}

func (c *console) sayf(format string, args ...any) { c.say(fmt.Sprintf(format, args...)) }

func (c *console) printError(err error) { c.say(strings.ReplaceAll(err.Error(), "\n", "\n       ")) }

// jobOutput returns where a job's log goes: untouched, unless a person is watching.
func (c *console) jobOutput() io.Writer {
	if c.colour {
		return &present.LevelWriter{Out: c.stdout}
	}
	return c.stdout
}

// canAsk reports whether someone is there to answer. That holds also under xargs, or with the messages sent to a file.
func (c *console) canAsk() bool {
	if c.tty == nil && isTerminal(c.stdin) != isTerminal(c.stderr) {
		c.tty, _ = os.OpenFile("/dev/tty", os.O_RDWR, 0)
	}
	bothTerminals := isTerminal(c.stdin) && isTerminal(c.stderr)
	return c.tty != nil || bothTerminals
}

// confirm asks a question whose safe answer is no. It is for when canAsk is true.
func (c *console) confirm(ctx context.Context, question string) bool {
	fmt.Fprintf(cmp.Or(c.tty, c.stderr), "stint: %s [y/N] ", present.Safe(question))
	terminal := cmp.Or(c.tty, c.stdin)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(terminal).ReadString('\n') // the end of input is a no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-answer:
		return line == "y" || line == "yes"
	case <-ctx.Done():
		return false
	}
}

// repeat calls step until the user interrupts, which counts as success.
// It pauses longer when a step is slow, so as not to load a busy backend.
func repeat(ctx context.Context, every time.Duration, step func() error) error {
	outage := backoff.Outage{Patience: 10 * time.Minute}
	for first := true; ; first = false {
		began := time.Now()
		err := step()
		if err == nil {
			outage.Reset()
			err = backoff.Sleep(ctx, max(every, 4*time.Since(began)))
		} else if !first {
			err = outage.Wait(ctx, err)
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // interrupted
		}
		if err != nil {
			return err
		}
	}
}

// live fills the screen with what draw writes, again and again, and gives the screen back at the end.
func (c *console) live(ctx context.Context, every time.Duration, draw func(context.Context, io.Writer) error) error {
	const (
		enter = "\x1b[?1049h\x1b[?25l\x1b[?7l" // the other screen, no cursor, no wrapping
		leave = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	)
	fmt.Fprint(c.stdout, enter)
	defer fmt.Fprint(c.stdout, leave)
	return repeat(ctx, every, func() error {
		var frame strings.Builder
		if err := draw(ctx, &frame); err != nil {
			return err
		}
		_, rows := c.size()
		lines := strings.Split(strings.TrimRight(frame.String(), "\n"), "\n")
		footer := time.Now().Format(time.TimeOnly) + "  Ctrl-C quits"
		if room := max(rows-2, 1); len(lines) > room {
			footer += "  (" + words.Count(len(lines)-room, "more line") + ")"
			lines = lines[:room]
		}
		lines = append(lines, "", present.Faint.Paint(c.colour, footer))
		_, err := fmt.Fprint(c.stdout, "\x1b[H"+strings.Join(lines, "\x1b[K\n")+"\x1b[J")
		return err
	})
}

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

// attachedOutput takes an attached job's output. It drops the rest once its reader has left,
// so that the run still ends with the job and brings its results.
type attachedOutput struct {
	console *console
	out     io.Writer
	id      string
	closed  bool
	// midLine is whether the last line is unfinished, so that stint's next message can start a new one.
	midLine bool
}

func (w *attachedOutput) Write(p []byte) (int, error) {
	if len(p) > 0 {
		w.midLine = p[len(p)-1] != '\n'
	}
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
