// Package rsh runs a shell command on another replica, as MPI launchers expect
// of ssh. Both ends prove over TLS 1.3 that they hold the job's key.
package rsh

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/jobkey"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/protocol/wire"
)

const (
	// protocol is negotiated in the handshake, so that another version is refused there.
	protocol = "stint-rsh/1"
	// handshakeTimeout is how long an unauthenticated caller can hold a connection.
	handshakeTimeout = 30 * time.Second
	// drainTimeout is how long output is awaited from what a finished command left running.
	drainTimeout = time.Second
)

// The kinds of frame.
const (
	frameCommand  = 'c'
	frameInput    = 'i'
	frameInputEnd = 'd'
	frameOutput   = 'o'
	frameErrors   = 'e'
	frameExit     = 'x'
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
	frames := wire.NewFramer(conn)
	kind, command, err := frames.Receive()
	if err != nil || kind != frameCommand {
		return
	}
	_ = conn.SetDeadline(time.Time{})

	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", string(command))
	cmd.Env = environ
	cmd.Stdout = frames.Writer(frameOutput)
	cmd.Stderr = frames.Writer(frameErrors)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGHUP) }
	cmd.WaitDelay = drainTimeout
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		fmt.Fprintf(cmd.Stderr, "stint: %v\n", err)
		_ = frames.Send(frameExit, []byte{launch.ExitCannotRun})
		return
	}
	go func() {
		defer hangUp()
		feed(stdin, frames)
	}()
	_ = cmd.Wait() // only the exit code matters
	if frames.Send(frameExit, []byte{byte(launch.ExitCode(cmd.ProcessState))}) == nil {
		// Closing with input unread would reset the connection, and lose the end of the output.
		<-ctx.Done()
	}
}

// feed passes on the caller's input until the caller goes away.
func feed(stdin io.WriteCloser, frames *wire.Framer) {
	for {
		kind, data, err := frames.Receive()
		switch {
		case err != nil:
			return
		case kind == frameInput:
			_, _ = stdin.Write(data) // The command need not read it.
		case kind == frameInputEnd:
			stdin.Close()
		}
	}
}
