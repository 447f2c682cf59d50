package lifecycle

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Get implements driver.Driver.
func (js *Jobs[R]) Get(ctx context.Context, id string) (*job.Status, error) {
	j, err := js.Find(ctx, id)
	if err != nil {
		return nil, err
	}
	return js.StatusOf(ctx, j)
}

// Confirmed finds a job that is about to be acted on, and asks the scheduler for its present status.
// It refuses a job whose state is not confirmed.
func (js *Jobs[R]) Confirmed(ctx context.Context, id string) (*Job[R], *job.Status, error) {
	j, err := js.Find(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	j.Fresh = true
	status, err := js.StatusOf(ctx, j)
	if err != nil {
		return nil, nil, err
	}
	return j, status, refuseUnconfirmed(id, status.Unconfirmed)
}

// refuseUnconfirmed returns the error for a request that needs a confirmed state, or nil if there is no cause.
func refuseUnconfirmed(id string, cause *job.Cause) error {
	switch {
	case cause == nil:
		return nil
	case cause.Permanent:
		return job.Errorf(job.ErrState, "%s: %s; %s", id, cause.Message, cause.Fix)
	}
	return job.Errorf(job.ErrUnavailable, "%s", cause.Message)
}

// StatusOf returns a job's status. If the job has ended, it also erases any secrets that no agent lived to erase.
func (js *Jobs[R]) StatusOf(ctx context.Context, j *Job[R]) (*job.Status, error) {
	statuses, err := js.runStatuses(ctx, j, !j.IsSweep())
	if err != nil {
		return nil, err
	}
	return js.eraseSecretsIfEnded(ctx, j, j.summarize(statuses)), nil
}

// StatusFrom is StatusOf for a job that was observed together with others. It takes a report for each of [Job.RunIDs].
func (js *Jobs[R]) StatusFrom(ctx context.Context, j *Job[R], reports []Report) (*job.Status, error) {
	runs, err := j.runsFrom(ctx, j.RunIDs(), reports)
	if err != nil {
		return nil, err
	}
	statuses, err := parallel.Map(ctx, runs, j.readStatus)
	if err != nil {
		return nil, err
	}
	return js.eraseSecretsIfEnded(ctx, j, j.summarize(statuses)), nil
}

// eraseSecretsIfEnded returns the status, with a warning if the secrets could not be erased.
func (js *Jobs[R]) eraseSecretsIfEnded(ctx context.Context, j *Job[R], status *job.Status) *job.Status {
	ended := status.State.Final() && status.Unconfirmed == nil
	if !ended || j.isTrial() || j.Foreign || !(*j.Record).MayHaveSecrets() {
		return status
	}
	// Someone who may only read can still see the job.
	if err := js.eraseSecrets(ctx, j); err != nil {
		status.Warnings = append(status.Warnings, "the job's secrets may still be in the target's storage: "+err.Error())
	}
	return status
}

// Trials returns the status of each trial of a sweep, and nothing for any other job.
func (js *Jobs[R]) Trials(ctx context.Context, id string) ([]job.Status, error) {
	j, err := js.Find(ctx, id)
	if err != nil || !j.IsSweep() {
		return nil, err
	}
	return js.runStatuses(ctx, j, true)
}

// summarize returns a sweep's status given those of its trials, or a job's given its own.
func (j *Job[R]) summarize(runs []job.Status) *job.Status {
	if !j.IsSweep() {
		return &runs[0]
	}
	status := (*j.Record).Status(j.ID)
	status.Summarize(runs)
	// A waiting trial shows a change that was made since the submit. Any that has not ended shows the scheduler's defaults.
	i := slices.IndexFunc(runs, func(s job.Status) bool { return s.State == job.Queued || s.State == job.Held })
	if i < 0 {
		i = slices.IndexFunc(runs, func(s job.Status) bool { return !s.State.Final() })
	}
	if i >= 0 {
		status.Queue = runs[i].Queue
		status.Priority = runs[i].Priority
	}
	status.Share = runs[0].Share
	return &status
}

// endedTrial spares a sweep that is being watched from reading every ended trial at each look.
type endedTrial struct {
	status job.Status
	readAt time.Time
}

// endedTrialLife limits how long a pull by another process goes unnoticed.
const endedTrialLife = time.Minute

// runStatuses returns the status of a job, or of each trial of a sweep. Reading a trial's records
// takes several requests, so unless inFull is set a running trial shows only what the scheduler says.
func (js *Jobs[R]) runStatuses(ctx context.Context, j *Job[R], inFull bool) ([]job.Status, error) {
	createdAt := (*j.Record).Status(j.ID).CreatedAt
	statuses := map[string]job.Status{}
	var unread []string
	for _, id := range j.RunIDs() {
		value, _ := js.endedTrials.Load(id)
		ended, _ := value.(endedTrial)
		// The ID may have been used again since.
		if j.IsSweep() && time.Since(ended.readAt) < endedTrialLife && ended.status.CreatedAt.Equal(createdAt) {
			statuses[id] = ended.status
		} else {
			unread = append(unread, id)
		}
	}
	runs, err := js.observe(ctx, j, unread)
	if err != nil {
		return nil, err
	}
	read, err := parallel.Map(ctx, runs, func(ctx context.Context, r run) (job.Status, error) {
		if !inFull && !r.report.State.Final() && r.report.Stored == nil {
			r.report.NoAgent = true
		}
		return j.readStatus(ctx, r)
	})
	if err != nil {
		return nil, err
	}
	for i, status := range read {
		statuses[status.ID] = status
		if j.IsSweep() && status.State.Final() && runs[i].report.Stored == nil {
			js.endedTrials.Store(status.ID, endedTrial{status, time.Now()})
		}
	}
	var inOrder []job.Status
	for _, id := range j.RunIDs() {
		inOrder = append(inOrder, statuses[id])
	}
	return inOrder, nil
}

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
	over := r.report.State.Final()
	tree := jobdir.Reader{Store: j.Store}
	var err error
	neverStarted := r.report.State == job.Queued && r.report.Attempt == 0
	if !r.report.NoAgent && !neverStarted {
		evidence.Records, err = tree.AllRecords(ctx, r.id)
	}
	if err == nil && over && !j.Foreign && !succeeded(evidence.Records) {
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

func succeeded(records []jobdir.Record) bool {
	return slices.ContainsFunc(records, func(r jobdir.Record) bool { return r.Verdict != nil && r.Verdict.State == job.Succeeded })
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

// AttemptEnd returns when an attempt ended, or nil if it has not. The zero time means that it will never begin.
func (js *Jobs[R]) AttemptEnd(ctx context.Context, j *Job[R], attempt int) (*time.Time, error) {
	status, err := js.StatusOf(ctx, j)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(status.Attempts, func(a job.Attempt) bool { return a.Number == attempt })
	switch {
	case i >= 0 && status.Attempts[i].State.Final():
		return cmp.Or(status.Attempts[i].FinishedAt, status.FinishedAt, new(time.Now())), nil
	case i < 0 && (status.State.Final() || status.Attempt > attempt):
		return new(time.Time), nil
	}
	return nil, nil
}

// AwaitEnd is a [jobdir.Reader.AwaitEnd] for a scheduler that has to be polled.
func (js *Jobs[R]) AwaitEnd(ctx context.Context, id string, attempt int) error {
	return backoff.Poll(ctx, 500*time.Millisecond, 15*time.Second, func() (bool, error) {
		j, err := js.Find(ctx, id)
		if err != nil {
			return false, err
		}
		end, err := js.AttemptEnd(ctx, j, attempt)
		return end != nil, err
	})
}
