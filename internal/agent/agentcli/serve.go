package agentcli

import (
	"context"
	"flag"
	"io"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/stintml/stint/internal/storage/remote"
)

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
