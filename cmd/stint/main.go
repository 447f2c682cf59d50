// Command stint runs training jobs on this machine, Kubernetes, Slurm, AWS Batch or OCI.
package main

import (
	"os"

	"github.com/stintml/stint/backend/all"
	"github.com/stintml/stint/internal/cli"
)

func main() {
	os.Exit(cli.Main(all.Backends(), os.Args[1:]))
}
