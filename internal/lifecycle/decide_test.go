package lifecycle

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

func at(minute int) *time.Time { return new(time.Date(2026, 1, 2, 3, minute, 0, 0, time.UTC)) }

// running is the record of an agent that has not ended, or was killed.
func running(attempt int) jobdir.Record {
	return jobdir.Record{Attempt: attempt, StartedAt: at(1), Replica: job.Replica{Name: "main-0", Role: job.RoleMain, State: job.Running}}
}

// ended is the record of an agent that saw its attempt end.
func ended(attempt int, state job.State, reason job.Reason, code int, again bool) jobdir.Record {
	record := running(attempt)
	record.State = state
	record.Reason = reason
	record.FinishedAt = at(2)
	record.Verdict = &jobdir.Verdict{Again: again, Attempt: job.Attempt{State: state, Reason: reason, Message: "agent", ExitCode: &code}}
	return record
}

func outcomeText(state job.State, reason job.Reason, code *int) string {
	text := strings.TrimSpace(fmt.Sprint(state, " ", reason))
	if code != nil {
		text += fmt.Sprint(" ", *code)
	}
	return text
}

// decided is all of a status that Decide's rules bear on.
type decided struct {
	Job, Message string
	// Attempts has each attempt's outcome, and its replica's after a slash.
	Attempts []string
	// Finished is the minute of FinishedAt, or 0.
	Finished int
	Warning  string
}

func decide(e Evidence) decided {
	e.Report.Scheduler = "Batch"
	status := job.Status{State: job.Queued, Spec: &job.Spec{}}
	Decide(&status, e)
	got := decided{Job: outcomeText(status.State, status.Reason, status.ExitCode), Message: status.Message, Warning: strings.Join(status.Warnings, "\n")}
	for _, a := range status.Attempts {
		got.Attempts = append(got.Attempts, outcomeText(a.State, a.Reason, a.ExitCode)+" / "+outcomeText(a.Replicas[0].State, a.Replicas[0].Reason, nil))
	}
	if status.FinishedAt != nil {
		got.Finished = status.FinishedAt.Minute()
	}
	return got
}

