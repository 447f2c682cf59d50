// Command stint runs training jobs on this machine, Kubernetes, Slurm, AWS Batch or OCI.
package main

import (
	"context"
	"os"

	"github.com/stintml/stint/backend/all"
	"github.com/stintml/stint/backend/local"
	"github.com/stintml/stint/internal/cli"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == local.SchedulerCommand {
		os.Exit(local.RunScheduler(context.Background(), os.Args[2:]))
	}
	os.Exit(cli.Main(all.Backends(), os.Args[1:]))
}
