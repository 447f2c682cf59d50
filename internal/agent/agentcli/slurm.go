package agentcli

import (
	"context"
	"flag"

	"github.com/stintml/stint/internal/agent/slurmbatch"
)

func slurmBatchCommand(ctx context.Context, args []string) (int, error) {
	var flags flag.FlagSet
	planFile := flags.String("plan", "", "")
	if err := parse(&flags, args, anyNumber); err != nil {
		return 0, err
	}
	if *planFile == "" || flags.NArg() == 0 {
		return 0, usagef("--plan and the srun command are needed")
	}
	return slurmbatch.Run(ctx, *planFile, flags.Args())
}
