package cli

import (
	"strconv"

	"github.com/spf13/cobra"
)

func (a *app) priorityCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "priority JOB N",
		Short:             "Change a job's priority; higher goes first",
		Args:              takes("a job and a number", 2, 2),
		ValidArgsFunction: a.completeFirstJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			priority, err := strconv.Atoi(args[1])
			if err != nil {
				return usagef("the priority %q is not a whole number", args[1])
			}
			j, err := a.find(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return a.done(j.SetPriority(cmd.Context(), priority), "%s has priority %d", j.ID(), priority)
		},
	}
}
