package cli

import (
	"github.com/spf13/cobra"

	"github.com/stintml/stint"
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
