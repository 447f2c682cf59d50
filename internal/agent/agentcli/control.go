package agentcli

import (
	"context"
	"errors"
	"flag"
	"io"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"golang.org/x/term"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

// parseAddress parses the flags that name an agent, along with those already in flags.
func parseAddress(flags *flag.FlagSet, args []string, operands int) (control.Address, error) {
	var a control.Address
	flags.StringVar(&a.Root, "root", "", "")
	flags.StringVar(&a.Job, "job", "", "")
	flags.StringVar(&a.Replica, "replica", "", "")
	if err := parse(flags, args, operands); err != nil {
		return a, err
	}
	if a.Root == "" || a.Job == "" {
		return a, usagef("--root and --job are needed")
	}
	return a, nil
}

func dialAgent(ctx context.Context, flags *flag.FlagSet, args []string, operands int) (net.Conn, error) {
	a, err := parseAddress(flags, args, operands)
	if err != nil {
		return nil, err
	}
	return control.Dial(ctx, a)
}

func execCommand(ctx context.Context, args []string) (int, error) {
	var flags flag.FlagSet
	tty := flags.Bool("tty", false, "")
	conn, err := dialAgent(ctx, &flags, args, anyNumber)
	if err != nil {
		return 0, err
	}
	streams, restore := ownStreams(*tty)
	defer restore()
	return control.Exec(ctx, conn, flags.Args(), streams)
}

func attachCommand(ctx context.Context, args []string) (int, error) {
	var flags flag.FlagSet
	tty := flags.Bool("tty", false, "")
	conn, err := dialAgent(ctx, &flags, args, 0)
	if err != nil {
		return 0, err
	}
	streams, restore := ownStreams(*tty)
	defer restore()
	return 0, control.Attach(ctx, conn, streams)
}

// ownStreams returns this process's streams. With tty, its terminal is made raw
// until restore is called, so that every key reaches the job's.
func ownStreams(tty bool) (streams driver.Streams, restore func()) {
	streams = driver.Streams{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	if !tty {
		return streams, func() {}
	}
	fd := int(os.Stdin.Fd())
	sizes := make(chan driver.TerminalSize)
	resized := make(chan os.Signal, 1)
	streams.Terminal = sizes
	signal.Notify(resized, syscall.SIGWINCH)
	go func() {
		for ; ; <-resized {
			columns, rows, _ := term.GetSize(fd) // the agent chooses in place of zeros
			sizes <- driver.TerminalSize{Columns: uint16(columns), Rows: uint16(rows)}
		}
	}()
	before, err := term.MakeRaw(fd)
	if err != nil {
		return streams, func() {}
	}
	return streams, func() { _ = term.Restore(fd, before) }
}

func stopCommand(ctx context.Context, args []string) (int, error) {
	var flags flag.FlagSet
	reason := flags.String("reason", string(job.ReasonCancelled), "")
	message := flags.String("message", "", "")
	conn, err := dialAgent(ctx, &flags, args, 0)
	if err != nil {
		return 0, err
	}
	return 0, control.Stop(ctx, conn, job.Reason(*reason), *message)
}

func scaleCommand(ctx context.Context, args []string) (int, error) {
	var flags flag.FlagSet
	a, err := parseAddress(&flags, args, 1)
	if err != nil {
		return 0, err
	}
	workers, err := strconv.Atoi(flags.Arg(0))
	if err != nil {
		return 0, usagef("%q is not a number of workers", flags.Arg(0))
	}
	conn, err := control.Dial(ctx, a)
	if err != nil {
		return 0, err
	}
	return 0, control.Scale(ctx, conn, workers)
}

func syncCommand(ctx context.Context, args []string) (int, error) {
	conn, err := dialAgent(ctx, new(flag.FlagSet), args, 0)
	if err != nil {
		return 0, err
	}
	return 0, control.Sync(ctx, conn)
}

func releaseCommand(ctx context.Context, args []string) (int, error) {
	conn, err := dialAgent(ctx, new(flag.FlagSet), args, 0)
	if errors.Is(err, job.ErrState) {
		return 0, nil // it has left already
	}
	if err != nil {
		return 0, err
	}
	return 0, control.Release(ctx, conn)
}

func connectCommand(ctx context.Context, args []string) (int, error) {
	a, err := parseAddress(new(flag.FlagSet), args, 0)
	if err != nil {
		return 0, err
	}
	return 0, control.Bridge(ctx, a, os.Stdin, os.Stdout)
}

func serveCommand(ctx context.Context, args []string) (int, error) {
	var flags flag.FlagSet
	if err := parse(&flags, args, 1); err != nil {
		return 0, err
	}
	// However the connection ends, the commands that it started are ended and half-written files removed.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	return 0, remote.Serve(ctx, flags.Arg(0), os.Stdin, os.Stdout)
}

func dialCommand(ctx context.Context, args []string) (int, error) {
	var flags flag.FlagSet
	if err := parse(&flags, args, 1); err != nil {
		return 0, err
	}
	if port, err := strconv.ParseUint(flags.Arg(0), 10, 16); err != nil || port == 0 {
		return 0, usagef("%q is not a port", flags.Arg(0))
	}
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort("127.0.0.1", flags.Arg(0)))
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	_, err = io.Copy(os.Stdout, conn)
	return 0, err
}
