// Command stint runs training jobs on this machine, Kubernetes, Slurm, AWS Batch or OCI.
package main

import (
	"context"
	"os"

	"k8s.io/klog/v2"

	"github.com/stintml/stint/backend/all"
	"github.com/stintml/stint/backend/local"
	"github.com/stintml/stint/internal/cli"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == local.SchedulerCommand {
		os.Exit(local.RunScheduler(context.Background(), os.Args[2:]))
	}
	// client-go logs a cut connection on standard error, even one that stint then makes again.
	klog.SetLogger(klog.Logger{})
	os.Exit(cli.Main(all.Backends(), os.Args[1:]))
}
