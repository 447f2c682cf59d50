package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/stintml/stint/internal/present"
)

// console owns the terminal. The job's output and data go to stdout; all that stint says goes to stderr.
type console struct {
	// tty is opened when a question finds standard input or standard error redirected.
	tty                   *os.File
	stdin, stdout, stderr *os.File
	// colour is whether stdout takes colours.
	colour bool

	mu  sync.Mutex
	bar progressBar
}

type progressBar struct {
	task         string
	began, drawn time.Time
	visible      bool
}

func newConsole(stdin, stdout, stderr *os.File) *console {
	return &console{stdin: stdin, stdout: stdout, stderr: stderr, colour: canRedraw(stdout) && os.Getenv("NO_COLOR") == ""}
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func canRedraw(f *os.File) bool { return isTerminal(f) && os.Getenv("TERM") != "dumb" }

// say prints a message on standard error, with any control characters escaped.
func (c *console) say(message string) {
	c.clearProgress()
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

// progress draws a bar once a task has proved slow.
func (c *console) progress(task string, done, total int64) {
	const slow = 500 * time.Millisecond
	const redraw = 100 * time.Millisecond
	const cells = 24
	if done >= total {
		c.clearProgress()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if c.bar.task != task {
		c.bar.task = task
		c.bar.began = now
	}
	if now.Sub(c.bar.began) < slow || now.Sub(c.bar.drawn) < redraw {
		return
	}
	c.bar.drawn = now
	if !canRedraw(c.stderr) {
		return
	}
	filled := int(cells * float64(done) / float64(total))
	fmt.Fprintf(c.stderr, "\r\x1b[Kstint: %s [%s%s] %s of %s", present.Shorten(present.Safe(task), 20),
		strings.Repeat("=", filled), strings.Repeat(" ", cells-filled), present.Size(done), present.Size(total))
	c.bar.visible = true
}

func (c *console) clearProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar.visible {
		fmt.Fprint(c.stderr, "\r\x1b[K")
		c.bar.visible = false
	}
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
