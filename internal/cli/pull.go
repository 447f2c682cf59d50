package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/internal/protocol/jobdir"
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
Its checkpoints go to stint-out/ID/checkpoints/, and the results of one attempt to stint-out/ID/.attempts/N/.
A pull that was cut short goes on where it stopped. A local file that differs is never replaced without --force.`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("attempt") && options.Attempt < 1 {
				return usagef("--attempt counts from 1")
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&to, "to", "", "the `folder` to fill (default stint-out/ID)")
	cmd.Flags().StringArrayVar(&options.Only, "only", nil, "fetch only what matches this `glob`")
	cmd.Flags().BoolVar(&options.Checkpoints, "checkpoint", false, "fetch the checkpoint folder in place of the results")
	cmd.Flags().BoolVar(&options.All, "all", false, "fetch the results and the checkpoints")
	cmd.Flags().IntVar(&options.Attempt, "attempt", 0, "fetch the results as attempt `N` left them, where the target still has them")
	cmd.Flags().BoolVar(&options.Force, "force", false, "replace local files that differ")
	return a.onJob(cmd, func(ctx context.Context, j *stint.Job) error {
		pulled, err := a.pull(ctx, j, to, options)
		switch {
		case err != nil:
			return err
		case pulled.Files == 0 && len(pulled.Gone) > 0:
			return job.Errorf(job.ErrNotFound, "%s no longer has any result as attempt %d left it: `stint pull %[1]s` fetches them as they are now", j.ID(), options.Attempt)
		case pulled.Files == 0 && len(options.Only) > 0:
			return job.Errorf(job.ErrNotFound, "no file of %s matches --only", j.ID())
		case pulled.Files == 0 && options.Checkpoints:
			a.sayf("%s has no checkpoints", j.ID())
		case pulled.Files == 0 && options.Attempt > 0:
			a.sayf("attempt %d of %s left no results", options.Attempt, j.ID())
		case pulled.Files == 0 && !j.Seen().State.Final():
			a.sayf("%s has no results yet", j.ID())
		case pulled.Files == 0:
			a.sayf("%s has no results", j.ID())
		}
		for _, warning := range j.Seen().Warnings {
			a.say(warning)
		}
		return a.printData(pulled)
	})
}

// pull fetches into dir, or the job's folder under stint-out, and says what came.
func (a *app) pull(ctx context.Context, j *stint.Job, dir string, options stint.PullOptions) (stint.Pulled, error) {
	ours := dir == ""
	if ours {
		var err error
		if dir, err = defaultPullDir(ctx, j, options); err != nil {
			return stint.Pulled{}, err
		}
	}
	pulled, err := j.Pull(ctx, dir, options)
	fetched := pulled.Files > 0 && !pulled.TooLarge
	if ours && fetched {
		err = cmp.Or(err, ignoreInGit(resultsFolder))
	}
	if err == nil && fetched {
		a.sayf("%s (%s) in %s", words.Count(pulled.Files, "file"), present.Size(pulled.Bytes), dir)
	}
	if n := len(pulled.Gone); n > 0 {
		a.sayf("left out %s that later attempts changed or deleted: %s", words.Count(n, "file"), present.Shorten(strings.Join(pulled.Gone, ", "), 120))
	}
	if err == nil && len(pulled.Left) > 0 {
		a.sayf("%s also has %s: %s", j.ID(), describeWork(pulled.Left), pullCommandFor(j.ID(), pulled.Left))
	}
	return pulled, err
}

// defaultPullDir keeps the checkpoints and each attempt's results apart from the results as they are now.
func defaultPullDir(ctx context.Context, j *stint.Job, options stint.PullOptions) (string, error) {
	id := j.ID()
	if !job.ValidID(id) {
		id = naming.Label(id, 63)
	}
	dir := filepath.Join(resultsFolder, id)
	if sweep, trial, ok := job.SplitTrialID(id); ok {
		dir = filepath.Join(resultsFolder, sweep, "trial-"+strconv.Itoa(trial))
	}
	if options.Checkpoints {
		results, err := j.Files(ctx, stint.PullOptions{})
		if errors.Is(err, job.ErrNotFound) {
			err = nil // pulling the checkpoints says what became of the files
		}
		return filepath.Join(dir, stint.CheckpointsFolder(results)), err
	}
	if options.Attempt > 0 {
		return filepath.Join(dir, jobdir.EarlierAttempts, strconv.Itoa(options.Attempt)), nil
	}
	return dir, nil
}

func ignoreInGit(dir string) error {
	name := filepath.Join(dir, ".gitignore")
	if _, err := os.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.WriteFile(name, []byte("*\n"), 0o666)
}

// describeWork names what a job holds, as in "results (3 files, 1.2 MiB) and checkpoints (1 file, 400 MiB)".
func describeWork(work []job.Work) string {
	var parts []string
	for _, w := range work {
		name := string(w.Part)
		if w.Part == job.PartAttempts {
			name = "results of earlier attempts"
		}
		parts = append(parts, fmt.Sprintf("%s (%s, %s)", name, words.Count(w.Files, "file"), present.Size(w.Bytes)))
	}
	return strings.Join(parts, " and ")
}

// pullCommandFor returns the shortest command that fetches all of the work.
func pullCommandFor(id string, work []job.Work) string {
	command := "stint pull " + id
	switch {
	case !slices.ContainsFunc(work, func(w job.Work) bool { return w.Part == job.PartCheckpoints }):
		return command
	case len(work) == 1:
		return command + " --checkpoint"
	}
	return command + " --all"
}

// unpulledWork returns what an ended job holds, and sets its status to match. If the
// target's storage is slow or closed to the user, the status keeps what the job's records say.
func unpulledWork(ctx context.Context, j *stint.Job, status *job.Status) []job.Work {
	if !status.State.Final() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	work, err := j.Unpulled(ctx)
	if err == nil {
		status.Unpulled = len(work) > 0
	}
	return work
}
