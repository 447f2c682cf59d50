package rsh

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/agent/jobkey"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/control"
)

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
