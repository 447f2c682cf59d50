package oci

import (
	"testing"

	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

func TestTheServiceAndTheAgentTogetherGiveTheState(t *testing.T) {
	t.Parallel()
	running := &jobdir.Record{Replica: job.Replica{State: job.Running}}
	ended := func(state job.State, reason job.Reason, code int) *jobdir.Record {
		return &jobdir.Record{
			Replica: job.Replica{State: state, Reason: reason, ExitCode: &code},
			Verdict: &jobdir.Verdict{Attempt: job.Attempt{State: state, Reason: reason, ExitCode: &code}},
		}
	}
	f := newFixture(t)
	for _, c := range []struct {
		run, details string
		record       *jobdir.Record
		state        job.State
		reason       job.Reason
		exit         int
	}{
		{run: "ACCEPTED", state: job.Queued},
		{run: "NEEDS_ATTENTION", state: job.Queued, reason: "NeedsAttention"},
		{run: "IN_PROGRESS", state: job.Starting},
		{run: "IN_PROGRESS", record: running, state: job.Running},
		{run: "IN_PROGRESS", record: ended(job.Succeeded, "", 0), state: job.Running},
		{run: "A_LATER_STATE", record: running, state: job.Running},
		{run: "SUCCEEDED", record: ended(job.Succeeded, "", 0), state: job.Succeeded},
		{run: "SUCCEEDED", record: running, state: job.Succeeded},
		{run: "FAILED", details: "exit code 1.", record: ended(job.Failed, job.ReasonError, 213), state: job.Failed, reason: job.ReasonError, exit: 213},
		{run: "FAILED", details: "exit code 127.", state: job.Failed, reason: job.ReasonSetupFailed, exit: 125},
		{run: "FAILED", details: "Internal error", record: running, state: job.Failed, reason: job.ReasonLost, exit: 125},
		{run: "CANCELED", state: job.Cancelled, reason: job.ReasonCancelled, exit: 130},
		{run: "CANCELED", record: running, state: job.Cancelled, reason: job.ReasonCancelled, exit: 130},
		{run: "CANCELED", record: ended(job.Failed, job.ReasonPreempted, 143), state: job.Cancelled, reason: job.ReasonCancelled, exit: 130},
		{run: "CANCELED", record: ended(job.Failed, job.ReasonError, 3), state: job.Failed, reason: job.ReasonError, exit: 3},
		{run: "CANCELED", details: "Exceeded maximum runtime", record: running, state: job.Failed, reason: job.ReasonTimedOut, exit: 124},
		{run: "DELETED", state: job.Unknown, exit: 125},
		{run: "DELETED", record: ended(job.Succeeded, "", 0), state: job.Succeeded},
	} {
		req := request(job.Spec{})
		req.Secrets = map[string]string{"A": "b"}
		submitted, err := f.trySubmit(req)
		must(t, err)
		if c.run == "IN_PROGRESS" || c.record != nil {
			f.cloud.SetState(submitted.BackendID, "IN_PROGRESS", "")
		}
		if c.record != nil {
			record := *c.record
			record.Job = submitted.ID
			record.Attempt = 1
			record.Name = onlyReplica
			record.Role = job.RoleMain
			must(t, jobdir.WriteRecord(t.Context(), f.bucket, &record))
		}
		f.cloud.SetState(submitted.BackendID, c.run, c.details)
		got := f.get(submitted.ID)
		if got.State != c.state || got.Reason != c.reason || got.State.Final() && got.ExitStatus() != c.exit {
			t.Errorf("%s with %+v: got %s, %q, exit status %d", c.run, c.record, got.State, got.Reason, got.ExitStatus())
		}
		if kept, err := storage.Exists(t.Context(), f.bucket, lifecycle.SecretsFile(submitted.ID)); err != nil || kept == got.State.Final() {
			t.Errorf("%s: the secrets are there: %v, %v", c.run, kept, err)
		}
	}
}

func TestCancelAndRemove(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	sweep := f.submit(job.Spec{Sweep: &job.Sweep{Grid: []job.Axis{{Key: "a", Values: []string{"1", "2"}}}}})
	must(t, f.Cancel(t.Context(), sweep.ID+".1", "not needed"))
	if trial, whole := f.get(sweep.ID+".1"), f.get(sweep.ID); trial.Message != "not needed" || trial.Params["a"] != "2" || whole.State != job.Queued {
		t.Errorf("the trial is %+v, and the sweep %s", trial, whole.State)
	}
	for range 2 {
		must(t, f.Cancel(t.Context(), sweep.ID, ""))
	}
	if got := f.get(sweep.ID).Sweep.Counts[job.Cancelled]; got != 2 {
		t.Errorf("%d trials are cancelled", got)
	}
	must(t, f.Delete(t.Context(), sweep.ID))
	f.wantLeft(0, 0, 0)
	wantError(t, f.Delete(t.Context(), sweep.ID), job.ErrNotFound)
}
