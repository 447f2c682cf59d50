package jobdb

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// Notification is all that is needed to announce the end of a job or sweep.
type Notification struct {
	Status  job.Status
	Umask   int
	Plan    *plan.Plan
	Private plan.Private
	// Err is why Plan or Private could not be read.
	Err error `json:"-"`
}

// StopJob ends a job, a trial or a whole sweep, with no further attempt. One that waits ends
// at once. One that runs, or has a notification to send, is left for the scheduler to end.
func (tx *Tx) StopJob(j *JobRecord, reason job.Reason, message string) {
	for _, j := range tx.JobOrTrials(j) {
		if j.State.Final() {
			continue
		}
		if !j.Stop.EndsJob() {
			j.RequestStop(tx.Now, reason, message)
		}
		switch {
		case j.Current != nil:
		case j.Notifies && !tx.db.isScheduler():
			j.State = job.Queued // the scheduler does not look at held jobs
		default:
			tx.EndWaiting(j, lifecycle.Report{State: job.Cancelled})
		}
		tx.Put(j)
	}
}

// RequestStop sets Stop, and adds an event that says why.
func (j *JobRecord) RequestStop(at time.Time, reason job.Reason, message string) {
	j.Stop = &StopRequest{Reason: reason, Message: message, At: at}
	j.AddEvent(at, string(reason), message)
}

// EndWaiting ends a job that has no attempt in progress, as its stop request says or else as the report does.
func (tx *Tx) EndWaiting(j *JobRecord, report lifecycle.Report) {
	report.FinishedAt = new(tx.Now)
	var decided job.Status
	lifecycle.Decide(&decided, lifecycle.Evidence{Report: report, Stop: j.Stop.ForAttempt(0)})
	j.End(job.Attempt{State: decided.State, Reason: decided.Reason, Message: decided.Message, ExitCode: decided.ExitCode, FinishedAt: decided.FinishedAt})
}

// End stores a job's final outcome.
func (j *JobRecord) End(outcome job.Attempt) {
	j.State = outcome.State
	j.Reason = outcome.Reason
	j.Message = outcome.Message
	j.ExitCode = outcome.ExitCode
	j.FinishedAt = outcome.FinishedAt
	j.Stop = nil
}

// ForAttempt returns the request in the form that the job tree has, or nil if there is no request.
func (s *StopRequest) ForAttempt(attempt int) *jobdir.Stop {
	if s == nil {
		return nil
	}
	return &jobdir.Stop{Attempt: attempt, Reason: s.Reason, Message: s.Message}
}

// updateSweep brings a sweep up to date after a change in one of its trials.
func (tx *Tx) updateSweep(trial *JobRecord, before progress) {
	sweep, err := tx.Get(trial.RootID())
	if !tx.check(err) || sweep.Sweep == nil {
		return
	}
	counts := sweep.Sweep.Counts
	counts[before.state]--
	if counts[before.state] == 0 {
		delete(counts, before.state)
	}
	counts[trial.State]++
	if trial.Unpulled {
		sweep.UnpulledTrials++
	}
	if before.unpulled {
		sweep.UnpulledTrials--
	}
	if sweep.StartedAt == nil && trial.Current != nil {
		sweep.StartedAt = new(trial.Current.Since)
	}
	if !sweep.State.Final() && sweep.Sweep.State().Final() {
		var trials []job.Status
		for _, t := range tx.JobOrTrials(sweep) {
			trials = append(trials, t.Status)
		}
		sweep.Summarize(trials)
	}
	sweep.State = sweep.Sweep.State()
	sweep.Unpulled = sweep.State.Final() && sweep.UnpulledTrials > 0
	tx.Put(sweep)
}

// afterEnd does what follows from the end of a job, a trial or a sweep.
func (tx *Tx) afterEnd(j *JobRecord) {
	if !j.IsTrial() {
		tx.ended = append(tx.ended, j.ID)
		if j.Notifies {
			tx.queueNotification(j)
		}
	}
	for _, dependent := range tx.Users(UsesSuccess, j.ID) {
		tx.ResolveDependency(dependent, j)
	}
}

// queueNotification prepares the notification of a job or sweep that has just ended. A sweep
// ends in exactly one transaction, so its trials need not agree on which of them announces it.
func (tx *Tx) queueNotification(j *JobRecord) {
	n := Notification{Status: j.Status, Umask: j.Submitter.Umask}
	n.Plan, n.Err = tx.Plan(j)
	if n.Err == nil {
		n.Private, n.Err = tx.db.ReadPrivate(j.ID)
	}
	// If the secrets are gone, a scheduler was killed just after erasing them. It had passed the notification on by then.
	if !errors.Is(n.Err, fs.ErrNotExist) {
		tx.Notifications = append(tx.Notifications, n)
	}
}

// ResolveDependency applies the end of one job to another that was to run after it.
func (tx *Tx) ResolveDependency(dependent, ended *JobRecord) {
	i := slices.Index(dependent.After, ended.ID)
	switch {
	case i < 0:
	case ended.State == job.Succeeded:
		dependent.After = slices.Delete(dependent.After, i, i+1)
		tx.Put(dependent)
	default:
		tx.StopJob(dependent, job.ReasonDependencyFailed, fmt.Sprintf("it was to run after %s, which ended as %s", ended.ID, ended.State))
	}
}
