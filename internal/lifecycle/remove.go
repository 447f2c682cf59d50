package lifecycle

import (
	"cmp"
	"context"
	"path"
	"slices"
	"time"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Live returns the reports of a job, or of those of its trials, that have not ended.
// It refuses a job whose state is not confirmed.
func (js *Jobs[R]) Live(ctx context.Context, j *Job[R]) ([]Report, error) {
	live, unconfirmed, err := js.observeLive(ctx, j)
	if err != nil {
		return nil, err
	}
	return live, refuseUnconfirmed(j.ID, unconfirmed)
}

func (js *Jobs[R]) observeLive(ctx context.Context, j *Job[R]) (live []Report, unconfirmed *job.Cause, err error) {
	j.Fresh = true
	reports, err := js.observe(ctx, j, j.RunIDs())
	for _, r := range reports {
		unconfirmed = cmp.Or(unconfirmed, r.Unconfirmed)
		if !r.State.Final() {
			live = append(live, r)
		}
	}
	return live, unconfirmed, err
}

// Cancel implements driver.Driver.
func (js *Jobs[R]) Cancel(ctx context.Context, id, reason string) error {
	j, err := js.findNow(ctx, id)
	if err != nil {
		return err
	}
	live, err := js.Live(ctx, j)
	if err != nil || len(live) == 0 {
		return err
	}
	// If the cancel cannot be recorded, as on a full disk, it must still be possible to stop the job that fills it.
	recordErr := js.recordCancel(ctx, j, reason)
	if slices.ContainsFunc(live, notLaunched) {
		// Only the record stops a job that the scheduler does not have yet.
		if recordErr != nil {
			return recordErr
		}
		// A submit that is under way may have launched the job just before the cancel was recorded.
		live, err = js.Live(ctx, j)
		if err != nil {
			return err
		}
	}
	return js.stop(ctx, j, live, reason)
}

// recordCancel lets the agents tell the coming SIGTERM from a preemption. The first reason given stays.
func (js *Jobs[R]) recordCancel(ctx context.Context, j *Job[R], reason string) error {
	if j.Foreign {
		return nil
	}
	earlier, err := jobdir.ReadStop(ctx, j.Store, j.ID, 0)
	if err != nil || earlier != nil {
		return err
	}
	return jobdir.WriteStop(ctx, j.Store, j.ID, jobdir.Stop{Reason: job.ReasonCancelled, Message: reason, Time: time.Now()})
}

func notLaunched(r Report) bool { return r.NotLaunched }

func (js *Jobs[R]) stop(ctx context.Context, j *Job[R], live []Report, reason string) error {
	launched := slices.DeleteFunc(slices.Clone(live), notLaunched)
	if len(launched) == 0 {
		return nil
	}
	return js.Scheduler.Stop(ctx, j, launched, reason)
}

// Delete implements driver.Driver.
func (js *Jobs[R]) Delete(ctx context.Context, id string) error {
	j, err := js.findNow(ctx, id)
	if err != nil {
		return err
	}
	if j.Foreign {
		return js.Scheduler.Forget(ctx, j)
	}
	if j.isTrial() {
		return job.Errorf(job.ErrInvalid, "%s is a trial, and only its whole sweep can be removed", j.ID)
	}
	live, unconfirmed, err := js.observeLive(ctx, j)
	if err != nil {
		return err
	}
	// Nobody can ever confirm the end of a job whose cluster is not known, so that is left to the caller.
	if unconfirmed != nil && unconfirmed.Reason != job.ReasonUnknownCluster {
		return refuseUnconfirmed(j.ID, unconfirmed)
	}
	return js.remove(ctx, j, live, "removed with stint")
}

// remove stops what still runs, which would otherwise be billed out of sight.
// It deletes the record last, so that a removal that fails can be repeated.
func (js *Jobs[R]) remove(ctx context.Context, j *Job[R], live []Report, reason string) error {
	defer js.records.Forget(j.ID)
	if err := js.stop(ctx, j, live, reason); err != nil {
		return err
	}
	if err := js.Scheduler.Forget(ctx, j); err != nil {
		return err
	}
	if err := js.eraseSecrets(ctx, j); err != nil {
		return err
	}
	record := js.RecordFile(j.ID)
	if path.Dir(record) == jobdir.Job(j.ID) {
		if err := removeAllBut(ctx, j.Store, record); err != nil {
			return err
		}
	}
	if err := removeFolders(ctx, j.Store, j.ID, (*j.Record).SweepSize()); err != nil {
		return err
	}
	return j.Store.Remove(ctx, record)
}

// removeAllBut empties the folder that holds a file, except for that file.
func removeAllBut(ctx context.Context, store storage.Store, file string) error {
	dir, kept := path.Split(file)
	names, err := store.Children(ctx, path.Clean(dir))
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == kept })
	return parallel.Each(ctx, names, func(ctx context.Context, name string) error { return store.Remove(ctx, dir+name) })
}

// Remove deletes all that the tree holds for one job, or for a sweep and its trials.
func Remove(ctx context.Context, store storage.Store, id string, trials int) error {
	if err := EraseSecrets(ctx, store, id); err != nil {
		return err
	}
	return removeFolders(ctx, store, id, trials)
}

func removeFolders(ctx context.Context, store storage.Store, id string, trials int) error {
	var ofTrials []storage.Step
	for _, trial := range trialIDs(id, trials) {
		ofTrials = append(ofTrials, storage.Step{Op: storage.StepRemove, Name: jobdir.Job(trial)})
	}
	_, err := storage.RunSteps(ctx, store, ofTrials, []storage.Step{{Op: storage.StepRemove, Name: jobdir.Job(id)}})
	return err
}
