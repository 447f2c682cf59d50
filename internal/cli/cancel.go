package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint"
	"github.com/stintml/stint/job"
)

func (a *app) cancelCommand() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   "cancel JOB...",
		Short: "Stop jobs, keeping their logs and results",
		Long: "Stop jobs, keeping their logs and results. A running job gets SIGTERM, and SIGKILL after its grace period.\n" +
			"The command waits only a moment for that, and says which jobs are still stopping.",
		Args:              someJobs,
		ValidArgsFunction: a.completeJobs,
		RunE: func(cmd *cobra.Command, args []string) error {
			var stopping []*stint.Job
			err := a.forEach(cmd.Context(), args, (*stint.Client).FindOnly, func(j *stint.Job) error {
				if state := j.Seen().State; state.Final() {
					a.sayf("%s has already ended (%s)", j.ID(), state)
					return nil
				}
				err := j.Cancel(cmd.Context(), reason)
				if err == nil {
					stopping = append(stopping, j)
				}
				return err
			})
			a.reportCancelled(cmd.Context(), stopping)
			return err
		},
	}
	cmd.Flags().StringVar(&reason, "reason", "", "`text` to keep with the job")
	return cmd
}

// cancelPatience is enough for a job that has nothing to save to end.
const cancelPatience = 2 * time.Second

// reportCancelled says that a job is cancelled only once it is.
func (a *app) reportCancelled(ctx context.Context, jobs []*stint.Job) {
	ctx, cancel := context.WithTimeout(ctx, cancelPatience)
	defer cancel()
	ended := make([]*job.Status, len(jobs))
	var waits errgroup.Group
	waits.SetLimit(16)
	for i, j := range jobs {
		waits.Go(func() error {
			if ctx.Err() == nil {
				ended[i], _ = j.Wait(ctx) // after an error, the job is not known to have ended
			}
			return nil
		})
	}
	_ = waits.Wait()
	for i, status := range ended {
		switch {
		case status == nil:
			a.sayf("stopping %s: `stint wait %[1]s` returns once it has ended", jobs[i].ID())
		case status.State == job.Cancelled:
			a.sayf("cancelled %s", status.ID)
		default:
			a.say(endLine(status))
		}
	}
}

// done confirms an action unless it failed.
func (a *app) done(err error, format string, args ...any) error {
	if err == nil {
		a.sayf(format, args...)
	}
	return err
}
