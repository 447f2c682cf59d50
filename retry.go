package stint

import (
	"context"
	"errors"
	"slices"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/job"
)

// RetryOptions configures [Job.Retry].
type RetryOptions struct {
	// Resume starts the new job from a copy of this one's results and checkpoints.
	Resume bool
	// Attached and Environ are as in [SubmitOptions].
	Attached bool
	Environ  []string
}

// Retry submits an ended job again as a new one, with the same snapshot. The
// environment and secrets are read afresh. Variables that the job inherited and the new one lacks are named
// to [Options.Notify], and in the new job's warnings. For a sweep, it reruns the trials that did not succeed.
func (j *Job) Retry(ctx context.Context, options RetryOptions) (*Job, error) {
	old, err := j.BriefStatus(ctx)
	switch {
	case err != nil:
		return nil, err
	case !old.State.Final():
		return nil, job.Errorf(job.ErrState, "%s is still %s: retry is for jobs that have ended, so wait for it or cancel it", j.ID(), old.State)
	case old.Foreign || old.Spec == nil:
		return nil, job.Errorf(job.ErrUnsupported, "%s was not made from a stint spec, so it cannot be retried: submit its file again", j.ID())
	}
	source, _, _ := job.SplitTrialID(j.ID())
	req := &driver.Request{Spec: overlay(job.Spec{}, *old.Spec), RetryOf: source, Attached: options.Attached}
	spec := &req.Spec
	spec.ID = naming.NewID()
	spec.Hold = false
	spec.Interactive = false
	if options.Resume {
		if old.Sweep != nil {
			return nil, job.Errorf(job.ErrInvalid, "each trial has its own files: resume one, such as %s", job.TrialID(j.ID(), 0))
		}
		if err := j.checkResumable(ctx, spec); err != nil {
			return nil, err
		}
		spec.Resume = j.ID()
	}
	if err := j.checkReferences(ctx, spec); err != nil {
		return nil, err
	}
	if err := j.narrowSweep(ctx, old, spec); err != nil {
		return nil, err
	}
	capabilities := j.driver.Capabilities()
	if err := checkCapabilities(spec, j.at.target, capabilities); err != nil {
		return nil, err
	}
	if err := j.addPrivate(req, options.Environ, capabilities); err != nil {
		return nil, err
	}
	if old.Code != nil {
		req.Code = *old.Code
	}
	req.Code.MissingVariables = missingFrom(options.Environ, req.Code.Variables)
	if len(req.Code.MissingVariables) > 0 {
		j.options.Notify(missingVariablesWarning(req.Code.MissingVariables))
	}
	for _, digest := range req.Code.Digests() {
		req.Bundles = append(req.Bundles, driver.Bundle{Digest: digest})
	}
	if capabilities.Has(driver.SameMachine) {
		if err := linkInputs(req, req.Code.Folder); err != nil {
			return nil, err
		}
	}
	j.linkIgnored(req, req.Code.Linked)
	return j.submit(ctx, j.at, req)
}

// checkReferences looks at the other jobs that a retry's spec names. It goes on waiting for those that have not ended.
func (j *Job) checkReferences(ctx context.Context, spec *job.Spec) error {
	var after []string
	for _, id := range spec.After {
		other, err := j.driver.Get(ctx, id)
		switch {
		case errors.Is(err, job.ErrNotFound):
			j.notifyf("the new job does not wait for %s, which has been removed", id)
		case err != nil:
			return err
		case !other.State.Final():
			after = append(after, id)
		case other.State != job.Succeeded:
			j.notifyf("the new job does not wait for %s, which ended as %s", id, other.State)
		}
	}
	spec.After = after
	if spec.Resume == "" || spec.Resume == j.ID() {
		return nil
	}
	_, err := j.driver.Get(ctx, spec.Resume)
	if errors.Is(err, job.ErrNotFound) {
		return job.Errorf(job.ErrNotFound, "%s resumed from %s, which has been removed: add --resume to go on from %[1]s's own files", j.ID(), spec.Resume)
	}
	return err
}

// narrowSweep leaves in the spec only the trials to run again.
func (j *Job) narrowSweep(ctx context.Context, old *job.Status, spec *job.Spec) error {
	whole := spec.Sweep
	if whole == nil {
		return nil
	}
	spec.Sweep = &job.Sweep{MaxParallel: whole.MaxParallel}
	if _, i, ok := job.SplitTrialID(old.ID); ok {
		spec.Sweep.Trials = append(spec.Sweep.Trials, whole.Params(i))
		return nil
	}
	trials, err := j.Trials(ctx)
	if err != nil {
		return err
	}
	for _, trial := range trials {
		if trial.seen.State != job.Succeeded {
			_, i, _ := job.SplitTrialID(trial.ID())
			spec.Sweep.Trials = append(spec.Sweep.Trials, whole.Params(i))
		}
	}
	if len(spec.Sweep.Trials) == 0 {
		return job.Errorf(job.ErrState, "every trial of %s succeeded; to run one again, name it, as in %s", old.ID, job.TrialID(old.ID, 0))
	}
	return nil
}

// checkResumable refuses an ended job that left nothing for a job of this spec to go on from.
func (j *Job) checkResumable(ctx context.Context, spec *job.Spec) error {
	if !j.seen.State.Final() && !slices.Contains(spec.After, j.ID()) {
		j.notifyf("%s is still %s, so this job gets only what that has by the time this one starts; add --after %[1]s to wait for its end", j.ID(), j.seen.State)
	}
	takesResults := !spec.Retry.Fresh && !spec.InPlace
	hasFiles := j.seen.Unpulled && takesResults
	if !j.seen.State.Final() || hasFiles {
		return nil
	}
	files, err := j.heldFiles(ctx, driver.FileSet{Checkpoints: true})
	if err != nil || len(files) > 0 {
		return err
	}
	if !takesResults {
		return job.Errorf(job.ErrInvalid, "job %s left no checkpoints to resume from, and a job with retry.fresh or --in-place takes over no results", j.ID())
	}
	if files, err = j.heldFiles(ctx, driver.FileSet{}); err != nil || len(files) > 0 {
		return err
	}
	return job.Errorf(job.ErrInvalid, "job %s left no checkpoints or results to resume from: run it without --resume", j.ID())
}
