package cli

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

func (a *app) holdCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "hold JOB...", Short: "Keep waiting jobs from starting"}
	return a.onJobs(cmd, (*stint.Client).FindOnly, func(ctx context.Context, j *stint.Job) error {
		return a.done(j.Hold(ctx), "held %s", j.ID())
	})
}

func (a *app) releaseCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "release JOB...", Short: "Let held jobs start"}
	return a.onJobs(cmd, (*stint.Client).Find, func(ctx context.Context, j *stint.Job) error {
		if seen := j.Seen(); seen.Sweep == nil && seen.State == job.Queued {
			return a.done(j.Release(ctx), "%s was not held", j.ID())
		}
		return a.done(j.Release(ctx), "released %s", j.ID())
	})
}

func (a *app) priorityCommand() *cobra.Command {
	var priority int
	cmd := &cobra.Command{
		Use:     "priority JOB N",
		Short:   "Change a job's priority; higher goes first",
		Args:    takes("a job and a number", 2, 2),
		PreRunE: readNumber(&priority, "the priority %q is not a whole number"),
	}
	return a.onJob(cmd, func(ctx context.Context, j *stint.Job) error {
		return a.done(j.SetPriority(ctx, priority), "%s has priority %d", j.ID(), priority)
	})
}

func (a *app) scaleCommand() *cobra.Command {
	var workers int
	cmd := &cobra.Command{
		Use:   "scale JOB N",
		Short: "Change the number of nodes of an elastic job",
		Example: `  stint scale train 4
  stint scale train +1
  stint scale train -2`,
		Args:    takes("a job and N, +N or -N", 2, 2),
		PreRunE: readNumber(&workers, "%q is not N, +N or -N"),
	}
	return a.onJob(cmd, func(ctx context.Context, j *stint.Job) error {
		if strings.ContainsAny(cmd.Flags().Arg(1), "+-") {
			workers += currentWorkers(j.Seen())
		}
		return a.done(j.Scale(ctx, workers), "scaling %s to %d", j.ID(), workers)
	})
}

// readNumber parses the argument that follows the job.
func readNumber(into *int, complaint string) func(*cobra.Command, []string) error {
	return func(_ *cobra.Command, args []string) (err error) {
		*into, err = strconv.Atoi(args[1])
		if err != nil {
			return usagef(complaint, args[1])
		}
		return nil
	}
}

func currentWorkers(status job.Status) int {
	n := 0
	for _, r := range status.Replicas {
		if strings.EqualFold(r.Role, job.RoleWorker) && !r.State.Final() {
			n++
		}
	}
	if n == 0 && status.Spec != nil {
		return status.Spec.Nodes.Min
	}
	return n
}

// shieldNegativeNumber moves the -2 of `scale JOB -2` behind a "--", where it is not taken for a flag.
func shieldNegativeNumber(root *cobra.Command, args []string) []string {
	i := slices.IndexFunc(args, func(arg string) bool {
		_, err := strconv.Atoi(arg)
		return err == nil && arg[0] == '-'
	})
	if i < 0 || slices.Contains(args, "--") {
		return args
	}
	rest := slices.Delete(slices.Clone(args), i, i+1)
	cmd, _, err := root.Find(rest)
	if err != nil || !slices.Contains([]string{"scale", "priority"}, cmd.Name()) {
		return args
	}
	return append(rest, "--", args[i])
}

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
			err := a.forEach(cmd.Context(), args, (*stint.Client).FindOnly, func(ctx context.Context, j *stint.Job) error {
				if state := j.Seen().State; state.Final() {
					a.sayf("%s has already ended (%s)", j.ID(), state)
					return nil
				}
				err := j.Cancel(ctx, reason)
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

// reportCancelled says that a job is cancelled only once it is.
func (a *app) reportCancelled(ctx context.Context, jobs []*stint.Job) {
	// This is enough for a job that has nothing to save to end.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	ended := make([]*job.Status, len(jobs))
	// After an error or the timeout, a job is not known to have ended.
	_ = parallel.Each(ctx, jobs, func(ctx context.Context, j *stint.Job) error {
		ended[slices.Index(jobs, j)], _ = j.Wait(ctx)
		return nil
	})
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
