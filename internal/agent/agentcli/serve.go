package agentcli

import (
	"context"
	"flag"
	"os"
	"os/signal"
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
