package lifecycle

import (
	"cmp"
	"context"
	"slices"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

func (js *Jobs[R]) observe(ctx context.Context, j *Job[R], ids []string) ([]Report, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	reports, err := js.Scheduler.Observe(ctx, j, ids)
	if err != nil {
		return nil, err
	}
	return j.complete(ctx, ids, reports)
}

// complete gives each report its ID, and decides what has become of the runs that the scheduler was never given.
func (j *Job[R]) complete(ctx context.Context, ids []string, reports []Report) ([]Report, error) {
	for i := range reports {
		reports[i].id = ids[i]
	}
	return parallel.Map(ctx, reports, func(ctx context.Context, r Report) (Report, error) {
		if !r.NotLaunched {
			return r, nil
		}
		record := *j.Record
		stop, err := jobdir.ReadStop(ctx, j.Store, r.id, 0)
		r.State = job.Queued
		r.Message = "it has not reached " + r.Scheduler + " yet; if its submit was interrupted, remove it"
		if stop != nil || SubmitDied(record.Status(j.ID).CreatedAt, record.SweepSize()) {
			r.State = job.Unknown
			r.Message = "its submit did not finish, or " + r.Scheduler + " has since forgotten it"
		}
		return r, err
	})
}

// readStatus adds the store's evidence to the scheduler's.
func (j *Job[R]) readStatus(ctx context.Context, r Report) (job.Status, error) {
	if r.Stored != nil {
		return j.storedStatus(r), nil
	}
	evidence := Evidence{Report: r}
	tree := jobdir.Reader{Store: j.Store}
	var err error
	neverStarted := r.State == job.Queued && r.Attempt == 0
	if !r.NoAgent && !neverStarted {
		evidence.Records, err = tree.AllRecords(ctx, r.id)
	}
	succeeded := func(r jobdir.Record) bool { return r.Verdict != nil && r.Verdict.State == job.Succeeded }
	if err == nil && r.State.Final() && !j.Foreign && !slices.ContainsFunc(evidence.Records, succeeded) {
		evidence.Stop, err = jobdir.ReadStop(ctx, j.Store, r.id, 0)
	}
	if err != nil {
		return job.Status{}, err
	}
	status := j.decide(r.id, evidence)
	if !status.State.Final() {
		return status, nil
	}
	status.FinishedAt = cmp.Or(status.FinishedAt, status.StartedAt, new(status.CreatedAt))
	status.Unpulled = status.Unpulled || r.WroteFiles
	if err := CheckUncounted(ctx, tree, &status, evidence.Records); err != nil || !status.Unpulled {
		return status, err
	}
	pulled, err := tree.Pulled(ctx, r.id)
	status.Unpulled = !pulled
	return status, err
}

// storedStatus is readStatus for a report that came with the store's evidence. It makes no request.
func (j *Job[R]) storedStatus(r Report) job.Status {
	stored := r.Stored
	status := j.decide(r.id, Evidence{Report: r, Records: stored.Records, Stop: stored.Stop})
	// An attempt that ended with no verdict did not count its files.
	uncounted := status.State.Final() && len(stored.Records) > 0 && latestVerdict(stored.Records, status.Attempt) == nil
	mayHaveFiles := status.Unpulled || uncounted
	status.Unpulled = mayHaveFiles && !stored.Pulled
	return status
}

// decide applies [Decide] to what the job record says about a job or trial.
func (j *Job[R]) decide(id string, evidence Evidence) job.Status {
	status := (*j.Record).Status(id)
	status.Foreign = j.Foreign
	Decide(&status, evidence)
	if len(status.Attempts) == 0 {
		// The job record may list the replicas that have yet to run.
		for i := range status.Replicas {
			status.Replicas[i].State = status.State
		}
	}
	return status
}

// CheckUncounted corrects an ended job's Unpulled, which [Decide] takes from the agents' counts alone.
// A killed agent counted nothing.
func CheckUncounted(ctx context.Context, tree jobdir.Reader, status *job.Status, records []jobdir.Record) (err error) {
	if !status.Unpulled && slices.ContainsFunc(records, jobdir.Record.MayHideFiles) {
		status.Unpulled, err = tree.HoldsFiles(ctx, status.ID)
	}
	return err
}
