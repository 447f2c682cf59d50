package cli

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/job"
)

func (a *app) pruneCommand() *cobra.Command {
	var options stint.PruneOptions
	var age job.Duration
	cmd := &cobra.Command{
		Use:     "prune --older-than AGE",
		Short:   "Delete ended jobs, and what no job uses any more",
		Example: "  stint prune --older-than 7d",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("older-than") {
				return usagef("prune needs --older-than, such as 7d, or 0 for every job that has ended")
			}
			client, err := a.client()
			if err != nil {
				return err
			}
			options.OlderThan = age.Std()
			pruned, err := client.Prune(cmd.Context(), options)
			if err != nil && len(pruned.Deleted) == 0 {
				return err
			}
			verb := "deleted"
			if options.DryRun {
				verb = "would delete"
			}
			a.sayf("%s %s", verb, present.Count(len(pruned.Deleted), "job"))
			if n := len(pruned.Spared); n > 0 {
				a.sayf("spared %s whose results or checkpoints were never pulled (%s): fetch them with `stint pull --all`, or use --force",
					present.Count(n, "job"), present.Shorten(strings.Join(pruned.Spared, ", "), 120))
			}
			return cmp.Or(err, a.print(pruned, func() error {
				for _, id := range pruned.Deleted {
					a.printf("%s\n", present.Safe(id))
				}
				return nil
			}))
		},
	}
	flags := cmd.Flags()
	durationFlag(flags, &age, "older-than", "delete the jobs that ended at least this `age` ago")
	flags.BoolVar(&options.Force, "force", false, "also delete jobs whose results or checkpoints were never pulled")
	flags.BoolVar(&options.Foreign, "foreign", false, "also delete jobs that stint did not submit")
	flags.BoolVar(&options.DryRun, "dry-run", false, "only say what would be deleted")
	return cmd
}
