package drivertest

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

func execInside(f *fixture) {
	if !f.has(driver.Exec) {
		j := f.submit(job.Spec{Command: job.Script("exec sleep 600")})
		f.awaitRunning(j)
		_, err := j.Exec(f.ctx, "", []string{"true"}, driver.Streams{Stdout: io.Discard, Stderr: io.Discard})
		f.wantError(err, job.ErrUnsupported, "exec")
		_, err = j.Dial(f.ctx, "", 1)
		f.wantError(err, job.ErrUnsupported, "dialling a port")
		return
	}
	j := f.submit(job.Spec{Command: job.Script("echo half > partial.txt; echo ready; until test -e go; do sleep 0.2; done; rm go"), Env: map[string]string{"GREETING": "hello"}})
	f.awaitOutput(j, "ready")
	f.awaitRunning(j)
	f.wantPull(j, stint.PullOptions{}, map[string]string{"partial.txt": "half\n"})

	var stdout, stderr bytes.Buffer
	argv := []string{"sh", "-c", `cat - README; echo "$GREETING $1"; echo oops >&2; exit 7`, "sh", "a b;$c"}
	code, err := j.Exec(f.ctx, "", argv, driver.Streams{Stdin: strings.NewReader("input\n"), Stdout: &stdout, Stderr: &stderr})
	f.check(err)
	if code != 7 {
		f.Errorf("the exit code is %d, want 7", code)
	}
	f.wantText("standard output", stdout.String(), "input\na project\nhello a b;$c\n")
	f.wantText("standard error", stderr.String(), "oops\n")

	// The job may end before this command's own exit code gets back.
	_, _ = j.Exec(f.ctx, "main-0", []string{"touch", "go"}, driver.Streams{Stdout: &stdout, Stderr: &stderr})
	f.wantEnd(j, job.Succeeded, 0)
	_, err = j.Exec(f.ctx, "", []string{"true"}, driver.Streams{Stdout: &stdout, Stderr: &stderr})
	f.wantError(err, job.ErrState, "exec in a job that has ended")
}

func attach(f *fixture) {
	var shown bytes.Buffer
	size := make(chan driver.TerminalSize, 1)
	size <- driver.TerminalSize{Columns: 80, Rows: 24}
	streams := driver.Streams{Stdin: strings.NewReader("hello\n"), Stdout: &shown, Stderr: &shown, Terminal: size}
	spec := job.Spec{Interactive: true, Command: job.Script(`echo ready; read -r line; test -t 0; echo "got $line"`)}
	if !f.supports(driver.Interactive, spec) {
		f.wantError(f.submit(job.Spec{Command: job.Args("true")}).Attach(f.ctx, streams), job.ErrUnsupported, "attaching")
		return
	}
	j := f.submit(spec)
	f.awaitOutput(j, "ready")
	f.awaitRunning(j)
	f.check(j.Attach(f.ctx, streams))
	if text := shown.String(); !strings.Contains(text, "ready") || !strings.Contains(text, "got hello") {
		f.Errorf("the terminal shows %q, want the earlier output and the answer", text)
	}
	f.wantEnd(j, job.Succeeded, 0)
}

// echoServer prints its port and answers each connection with the first line that it gets, in capitals.
const echoServer = `command -v python3 >/dev/null || { echo "0 is the port"; exit; }
exec python3 -uc 'import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], "is the port")
while True:
    conn = server.accept()[0]
    conn.sendall(conn.makefile("rb").readline().upper())'`

func dial(f *fixture) {
	if !f.has(driver.Exec) {
		return // the case Exec checks the refusal
	}
	j := f.submit(job.Spec{Command: job.Script(echoServer)})
	var port int
	_, err := fmt.Sscan(f.awaitOutput(j, "is the port"), &port)
	f.check(err)
	if port == 0 {
		f.Skip("the job has no python3 to listen with")
	}
	f.awaitRunning(j)
	conn, err := j.Dial(f.ctx, "", port)
	f.check(err)
	defer conn.Close()
	defer context.AfterFunc(f.ctx, func() { conn.Close() })()
	_, err = io.WriteString(conn, "hello\n")
	f.check(err)
	reply, err := bufio.NewReader(conn).ReadString('\n')
	f.check(err)
	f.wantText("the reply", reply, "HELLO\n")
}
