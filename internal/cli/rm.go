package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/job"
)

func (a *app) rmCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:               "rm JOB...",
		Aliases:           []string{"delete"},
		Short:             "Delete jobs with their logs and results",
		Long:              "Delete jobs with their logs and results, stopping them first if need be.\nOn a terminal it asks before deleting results that were never pulled.",
		Args:              someJobs,
		ValidArgsFunction: a.completeJobs,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			return a.forEach(ctx, args, (*stint.Client).FindOnly, func(j *stint.Job) error {
				status := j.Seen()
				if doubt := status.Unconfirmed; doubt != nil && doubt.Reason == job.ReasonUnknownCluster && !force {
					return fmt.Errorf("kept %s: %s; %s", j.ID(), doubt.Message, doubt.Fix)
				}
				risk := ""
				if status.Unpulled {
					risk = "has results that were never pulled"
				} else if !status.State.Final() && status.StartedAt != nil {
					risk = "has not ended, and its results would be lost"
				}
				if risk != "" && !force && a.canAsk() && !a.confirm(ctx, fmt.Sprintf("%s (%s) %s. Delete it?", j.ID(), status.Name, risk)) {
					return fmt.Errorf("kept %s: `stint pull %[1]s` fetches its results", j.ID())
				}
				return a.done(j.Delete(ctx), "deleted %s", j.ID())
			})
		},
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "do not ask")
	return cmd
}
