package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/job"
)

// autoPullLimit is the most that an attached run fetches unasked.
const autoPullLimit = 1 << 30

// collect brings back the results of an ended job and, if asked, then deletes it.
func (a *app) collect(ctx context.Context, j *stint.Job, status *job.Status, remove bool) error {
	var err error
	if status.Ephemeral {
		err = a.collectEphemeral(ctx, j)
	} else {
		err = a.collectStored(ctx, j, status, remove)
	}
	if err != nil || !remove {
		return err
	}
	if work, err := j.Unpulled(ctx); err != nil || len(work) > 0 {
		return errors.Join(err, fmt.Errorf("the job is kept, since not all its files are here: `%s` fetches them", pullCommandFor(j.ID(), work)))
	}
	return j.Delete(ctx)
}

// collectStored brings back files that the target keeps: all of them before the job is removed, and otherwise results of a modest size.
func (a *app) collectStored(ctx context.Context, j *stint.Job, status *job.Status, remove bool) error {
	var pulled stint.Pulled
	var err error
	if status.StartedAt != nil || status.Unpulled {
		options := stint.PullOptions{MaxBytes: autoPullLimit}
		if remove {
			options = stint.PullOptions{All: status.Spec == nil || !status.Spec.NoResults}
		}
		pulled, err = a.pull(ctx, j, "", options)
	}
	switch {
	case errors.Is(err, job.ErrUnsupported):
		if !status.Foreign && status.Spec != nil {
			a.printError(err)
		}
	case err != nil:
		return fmt.Errorf("%w\nthe job is kept: try again with `stint pull %s`", err, j.ID())
	case pulled.TooLarge:
		a.sayf("the results are %s in %s, so they were not fetched: stint pull %s", present.Size(pulled.Bytes), present.Count(pulled.Files, "file"), j.ID())
	}
	return nil
}

// collectEphemeral brings back every file of an ended job or trial, whatever the size, from a target
// that cannot keep them. That also frees the job's nodes.
func (a *app) collectEphemeral(ctx context.Context, j *stint.Job) error {
	status, err := j.Status(ctx)
	// The other replicas' counts of their files may not have come through yet.
	if err == nil && (status.Unpulled || len(status.Replicas) > 1) {
		_, err = a.pull(ctx, j, "", stint.PullOptions{All: true})
	}
	if err == nil || errors.Is(err, job.ErrNotFound) {
		return err
	}
	return fmt.Errorf("%w\n%s keeps its files, and its nodes, until you fetch them with `stint pull --all %[2]s`", err, j.ID())
}

// collectEachTrial returns what to call as each trial of a sweep ends, or nil if the target keeps the trials' files.
func (a *app) collectEachTrial(ctx context.Context, sweep *stint.Job) func(*stint.Job) {
	if !sweep.Seen().Ephemeral {
		return nil
	}
	return func(trial *stint.Job) {
		// The other trials go on, and this one is tried again at the sweep's end.
		if err := a.collectEphemeral(ctx, trial); err != nil && ctx.Err() == nil {
			a.printError(err)
		}
	}
}
