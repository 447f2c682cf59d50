package harness

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/test/harness/testbin"
)

// StintPath returns the path of the stint that is being tested.
func (u *User) StintPath() string { return filepath.Join(testbin.Dir(u), "stint") }

// Command prepares a program to run in the project with the user's environment, for a test that needs its own
// streams or process attributes. The program "stint" is the one that is being tested.
// It is killed if it takes too long or outlasts the test.
func (u *User) Command(program string, args ...string) *exec.Cmd {
	if program == "stint" {
		program = u.StintPath()
	}
	// The test's context has ended by the time that clean-ups run, and they run commands too.
	ctx, cancel := context.WithTimeout(context.Background(), 2*u.Patience)
	u.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = u.Project
	cmd.Env = u.Env
	cmd.WaitDelay = 30 * time.Second
	return cmd
}

// Process is a command that runs in the background.
type Process struct {
	Cmd *exec.Cmd
	// Stdout and Stderr hold what it has written so far.
	Stdout, Stderr Buffer

	user *User
	// ended is closed once err is set.
	ended chan struct{}
	err   error
}

// Start runs a program in the background. It may be called from any goroutine, as may Exec and Try.
func (u *User) Start(program string, args ...string) *Process {
	u.Helper()
	p := &Process{Cmd: u.Command(program, args...), user: u, ended: make(chan struct{})}
	p.Cmd.Stdout = &p.Stdout
	p.Cmd.Stderr = &p.Stderr
	p.err = p.Cmd.Start()
	if p.err != nil {
		u.Error(p.err)
		close(p.ended)
		return p
	}
	go func() {
		p.err = p.Cmd.Wait()
		close(p.ended)
	}()
	u.Cleanup(func() {
		_ = p.Cmd.Process.Kill() // it has usually ended
		<-p.ended
	})
	return p
}

// Background runs stint in the background.
func (u *User) Background(args ...string) *Process {
	u.Helper()
	return u.Start("stint", args...)
}

// Ended reports whether the command has ended.
func (p *Process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// Wait waits for the command to end.
func (p *Process) Wait() Result {
	p.user.Helper()
	<-p.ended
	if errors.Is(p.err, exec.ErrWaitDelay) {
		p.user.Errorf("%.300s left behind a process that holds its output open", p.Cmd)
	}
	return Result{Code: p.Cmd.ProcessState.ExitCode(), Stdout: p.Stdout.String(), Stderr: p.Stderr.String(), cmd: p.Cmd, user: p.user}
}

// Exits waits for the command, which must exit with code.
func (p *Process) Exits(code int) Result {
	p.user.Helper()
	return p.Wait().Exits(code)
}

// Await waits until done reports true, and ends the test if the command ends first.
func (p *Process) Await(what string, done func() bool) {
	p.user.Helper()
	p.user.Eventually(func() error {
		ended := p.Ended()
		if done() {
			return nil
		}
		if ended {
			p.user.Fatalf("while the test waited for %s, %s", what, p.Wait())
		}
		return fmt.Errorf("still waiting for %s; the command has written:\n%s", what, shortened(p.output()))
	})
}

// AwaitOutput waits until the command has written text to either stream.
func (p *Process) AwaitOutput(text string) {
	p.user.Helper()
	p.Await(fmt.Sprintf("%q", text), func() bool { return strings.Contains(p.output(), text) })
}

// AwaitMatch waits until the command's standard output matches a pattern, and returns the pattern's first group.
func (p *Process) AwaitMatch(pattern string) string {
	p.user.Helper()
	expression := regexp.MustCompile(pattern)
	p.Await(pattern, func() bool { return expression.MatchString(p.Stdout.String()) })
	return expression.FindStringSubmatch(p.Stdout.String())[1]
}

func (p *Process) output() string { return p.Stdout.String() + p.Stderr.String() }

// Buffer is text that one goroutine may read while another writes it.
type Buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// Result is how a command ended. Its checks return it, so that they can be chained.
type Result struct {
	// Code is -1 if a signal ended the command.
	Code           int
	Stdout, Stderr string

	cmd  *exec.Cmd
	user *User
}

func (r Result) String() string {
	return fmt.Sprintf("%s %.200q exited with %d\nstdout: %s\nstderr: %s",
		filepath.Base(r.cmd.Path), r.cmd.Args[1:], r.Code, shortened(r.Stdout), shortened(r.Stderr))
}

// Exits ends the test unless the command exited with code.
func (r Result) Exits(code int) Result {
	r.user.Helper()
	if r.Code != code {
		r.user.Fatalf("want exit code %d, but %s", code, r)
	}
	return r
}

// Prints checks that the command wrote each text, to either stream.
func (r Result) Prints(texts ...string) Result {
	r.user.Helper()
	r.user.Contains(r.Stdout+r.Stderr, texts...)
	return r
}

// Omits checks that the command wrote the text to neither stream.
func (r Result) Omits(text string) Result {
	r.user.Helper()
	if strings.Contains(r.Stdout+r.Stderr, text) {
		r.user.Errorf("want no %q, but %s", text, r)
	}
	return r
}

// Exec runs a program to its end, whatever its exit code.
func (u *User) Exec(program string, args ...string) Result {
	u.Helper()
	return u.Start(program, args...).Wait()
}

// Must runs a program that must succeed. It returns the standard output with no space around it, much as $(...) does.
func (u *User) Must(program string, args ...string) string {
	u.Helper()
	return strings.TrimSpace(u.Exec(program, args...).Exits(0).Stdout)
}

// Shell is [User.Must] for a script, which stops at its first error. The arguments are $1 and so on.
func (u *User) Shell(script string, args ...string) string {
	u.Helper()
	return u.Must("sh", append([]string{"-ec", script, "sh"}, args...)...)
}

// Try runs stint, whatever its exit code.
func (u *User) Try(args ...string) Result {
	u.Helper()
	return u.Exec("stint", args...)
}

// Stint runs stint, which must succeed, and returns its standard output as it is.
func (u *User) Stint(args ...string) string {
	u.Helper()
	return u.Try(args...).Exits(0).Stdout
}

// Fails runs stint, which must exit with code, and returns its standard error.
func (u *User) Fails(code int, args ...string) string {
	u.Helper()
	return u.Try(args...).Exits(code).Stderr
}

// Says repeats a stint command, given as one line, until it prints each part. It returns that output.
func (u *User) Says(command string, parts ...string) string {
	u.Helper()
	return u.AwaitText(func() string { return u.Stint(strings.Fields(command)...) }, parts...)
}
