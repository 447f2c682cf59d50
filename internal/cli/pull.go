package cli

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/naming"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/job"
)

const resultsFolder = "stint-out"

func (a *app) pullCommand() *cobra.Command {
	var options stint.PullOptions
	var to string
	cmd := &cobra.Command{
		Use:   "pull JOB",
		Short: "Fetch a job's results, also while it runs",
		Long: `Fetch the files that a job created or changed, to stint-out/ID/ unless --to says otherwise.
A pull that was cut short goes on where it stopped. A local file that differs is never replaced without --force.`,
		Args:              oneJob,
		ValidArgsFunction: a.completeFirstJob,
		RunE: func(cmd *cobra.Command, args []string) error {
			j, err := a.find(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			pulled, err := a.pull(cmd.Context(), j, to, options)
			switch {
			case err != nil:
				return err
			case pulled.Files == 0 && len(options.Only) > 0:
				return job.Errorf(job.ErrNotFound, "no file of %s matches --only", j.ID())
			case pulled.Files == 0 && options.Checkpoints:
				a.sayf("%s has no checkpoints", j.ID())
			case pulled.Files == 0 && !j.Seen().State.Final():
				a.sayf("%s has no results yet", j.ID())
			case pulled.Files == 0:
				a.sayf("%s has no results", j.ID())
			}
			for _, warning := range j.Seen().Warnings {
				a.say(warning)
			}
			return a.print(pulled, func() error { return nil })
		},
	}
	cmd.Flags().StringVar(&to, "to", "", "the `folder` to fill (default stint-out/ID)")
	cmd.Flags().StringArrayVar(&options.Only, "only", nil, "fetch only what matches this `glob`")
	cmd.Flags().BoolVar(&options.Checkpoints, "checkpoint", false, "fetch the checkpoint folder in place of the results")
	cmd.Flags().BoolVar(&options.Force, "force", false, "replace local files that differ")
	return cmd
}

// pull fetches into dir, or the job's folder under stint-out, and says what came.
func (a *app) pull(ctx context.Context, j *stint.Job, dir string, options stint.PullOptions) (stint.Pulled, error) {
	ours := dir == ""
	if ours {
		dir = defaultResultsDir(j.ID(), options.Checkpoints)
	}
	pulled, err := j.Pull(ctx, dir, options)
	if ours && pulled.Files > 0 && !pulled.TooLarge {
		err = cmp.Or(err, ignoreInGit(resultsFolder))
	}
	if err == nil && pulled.Files > 0 && !pulled.TooLarge {
		a.sayf("%s (%s) in %s", present.Count(pulled.Files, "file"), present.Size(pulled.Bytes), dir)
	}
	return pulled, err
}

func defaultResultsDir(id string, checkpoints bool) string {
	if !job.ValidID(id) {
		id = naming.Label(id, 63)
	}
	dir := filepath.Join(resultsFolder, id)
	if sweep, trial, ok := job.SplitTrialID(id); ok {
		dir = filepath.Join(resultsFolder, sweep, "trial-"+strconv.Itoa(trial))
	}
	if checkpoints {
		return filepath.Join(dir, "checkpoints")
	}
	return dir
}

func ignoreInGit(dir string) error {
	name := filepath.Join(dir, ".gitignore")
	if _, err := os.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.WriteFile(name, []byte("*\n"), 0o666)
}
