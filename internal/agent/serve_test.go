package agent_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
)

func agentCommand(t *testing.T, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), filepath.Join(testbin.Dir(t), "stint-agent"), args...)
}

// connect reaches the agent as a remote driver does, through another process's streams.
func (s *site) connect() io.ReadWriteCloser {
	ours, theirs := net.Pipe()
	cmd := agentCommand(s.t, s.address("").Args("connect")...)
	input, err := cmd.StdinPipe()
	check(s.t, err)
	cmd.Stdout = theirs
	check(s.t, cmd.Start())
	go func() {
		_, _ = io.Copy(input, theirs)
		input.Close()
	}()
	go func() {
		_ = cmd.Wait()
		theirs.Close()
	}()
	return ours
}

type screen struct{ lockedBuffer }

func (s *screen) shows(t *testing.T, text string) {
	t.Helper()
	eventually(t, "the screen to show "+strconv.Quote(text), func() bool {
		return strings.Contains(s.String(), text)
	})
}

func TestExec(t *testing.T) {
	t.Parallel()
	s := newSite(t, "echo x > here; mark up; await go", job.Spec{Setup: []string{"export FROM_SETUP=yes"}})
	// A socket in this folder would have too long a name.
	s.plan.Site.Root = filepath.Join(s.plan.Site.Root, strings.Repeat("deep", 40))
	agent := s.start()
	s.awaitMark("up")

	var stdout, stderr bytes.Buffer
	input := strings.Repeat("0123456789", 100_000)
	code, err := control.Exec(t.Context(), s.connect(), []string{"sh", "-c", "cat here; echo $FROM_SETUP >&2; cat; exit 6"},
		driver.Streams{Stdin: strings.NewReader(input), Stdout: &stdout, Stderr: &stderr})
	check(t, err)
	wantEqual(t, "the code", code, 6)
	wantEqual(t, "that the output is whole", stdout.String() == "x\n"+input, true)
	wantEqual(t, "standard error", stderr.String(), "yes\n")

	out, err := agentCommand(t, s.address("main-0").Args("exec", "--", "no-such-program")...).CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 127 {
		t.Errorf("a missing program gave %v: %s", err, out)
	}

	ctx, disconnect := context.WithCancel(t.Context())
	go func() {
		_, _ = control.Exec(ctx, s.connect(), []string{"sh", "-c", `echo $$ > "$GATES/p"; mv "$GATES/p" "$GATES/pid"; exec sleep 600`}, driver.Streams{})
	}()
	s.awaitMark("pid")
	pid, _ := strconv.Atoi(strings.TrimSpace(read(filepath.Join(s.gates, "pid"))))
	left, err := proc.Identify(pid)
	check(t, err)
	disconnect()
	eventually(t, "the command to go with its user", func() bool { return !left.Alive() })

	s.open("go")
	agent.exits(0)
	wantEqual(t, "the job's log", s.log(1, "main-0"), "")
	if _, err := control.Exec(t.Context(), s.connect(), nil, driver.Streams{}); !errors.Is(err, job.ErrState) {
		t.Errorf("exec in an ended job: %v", err)
	}
}

func TestExecWithATerminal(t *testing.T) {
	t.Parallel()
	s := newSite(t, "mark up; await go", job.Spec{})
	agent := s.start()
	s.awaitMark("up")
	var shown screen
	keys, press := io.Pipe()
	sizes := make(chan driver.TerminalSize, 1)
	sizes <- driver.TerminalSize{Columns: 101, Rows: 31}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = control.Exec(t.Context(), s.connect(), nil, driver.Streams{Stdin: keys, Stdout: &shown, Terminal: sizes})
	}()
	_, _ = io.WriteString(press, "stty size; until stty size | grep 42; do sleep 0.05; done\n")
	shown.shows(t, "31 101\r\n")
	sizes <- driver.TerminalSize{Columns: 102, Rows: 42}
	shown.shows(t, "42 102\r\n")
	// An open shell does not keep the job from ending.
	s.open("go")
	agent.exits(0)
	<-ended
}

func TestAttach(t *testing.T) {
	t.Parallel()
	s := newSite(t, `trap 'echo interrupted; exit 3' INT; test -t 0; printf 'name? '; read name; echo "hello $name"; await never`,
		job.Spec{Interactive: true, Setup: []string{"echo setting up"}})
	agent := s.start()
	eventually(t, "the prompt", func() bool { return strings.Contains(s.log(1, "main-0"), "name? ") })
	attach := func(ctx context.Context) (*screen, io.Writer, <-chan error) {
		shown := &screen{}
		ended := make(chan error, 1)
		sizes := make(chan driver.TerminalSize, 1)
		keys, press := io.Pipe()
		sizes <- driver.TerminalSize{}
		go func() {
			ended <- control.Attach(ctx, s.connect(), driver.Streams{Stdin: keys, Stdout: shown, Terminal: sizes})
		}()
		return shown, press, ended
	}

	ctx, detach := context.WithCancel(t.Context())
	shown, _, ended := attach(ctx)
	shown.shows(t, "name? ")
	detach()
	<-ended

	shown, press, ended := attach(t.Context())
	_, _ = io.WriteString(press, "ada\r")
	shown.shows(t, "hello ada\r\n")
	shown.shows(t, "setting up")
	_, _ = io.WriteString(press, "\x03")
	check(t, <-ended)
	shown.shows(t, "interrupted")
	agent.exits(3)
}

func TestAttachWithPipedInput(t *testing.T) {
	t.Parallel()
	s := newSite(t, "cat > got", job.Spec{Interactive: true})
	agent := s.start()
	s.awaitRecord(1, "main-0", isRunning)
	check(t, control.Attach(t.Context(), s.dial(""), driver.Streams{Stdin: strings.NewReader("a\nb")}))
	agent.exits(0)
	wantEqual(t, "the input", read(s.workPath(1, "got")), "a\nb")
}

func TestDial(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			request, _ := io.ReadAll(conn)
			_, _ = conn.Write(bytes.ToUpper(request))
		}
	}()
	cmd := agentCommand(t, "dial", strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	cmd.Stdin = strings.NewReader("ping")
	out, err := cmd.Output()
	check(t, err)
	wantEqual(t, "the answer", string(out), "PING")
}