func TestDecide(t *testing.T) {
	const (
		didSucceed   = "succeeded 0 / succeeded"
		didFail      = "failed Error 3 / failed Error"
		wasPreempted = "failed Preempted 143 / failed Preempted"
		wasLost      = "failed Lost / failed Lost"
		wasCancelled = "cancelled Cancelled / cancelled Cancelled"
		silent       = "main-0 went away and left no record of how it ended"
	)
	var (
		killed    = []jobdir.Record{running(1)}
		succeeded = []jobdir.Record{ended(1, job.Succeeded, "", 0, false)}
		failed    = []jobdir.Record{ended(1, job.Failed, job.ReasonError, 3, false)}
		willRetry = []jobdir.Record{ended(1, job.Failed, job.ReasonError, 3, true)}
		preempted = []jobdir.Record{ended(1, job.Failed, job.ReasonPreempted, 143, true)}
		cancel    = &jobdir.Stop{Reason: job.ReasonCancelled, Message: "user"}

		saysRunning   = Report{State: job.Running}
		saysFailed    = Report{State: job.Failed, Message: "service", ExitCode: new(1), FinishedAt: at(9), Attempt: 1}
		saysSucceeded = Report{State: job.Succeeded, ExitCode: new(0), FinishedAt: at(9), Attempt: 1}
		saysCancelled = Report{State: job.Cancelled, Reason: job.ReasonCancelled, Message: "console", FinishedAt: at(9)}
		saysTimedOut  = Report{State: job.Failed, Reason: job.ReasonTimedOut, Message: "limit", FinishedAt: at(9)}
		saysUnknown   = Report{State: job.Unknown, Message: "forgotten"}
	)
	with := func(report Report, change func(*Report)) Report {
		change(&report)
		return report
	}
	unreliable := with(saysSucceeded, func(r *Report) { r.UnreliableSuccess = true })
	overrules := func(r *Report) { r.Overrules = true }
	noAgent := func(r *Report) { r.NoAgent = true }
	list := func(attempts ...string) []string { return attempts }

	for _, c := range []struct {
		name     string
		report   Report
		records  []jobdir.Record
		stop     *jobdir.Stop
		inferred bool
		want     decided
	}{
		// The scheduler still has the job.
		{name: "waiting", report: Report{State: job.Queued, Reason: job.ReasonQuota, Message: "full"},
			want: decided{Job: "queued Quota", Message: "full"}},
		{name: "held between attempts", report: Report{State: job.Held}, records: willRetry,
			want: decided{Job: "held", Attempts: list(didFail)}},
		{name: "given nodes, and no agent has written", report: saysRunning,
			want: decided{Job: "starting"}},
		{name: "running", report: saysRunning, records: killed,
			want: decided{Job: "running", Attempts: list("running / running")}},
		{name: "the agent is ahead of the scheduler", report: Report{State: job.Starting}, records: killed,
			want: decided{Job: "running", Attempts: list("running / running")}},
		{name: "suspended", report: Report{State: job.Running, Reason: "Suspended", Message: "by root"}, records: killed,
			want: decided{Job: "running Suspended", Message: "by root", Attempts: list("running / running")}},
		{name: "the agent waits to retry", report: saysRunning, records: willRetry,
			want: decided{Job: "queued Error", Message: "agent", Attempts: list(didFail)}},
		{name: "requeued with no reason given", report: Report{State: job.Queued}, records: preempted,
			want: decided{Job: "queued Preempted", Message: "agent", Attempts: list(wasPreempted)}},
		{name: "requeued for a reason", report: Report{State: job.Queued, Reason: job.ReasonResources}, records: preempted,
			want: decided{Job: "queued Resources", Attempts: list(wasPreempted)}},
		{name: "starting again", report: Report{State: job.Starting}, records: preempted,
			want: decided{Job: "starting", Attempts: list(wasPreempted)}},
		{name: "requeued from a dead node", report: Report{State: job.Queued, Attempt: 1, Aborted: true}, records: killed,
			want: decided{Job: "queued Lost", Message: silent, Attempts: list(wasLost)}},
		{name: "requeued before an agent wrote", report: Report{State: job.Starting, Attempt: 1, Aborted: true},
			want: decided{Job: "starting", Attempts: list(wasLost)}},
		{name: "killed while it saved, and requeued", report: Report{State: job.Queued, Attempt: 1, Aborted: true, AbortReason: job.ReasonTimedOut}, records: killed,
			want: decided{Job: "queued TimedOut", Message: "the job was killed before it had finished stopping", Attempts: list("failed TimedOut / failed TimedOut")}},
		{name: "a final verdict ends the job", report: saysRunning, records: failed,
			want: decided{Job: "failed Error 3", Message: "agent", Attempts: list(didFail), Finished: 2}},
		{name: "unless the scheduler has more to do", report: Report{State: job.Running, Finishing: "uploading"}, records: failed,
			want: decided{Job: "running", Message: "uploading", Attempts: list(didFail)}},
		{name: "or runs it again", report: Report{State: job.Queued, Finishing: "uploading"}, records: failed,
			want: decided{Job: "queued", Attempts: list(didFail)}},

		// The agents saw the end.
		{name: "the agent's exit code counts", report: saysFailed, records: failed,
			want: decided{Job: "failed Error 3", Message: "agent", Attempts: list(didFail), Finished: 2}},
		{name: "a cancel after a failure", report: saysCancelled, records: failed, stop: cancel,
			want: decided{Job: "failed Error 3", Message: "agent", Attempts: list(didFail), Finished: 2}},
		{name: "a cancel after success", report: saysCancelled, records: succeeded, stop: cancel,
			want: decided{Job: "succeeded 0", Message: "agent", Attempts: list(didSucceed), Finished: 2}},
		{name: "the scheduler fails a job that succeeded", report: saysFailed, records: succeeded,
			want: decided{Job: "succeeded 0", Message: "agent", Attempts: list(didSucceed), Finished: 2, Warning: "the command succeeded, but Batch reports: service"}},

		// The agents were killed or signalled.
		{name: "killed for no known reason", report: saysFailed, records: killed,
			want: decided{Job: "failed Lost", Message: silent + "; Batch says: service", Attempts: list(wasLost), Finished: 9}},
		{name: "killed at the time limit", report: saysTimedOut, records: killed,
			want: decided{Job: "failed TimedOut", Message: "limit", Attempts: list("failed TimedOut / failed TimedOut"), Finished: 9}},
		{name: "killed by a cancel", report: saysFailed, records: killed, stop: cancel,
			want: decided{Job: "cancelled Cancelled", Message: "user", Attempts: list(wasCancelled), Finished: 9}},
		{name: "killed to make room", report: saysFailed, records: killed, stop: &jobdir.Stop{Reason: job.ReasonPreempted},
			want: decided{Job: "failed Preempted", Attempts: list("failed Preempted / failed Preempted"), Finished: 9}},
		{name: "the last record was lost", report: saysSucceeded, records: killed,
			want: decided{Job: "succeeded 0", Attempts: list(didSucceed), Finished: 9}},
		{name: "killed, and called a success", report: unreliable, records: killed,
			want: decided{Job: "failed Lost", Message: silent, Attempts: list(wasLost), Finished: 9}},
		{name: "signalled, and called a success", report: saysSucceeded, records: preempted,
			want: decided{Job: "failed Preempted 143", Message: "agent", Attempts: list(wasPreempted), Finished: 2}},
		{name: "signalled by a cancel from outside", report: saysCancelled, records: preempted,
			want: decided{Job: "cancelled Cancelled 143", Message: "console", Attempts: list("cancelled Cancelled 143 / cancelled Cancelled"), Finished: 2}},
		{name: "forgotten while it ran", report: saysUnknown, records: killed,
			want: decided{Job: "unknown", Message: "forgotten", Attempts: list("unknown / unknown")}},

		// The job ended between attempts, which leaves the last one as it was.
		{name: "cancelled before a retry", report: saysFailed, records: willRetry, stop: cancel,
			want: decided{Job: "cancelled Cancelled", Message: "user", Attempts: list(didFail), Finished: 9}},
		{name: "cancelled after a preemption", report: saysFailed, records: preempted, stop: cancel,
			want: decided{Job: "cancelled Cancelled", Message: "user", Attempts: list(wasPreempted), Finished: 9}},
		{name: "cancelled from outside after a preemption", report: with(saysCancelled, func(r *Report) { r.Requeued = true }), records: preempted,
			want: decided{Job: "cancelled Cancelled", Message: "console", Attempts: list(wasPreempted), Finished: 9}},
		{name: "the scheduler would not retry", report: saysFailed, records: willRetry,
			want: decided{Job: "failed Error 3", Message: "agent", Attempts: list(didFail), Finished: 2}},
		{name: "the requeue failed", report: Report{State: job.Failed, Reason: job.ReasonError, Message: "refused", Requeued: true}, records: willRetry,
			want: decided{Job: "failed Error 3", Message: "refused", Attempts: list(didFail), Finished: 2}},
		{name: "the next attempt left no record", report: with(saysTimedOut, func(r *Report) { r.Attempt = 2 }), records: willRetry,
			want: decided{Job: "failed TimedOut", Message: "limit", Attempts: list(didFail, "failed TimedOut / failed TimedOut"), Finished: 9}},

		{name: "cancelled, and its node suggests another failure", report: saysFailed, records: willRetry, inferred: true, stop: cancel,
			want: decided{Job: "cancelled Cancelled", Message: "user", Attempts: list("cancelled Cancelled 3 / failed Error"), Finished: 9}},

		// The scheduler overrules the agents.
		{name: "the launcher hid a failure", report: with(saysTimedOut, overrules), records: succeeded,
			want: decided{Job: "failed TimedOut", Message: "limit", Attempts: list("failed TimedOut / succeeded"), Finished: 2}},
		{name: "the launcher was shut down after a success", report: with(saysSucceeded, overrules), records: preempted,
			want: decided{Job: "succeeded 0", Attempts: list(didSucceed), Finished: 2}},
		{name: "the agents know why it failed", report: with(saysTimedOut, overrules), records: preempted,
			want: decided{Job: "failed Preempted 143", Message: "agent", Attempts: list(wasPreempted), Finished: 2}},

		// No agent ever wrote.
		{name: "success whose records have expired", report: Report{State: job.Succeeded, ExitCode: new(0), RecordsExpire: true},
			want: decided{Job: "succeeded 0"}},
		{name: "cancelled while waiting", report: with(saysFailed, func(r *Report) { r.Attempt = 0 }), stop: cancel,
			want: decided{Job: "cancelled Cancelled", Message: "user", Finished: 9}},
		{name: "cancelled, and since forgotten", report: saysUnknown, stop: &jobdir.Stop{Reason: job.ReasonCancelled, Time: *at(5)},
			want: decided{Job: "cancelled Cancelled", Finished: 5}},
		{name: "a dependency failed", report: saysCancelled, stop: &jobdir.Stop{Reason: job.ReasonDependencyFailed},
			want: decided{Job: "skipped DependencyFailed", Finished: 9}},
		{name: "the agent could not start", report: saysFailed,
			want: decided{Job: "failed SetupFailed", Message: "service", Attempts: list("failed SetupFailed / failed SetupFailed"), Finished: 9}},
		{name: "success with no record", report: saysSucceeded,
			want: decided{Job: "succeeded 0", Attempts: list(didSucceed), Finished: 9,
				Warning: "the job's records, log and results are missing: check that jobs may write to the target's storage"}},
		{name: "unreliable success with no record", report: unreliable,
			want: decided{Job: "unknown", Message: "Batch reports success, but the job left no record of how it ended", Finished: 9}},

		// The job has no agent.
		{name: "no agent, running", report: Report{State: job.Running, Attempt: 1, NoAgent: true},
			want: decided{Job: "running", Attempts: list("running / running")}},
		{name: "no agent, failed", report: with(saysFailed, noAgent),
			want: decided{Job: "failed Error 1", Message: "service", Attempts: list("failed Error 1 / failed Error"), Finished: 9}},
		{name: "no agent, cancelled", report: with(saysFailed, noAgent), stop: cancel,
			want: decided{Job: "cancelled Cancelled", Message: "user", Attempts: list(wasCancelled), Finished: 9}},
		{name: "no agent, cancelled too late", report: with(saysSucceeded, noAgent), stop: cancel,
			want: decided{Job: "succeeded 0", Attempts: list(didSucceed), Finished: 9}},
	} {
		got := decide(Evidence{Report: c.report, Records: c.records, Stop: c.stop, Inferred: c.inferred})
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", c.name, diff)
		}
	}
}

