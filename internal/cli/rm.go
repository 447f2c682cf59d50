package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/job"
)

func (a *app) rmCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:     "rm JOB...",
		Aliases: []string{"delete"},
		Short:   "Delete jobs with their logs, results and checkpoints",
		Long: `Delete jobs with their logs, results and checkpoints, stopping them first if need be.
On a terminal it asks before deleting files that were never pulled. To delete only the jobs that hold none, use prune.`,
		Args:              someJobs,
		ValidArgsFunction: a.completeJobs,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			return a.forEach(ctx, args, (*stint.Client).FindOnly, func(j *stint.Job) error {
				status := j.Seen()
				if unconfirmed := status.Unconfirmed; unconfirmed != nil && unconfirmed.Reason == job.ReasonUnknownCluster && !force {
					return fmt.Errorf("kept %s: %s; %s", j.ID(), unconfirmed.Message, unconfirmed.Fix)
				}
				if !force && a.canAsk() {
					if err := a.askBeforeDeleting(ctx, j); err != nil {
						return err
					}
				}
				return a.done(j.Delete(ctx), "deleted %s", j.ID())
			})
		},
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "do not ask")
	return cmd
}

// askBeforeDeleting returns an error if deleting the job would lose work and the user does not agree to that.
func (a *app) askBeforeDeleting(ctx context.Context, j *stint.Job) error {
	status := j.Seen()
	risk := "has not ended, and its files would be lost"
	rescue := "stint pull " + j.ID() + " --all"
	if status.State.Final() || status.StartedAt == nil {
		work, err := j.Unpulled(ctx)
		switch {
		case err != nil:
			risk = fmt.Sprintf("may have files that were never pulled (%v)", err)
		case len(work) == 0:
			return nil
		default:
			risk = "has " + describeWork(work) + " that were never pulled"
			rescue = pullCommandFor(j.ID(), work)
		}
	}
	if !a.confirm(ctx, fmt.Sprintf("%s (%s) %s. Delete it?", j.ID(), status.Name, risk)) {
		return fmt.Errorf("kept %s: `%s` fetches its files", j.ID(), rescue)
	}
	return nil
}
