package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/present"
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
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "do not ask")
	return a.onJobs(cmd, (*stint.Client).FindOnly, func(ctx context.Context, j *stint.Job) error {
		if unconfirmed := j.Seen().Unconfirmed; unconfirmed != nil && unconfirmed.Reason == job.ReasonUnknownCluster && !force {
			return fmt.Errorf("kept %s: %s; %s", j.ID(), unconfirmed.Message, unconfirmed.Fix)
		}
		if !force && a.canAsk() {
			if err := a.askBeforeDeleting(ctx, j); err != nil {
				return err
			}
		}
		return a.done(j.Delete(ctx), "deleted %s", j.ID())
	})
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

func (a *app) pruneCommand() *cobra.Command {
	var options stint.PruneOptions
	cmd := &cobra.Command{
		Use:     "prune --older-than AGE",
		Short:   "Delete ended jobs, and the code and environments that no job uses any more",
		Example: "  stint prune --older-than 7d",
		Args:    noArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("older-than") {
				return usagef("prune needs --older-than, such as 7d, or 0 for every job that has ended")
			}
			return nil
		},
		RunE: a.withClient(func(ctx context.Context, client *stint.Client) error {
			pruned, err := client.Prune(ctx, options)
			if err != nil && len(pruned.Deleted)+pruned.Environments == 0 {
				return err
			}
			verb := "deleted"
			if options.DryRun {
				verb = "would delete"
			}
			a.sayf("%s %s", verb, words.Count(len(pruned.Deleted), "job"))
			if pruned.Environments > 0 {
				a.sayf("%s %s that no job uses", verb, words.Count(pruned.Environments, "cached environment"))
			}
			if n := len(pruned.Spared); n > 0 {
				a.sayf("spared %s whose results or checkpoints were never pulled (%s): fetch them with `stint pull --all`, or use --force",
					words.Count(n, "job"), present.Shorten(strings.Join(pruned.Spared, ", "), 120))
			}
			return cmp.Or(err, a.print(pruned, func() error {
				for _, id := range pruned.Deleted {
					a.printf("%s\n", present.Safe(id))
				}
				return nil
			}))
		}),
	}
	flags := cmd.Flags()
	durationFlag(flags, (*job.Duration)(&options.OlderThan), "older-than", "delete the jobs that ended at least this `age` ago")
	flags.BoolVar(&options.Force, "force", false, "also delete jobs whose results or checkpoints were never pulled")
	flags.BoolVar(&options.Foreign, "foreign", false, "also delete jobs that stint did not submit")
	flags.BoolVar(&options.DryRun, "dry-run", false, "only say what would be deleted")
	return cmd
}
