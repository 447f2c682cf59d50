package stint

import (
	"context"
	"errors"
	"path"
	"path/filepath"
	"slices"

	"github.com/stintml/stint/job"
)

// pullTrials pulls the trials of an ephemeral sweep one by one, each into its own folder.
// A trial that has ended gives up its nodes once it is pulled, and the rest of the sweep may be waiting for them.
func (j *Job) pullTrials(ctx context.Context, dir string, options PullOptions) (Pulled, error) {
	var trials []*Job
	err := j.persist(ctx, func() (err error) {
		trials, err = j.Trials(ctx)
		return err
	})
	if err != nil {
		return Pulled{}, err
	}
	trials = slices.DeleteFunc(trials, func(trial *Job) bool { return latestAttempt(&trial.seen) < max(options.Attempt, 1) })
	var total Pulled
	var errs []error
	limit := options.MaxBytes
	for _, trial := range trials {
		if trial.seen.State.Final() && !trial.seen.Unpulled {
			continue
		}
		if limit > 0 {
			options.MaxBytes = max(limit-total.Bytes, 1)
		}
		_, number, _ := job.SplitTrialID(trial.ID())
		pulled, err := trial.Pull(ctx, filepath.Join(dir, trialFolder(number)), options)
		total.add(trialFolder(number), pulled)
		if ctx.Err() != nil {
			return total, err
		}
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil || total.Files > 0 {
		return total, err
	}
	// That nothing came may mean that the trials' files are gone, which is an error and not an empty result.
	options.All = false
	_, err = j.Files(ctx, options)
	return total, err
}

// add counts in what was pulled into a subfolder.
func (p *Pulled) add(folder string, more Pulled) {
	p.Files += more.Files
	p.Bytes += more.Bytes
	p.TooLarge = p.TooLarge || more.TooLarge
	for _, name := range more.Conflicts {
		p.Conflicts = append(p.Conflicts, path.Join(folder, name))
	}
	for _, name := range more.Gone {
		p.Gone = append(p.Gone, path.Join(folder, name))
	}
	for _, work := range more.Left {
		p.Left = addWork(p.Left, work)
	}
}