func TestDecideWithAStopForOneAttempt(t *testing.T) {
	stop := func(reason job.Reason) *jobdir.Stop {
		return &jobdir.Stop{Attempt: 1, Reason: reason, Message: "stint"}
	}
	verdict := func(reason job.Reason, code int) []jobdir.Record {
		return []jobdir.Record{ended(1, job.Failed, reason, code, true)}
	}
	worker := jobdir.Record{Attempt: 1, Replica: job.Replica{Name: "main-1", Rank: 1, State: job.Failed, Reason: job.ReasonError, ExitCode: new(3)}}
	noVerdict := []jobdir.Record{running(1), worker}
	lost := Report{LostReplica: "main-0"}

	for _, c := range []struct {
		name     string
		evidence Evidence
		// want is the attempt's outcome, its message and the replica that failed first.
		want string
	}{
		{"no agent started", Evidence{Stop: stop(job.ReasonCancelled)}, "cancelled Cancelled, stint, "},
		{"killed to make room", Evidence{Records: []jobdir.Record{running(1)}, Stop: stop(job.ReasonPreempted)}, "failed Preempted, stint, "},
		{"a worker failed once rank 0 had died", Evidence{Report: lost, Records: noVerdict, Stop: stop(job.ReasonLost)}, "failed Lost, stint, main-0"},
		{"a worker failed as it was cancelled", Evidence{Records: noVerdict, Stop: stop(job.ReasonCancelled)}, "cancelled Cancelled 3, stint, "},
		{"rank 0 saw a replica go silent", Evidence{Report: lost, Records: verdict(job.ReasonLost, 1), Stop: stop(job.ReasonLost)}, "failed Lost, stint, main-0"},
		{"a replica went silent before the cancel", Evidence{Records: verdict(job.ReasonLost, 1), Stop: stop(job.ReasonCancelled)}, "failed Lost 1, agent, "},
		{"the command failed first", Evidence{Report: lost, Records: verdict(job.ReasonError, 3), Stop: stop(job.ReasonLost)}, "failed Error 3, agent, "},
		{"preempted before the cancel", Evidence{Records: verdict(job.ReasonPreempted, 143), Stop: stop(job.ReasonCancelled)}, "failed Preempted 143, agent, "},
		{"the cancel could not be written", Evidence{Records: verdict(job.ReasonPreempted, 143), Stop: stop(job.ReasonCancelled), StopUnwritten: true}, "cancelled Cancelled 143, stint, "},
		{"the stop came too late", Evidence{Records: []jobdir.Record{ended(1, job.Succeeded, "", 0, false)}, Stop: stop(job.ReasonCancelled)}, "succeeded 0, agent, "},
	} {
		c.evidence.Report.State = job.Failed
		c.evidence.Report.Attempt = 1
		status := job.Status{Spec: &job.Spec{}}
		Decide(&status, c.evidence)
		a := status.Attempts[0]
		if got := outcomeText(a.State, a.Reason, a.ExitCode) + ", " + a.Message + ", " + a.FirstFailure; got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
