package cli

import (
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stintml/stint/job"
)

func (a *app) scaleCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "scale JOB N",
		Short: "Change the number of nodes of an elastic job",
		Example: `  stint scale train 4
  stint scale train +1
  stint scale train -2`,
		Args:              takes("a job and N, +N or -N", 2, 2),
		ValidArgsFunction: a.completeFirstJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			workers, err := strconv.Atoi(args[1])
			if err != nil {
				return usagef("%q is not N, +N or -N", args[1])
			}
			j, err := a.find(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if strings.ContainsAny(args[1], "+-") {
				workers += currentWorkers(j.Seen())
			}
			return a.done(j.Scale(cmd.Context(), workers), "scaling %s to %d", j.ID(), workers)
		},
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
	if cmd, _, err := root.Find(rest); err != nil || cmd.Name() != "scale" && cmd.Name() != "priority" {
		return args
	}
	return append(rest, "--", args[i])
}
