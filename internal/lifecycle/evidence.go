package lifecycle

import (
	"cmp"
	"context"
	"slices"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// run is a job or trial with what its scheduler says about it.
type run struct {
	id     string
	report Report
}

func (js *Jobs[R]) observe(ctx context.Context, j *Job[R], ids []string) ([]run, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	reports, err := js.Scheduler.Observe(ctx, j, ids)
	if err != nil {
		return nil, err
	}
	return j.runsFrom(ctx, ids, reports)
}

// runsFrom pairs IDs with their reports, and decides what has become of the runs that the scheduler was never given.
func (j *Job[R]) runsFrom(ctx context.Context, ids []string, reports []Report) ([]run, error) {
	runs := make([]run, len(ids))
	for i, report := range reports {
		runs[i] = run{ids[i], report}
	}
	return parallel.Map(ctx, runs, func(ctx context.Context, r run) (run, error) {
		if !r.report.NotLaunched {
			return r, nil
		}
		record := *j.Record
		stop, err := jobdir.ReadStop(ctx, j.Store, r.id, 0)
		r.report.State = job.Queued
		r.report.Message = "it has not reached " + r.report.Scheduler + " yet; if its submit was interrupted, remove it"
		if stop != nil || SubmitDied(record.Status(j.ID).CreatedAt, record.SweepSize()) {
			r.report.State = job.Unknown
			r.report.Message = "its submit did not finish, or " + r.report.Scheduler + " has since forgotten it"
		}
		return r, err
	})
}

// readStatus adds the store's evidence to the scheduler's.
func (j *Job[R]) readStatus(ctx context.Context, r run) (job.Status, error) {
	if r.report.Stored != nil {
		return j.storedStatus(r), nil
	}
	evidence := Evidence{Report: r.report}
	tree := jobdir.Reader{Store: j.Store}
	var err error
	neverStarted := r.report.State == job.Queued && r.report.Attempt == 0
	if !r.report.NoAgent && !neverStarted {
		evidence.Records, err = tree.AllRecords(ctx, r.id)
	}
	succeeded := func(r jobdir.Record) bool { return r.Verdict != nil && r.Verdict.State == job.Succeeded }
	if err == nil && r.report.State.Final() && !j.Foreign && !slices.ContainsFunc(evidence.Records, succeeded) {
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
	status.Unpulled = status.Unpulled || r.report.WroteFiles
	return status, CheckUnpulled(ctx, tree, &status, evidence.Records)
}

// storedStatus is readStatus for a report that came with the store's evidence. It makes no request.
func (j *Job[R]) storedStatus(r run) job.Status {
	stored := r.report.Stored
	status := j.decide(r.id, Evidence{Report: r.report, Records: stored.Records, Stop: stored.Stop})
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

// CheckUnpulled is [CheckUncounted], and also clears Unpulled if the tree says that the user has pulled the files.
func CheckUnpulled(ctx context.Context, tree jobdir.Reader, status *job.Status, records []jobdir.Record) error {
	if err := CheckUncounted(ctx, tree, status, records); err != nil || !status.Unpulled {
		return err
	}
	pulled, err := tree.Pulled(ctx, status.ID)
	status.Unpulled = !pulled
	return err
}
