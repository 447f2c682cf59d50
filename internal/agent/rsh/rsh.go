// Package rsh runs a shell command on another replica, as MPI launchers expect
// of ssh. Both ends prove over TLS 1.3 that they hold the job's key. The command
// then travels as an exec request of package control.
package rsh

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/agent/jobkey"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/base/wire"
	"github.com/stintml/stint/internal/protocol/control"
)

const (
	// protocol is negotiated in the handshake, so that another version is refused there.
	protocol = "stint-rsh/2"
	// handshakeTimeout is how long an unauthenticated caller can hold a connection.
	handshakeTimeout = 30 * time.Second
	// drainTimeout is how long output is awaited from what a finished command left running.
	drainTimeout = time.Second
)

// Serve runs, with `sh -c` and in environ, the commands that holders of key
// send. It returns when the listener is closed. A command whose caller goes
// away gets SIGHUP.
func Serve(ctx context.Context, listener net.Listener, key []byte, environ []string) error {
	config, err := jobkey.Config(key, protocol)
	if err != nil {
		return err
	}
	// Under nohup the commands would inherit that SIGHUP is ignored. One that is caught is not inherited.
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	wire.Accept(listener, func(conn net.Conn) { go serve(ctx, tls.Server(conn, config), environ) })
	return nil
}

func serve(ctx context.Context, conn *tls.Conn, environ []string) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	if conn.HandshakeContext(ctx) != nil {
		return
	}
	_ = conn.SetDeadline(time.Time{})
	err := control.Answer(ctx, conn, func(ctx context.Context, req control.Request, streams driver.Streams) (int, error) {
		return run(ctx, strings.Join(req.Argv, " "), environ, streams), nil
	})
	if err == nil {
		// Closing with input unread would reset the connection and lose the end of the output, so the caller closes first.
		_, _ = io.Copy(io.Discard, conn)
	}
}

// run returns the command's exit code.
func run(ctx context.Context, command string, environ []string, streams driver.Streams) int {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", command)
	cmd.Env = environ
	cmd.Stdout = streams.Stdout
	cmd.Stderr = streams.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGHUP) }
	cmd.WaitDelay = drainTimeout
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		fmt.Fprintf(cmd.Stderr, "stint: %v\n", err)
		return launch.ExitCannotRun
	}
	go func() {
		if _, err := io.Copy(stdin, streams.Stdin); err == nil {
			stdin.Close()
		}
		_, _ = io.Copy(io.Discard, streams.Stdin) // the command need not read it all
	}()
	_ = cmd.Wait() // only the exit code matters
	return shell.ExitCode(cmd.ProcessState)
}

// Command is a shell command to run on another replica.
type Command struct {
	Text           string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Timeout is how long the server may take to come up.
	Timeout time.Duration
}

// Run runs a command on the server at address and returns its exit code.
func Run(ctx context.Context, address string, key []byte, command Command) (int, error) {
	config, err := jobkey.Config(key, protocol)
	if err != nil {
		return 0, err
	}
	raw, err := Await(ctx, address, command.Timeout)
	if err != nil {
		return 0, err
	}
	defer raw.Close()
	conn := tls.Client(raw, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		return 0, fmt.Errorf("connecting to %s: %w", address, err)
	}
	streams := driver.Streams{Stdin: command.Stdin, Stdout: command.Stdout, Stderr: command.Stderr}
	code, err := control.Exec(ctx, conn, []string{command.Text}, streams)
	if err != nil {
		return 0, fmt.Errorf("running a command on %s: %w", address, err)
	}
	return code, nil
}

// Await connects to a server that may not listen yet, or whose name may not resolve yet.
func Await(ctx context.Context, address string, timeout time.Duration) (conn net.Conn, err error) {
	deadline := time.Now().Add(timeout)
	dialer := net.Dialer{Timeout: handshakeTimeout}
	err = backoff.Poll(ctx, 5*time.Millisecond, 250*time.Millisecond, func() (done bool, err error) {
		conn, err = dialer.DialContext(ctx, "tcp", address)
		if err != nil && time.Now().Before(deadline) {
			return false, nil
		}
		return true, err
	})
	return conn, err
}

// ParseArgs reads the arguments of ssh, whose options may stand on either side
// of the host and mean nothing here.
func ParseArgs(args []string) (host, command string, err error) {
	const optionsWithValue = "BbcDEeFIiJLlmOopQRSWw"
	for len(args) > 0 {
		word := args[0]
		isOption := len(word) > 1 && word[0] == '-'
		if !isOption && host != "" {
			break
		}
		args = args[1:]
		if !isOption {
			host = word[strings.LastIndexByte(word, '@')+1:]
		} else if strings.IndexAny(word, optionsWithValue) == len(word)-1 && len(args) > 0 {
			args = args[1:]
		}
	}
	if host == "" || len(args) == 0 {
		return "", "", errors.New("it takes a host and a command")
	}
	return host, strings.Join(args, " "), nil
}
