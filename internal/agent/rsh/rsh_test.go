package rsh

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/agent/jobkey"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/job"
)

var key = []byte("the key of this job")

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func startServer(t *testing.T, listener net.Listener) string {
	t.Helper()
	go Serve(t.Context(), listener, key, []string{"PATH=" + os.Getenv("PATH"), "NODE=two"}) //nolint:errcheck // clients would fail
	return listener.Addr().String()
}

func TestRunCarriesStreamsAndExitCode(t *testing.T) {
	input := strings.Repeat("\x00\xff line\n", 400_000)
	var stdout, stderr bytes.Buffer
	code, err := Run(t.Context(), startServer(t, listen(t)), key,
		Command{Text: `cat; echo "$NODE" >&2; exit 42`, Stdin: strings.NewReader(input), Stdout: &stdout, Stderr: &stderr})
	if err != nil || code != 42 || stdout.String() != input || stderr.String() != "two\n" {
		t.Errorf("code %d, error %v, %d of %d bytes, stderr %q", code, err, stdout.Len(), len(input), &stderr)
	}
}

func TestServerRefusesWhoeverLacksTheKey(t *testing.T) {
	address := startServer(t, listen(t))
	marker := filepath.Join(t.TempDir(), "ran")
	other, err := jobkey.Certificate([]byte("the key of another job"))
	if err != nil {
		t.Fatal(err)
	}
	for name, config := range map[string]*tls.Config{
		"another key":    {InsecureSkipVerify: true, NextProtos: []string{protocol}, Certificates: []tls.Certificate{other}},
		"no certificate": {InsecureSkipVerify: true, NextProtos: []string{protocol}},
		"plain text":     nil,
	} {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		if config != nil {
			conn = tls.Client(conn, config)
		}
		if _, err := control.Exec(t.Context(), conn, []string{"touch " + marker}, driver.Streams{}); !errors.Is(err, job.ErrUnavailable) {
			t.Errorf("%s was answered: %v", name, err)
		}
		conn.Close()
	}
	if code, err := Run(t.Context(), address, key, Command{Text: "test ! -e " + marker}); err != nil || code != 0 {
		t.Errorf("a stranger's command ran, or the server stopped: code %d, %v", code, err)
	}
}

func TestClientRefusesAServerWithAnotherKey(t *testing.T) {
	_, err := Run(t.Context(), startServer(t, listen(t)), []byte("other"), Command{Text: "true"})
	if err == nil || !strings.Contains(err.Error(), "does not hold this job's key") {
		t.Errorf("got %v", err)
	}
}

func TestCommandIsHungUpOnWhenItsCallerLeaves(t *testing.T) {
	marker := filepath.Join(t.TempDir(), "hung-up")
	ctx, leave := context.WithCancel(t.Context())
	r, w := io.Pipe()
	go func() {
		_, _ = bufio.NewReader(r).ReadString('\n')
		leave()
	}()
	_, _ = Run(ctx, startServer(t, listen(t)), key, Command{Text: "trap 'touch " + marker + "; exit' HUP; echo ready; sleep 60 & wait", Stdout: w, Stderr: io.Discard})
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(marker); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal("the command got no SIGHUP")
		}
	}
}

func TestParseArgs(t *testing.T) {
	for line, want := range map[string]string{
		"-x node proxy --port 1":                          "node|proxy --port 1",
		"-o A=no -oB=no node -p 22 -i key cd /x ; run -a": "node|cd /x ; run -a",
		"-xp 22 me@node true":                             "node|true",
		"-x node":                                         "|",
	} {
		if host, command, _ := ParseArgs(strings.Fields(line)); host+"|"+command != want {
			t.Errorf("%s: got %s|%s, want %s", line, host, command, want)
		}
	}
}

func FuzzParseArgs(f *testing.F) {
	f.Add("-o A=b me@host -p 22 true")
	f.Fuzz(func(t *testing.T, line string) {
		if host, command, err := ParseArgs(strings.Split(line, " ")); err == nil && (host == "" || !strings.HasSuffix(line, command)) {
			t.Errorf("host %q, command %q", host, command)
		}
	})
}
