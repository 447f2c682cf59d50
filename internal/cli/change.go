package cli

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/job"
)

func (a *app) holdCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "hold JOB...",
		Short:             "Keep waiting jobs from starting",
		Args:              someJobs,
		ValidArgsFunction: a.completeJobs,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.forEach(cmd.Context(), args, (*stint.Client).FindOnly, func(j *stint.Job) error {
				return a.done(j.Hold(cmd.Context()), "held %s", j.ID())
			})
		},
	}
}

func (a *app) releaseCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "release JOB...",
		Short:             "Let held jobs start",
		Args:              someJobs,
		ValidArgsFunction: a.completeJobs,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.forEach(cmd.Context(), args, (*stint.Client).Find, func(j *stint.Job) error {
				return a.done(j.Release(cmd.Context()), "released %s", j.ID())
			})
		},
	}
}

func (a *app) priorityCommand() *cobra.Command {
	var priority int
	cmd := &cobra.Command{
		Use:   "priority JOB N",
		Short: "Change a job's priority; higher goes first",
		Args:  takes("a job and a number", 2, 2),
		PreRunE: func(cmd *cobra.Command, args []string) (err error) {
			if priority, err = strconv.Atoi(args[1]); err != nil {
				return usagef("the priority %q is not a whole number", args[1])
			}
			return nil
		},
	}
	a.onJob(cmd, func(ctx context.Context, j *stint.Job) error {
		return a.done(j.SetPriority(ctx, priority), "%s has priority %d", j.ID(), priority)
	})
	return cmd
}

func (a *app) scaleCommand() *cobra.Command {
	var workers int
	cmd := &cobra.Command{
		Use:   "scale JOB N",
		Short: "Change the number of nodes of an elastic job",
		Example: `  stint scale train 4
  stint scale train +1
  stint scale train -2`,
		Args: takes("a job and N, +N or -N", 2, 2),
		PreRunE: func(cmd *cobra.Command, args []string) (err error) {
			if workers, err = strconv.Atoi(args[1]); err != nil {
				return usagef("%q is not N, +N or -N", args[1])
			}
			return nil
		},
	}
	a.onJob(cmd, func(ctx context.Context, j *stint.Job) error {
		if strings.ContainsAny(cmd.Flags().Arg(1), "+-") {
			workers += currentWorkers(j.Seen())
		}
		return a.done(j.Scale(ctx, workers), "scaling %s to %d", j.ID(), workers)
	})
	return cmd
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
