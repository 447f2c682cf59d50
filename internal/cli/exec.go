package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
)

func (a *app) execCommand() *cobra.Command {
	var replica string
	cmd := &cobra.Command{
		Use:   "exec JOB [--replica R] [-- CMD...]",
		Short: "Run a command or a shell inside a running job",
		Long:  "Run a command, or a shell, in a running job's folder and environment, and exit with its code.",
		Example: `  stint exec train -- nvidia-smi
  stint exec train --replica worker-1`,
		Args: takes("a job, and optionally -- and a command", 1, -1),
	}
	a.onJob(cmd, func(ctx context.Context, j *stint.Job) error {
		streams, takeBack, err := a.handOver()
		if err != nil {
			return err
		}
		defer takeBack()
		code, err := j.Exec(ctx, replica, cmd.Flags().Args()[1:], streams)
		return cmp.Or(err, exitWith(code))
	})
	cmd.Flags().StringVar(&replica, "replica", "", "the `replica`, by name or rank (default: rank 0)")
	return cmd
}
