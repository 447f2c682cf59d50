package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
)

func (a *app) retryCommand() *cobra.Command {
	var options stint.RetryOptions
	cmd := &cobra.Command{
		Use:   "retry JOB",
		Short: "Submit an ended job again, with the same snapshot",
		Long: `Submit an ended job again, with the same snapshot, and print the new job's ID. The
environment and secrets are read from this shell. For a sweep, it reruns the trials that did not succeed.`,
	}
	a.onJob(cmd, func(ctx context.Context, old *stint.Job) error {
		j, err := old.Retry(ctx, options)
		if err != nil {
			return err
		}
		if options.Attached {
			return a.follow(ctx, j, followOptions{})
		}
		return a.printSubmitted(j)
	})
	cmd.Flags().BoolVar(&options.Resume, "resume", false, "start from a copy of the job's results and checkpoints")
	cmd.Flags().BoolVar(&options.Attached, "follow", false, "follow the new job's logs, fetch its results and exit with its code, as run does")
	return cmd
}
