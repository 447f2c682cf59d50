package cli

import (
	"github.com/spf13/cobra"
)

func (a *app) execCommand() *cobra.Command {
	var replica string
	cmd := &cobra.Command{
		Use:   "exec JOB [--replica R] [-- CMD...]",
		Short: "Run a command or a shell inside a running job",
		Long:  "Run a command, or a shell, in a running job's folder and environment, and exit with its code.",
		Example: `  stint exec train -- nvidia-smi
  stint exec train --replica worker-1`,
		Args:              takes("a job, and optionally -- and a command", 1, -1),
		ValidArgsFunction: a.completeFirstJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			j, err := a.find(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			streams, takeBack, err := a.handOver()
			if err != nil {
				return err
			}
			defer takeBack()
			code, err := j.Exec(cmd.Context(), replica, args[1:], streams)
			if err != nil {
				return err
			}
			return exitWith(code)
		},
	}
	cmd.Flags().StringVar(&replica, "replica", "", "the `replica`, by name or rank (default: rank 0)")
	return cmd
}
