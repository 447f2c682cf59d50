package cli

import (
	"github.com/spf13/cobra"

	"github.com/stintml/stint"
)

func (a *app) cancelCommand() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:               "cancel JOB...",
		Short:             "Stop jobs, keeping their logs and results",
		Args:              someJobs,
		ValidArgsFunction: a.completeJobs,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.forEach(cmd.Context(), args, (*stint.Client).FindOnly, func(j *stint.Job) error {
				if state := j.Seen().State; state.Final() {
					a.sayf("%s has already ended (%s)", j.ID(), state)
					return nil
				}
				return a.done(j.Cancel(cmd.Context(), reason), "cancelled %s", j.ID())
			})
		},
	}
	cmd.Flags().StringVar(&reason, "reason", "", "`text` to keep with the job")
	return cmd
}

// done confirms an action unless it failed.
func (a *app) done(err error, format string, args ...any) error {
	if err == nil {
		a.sayf(format, args...)
	}
	return err
}
