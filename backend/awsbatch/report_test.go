package awsbatch

import (
	"fmt"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/batch/types"

	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Batch's documents leave open how it words several endings, so each plausible form has to read right.
func TestEndings(t *testing.T) {
	const failed, succeeded = types.ServiceJobStatusFailed, types.ServiceJobStatusSucceeded
	var (
		none      = job.Attempt{}
		done      = job.Attempt{State: job.Succeeded, ExitCode: new(0)}
		exited    = job.Attempt{State: job.Failed, Reason: job.ReasonError, ExitCode: new(42)}
		preempted = job.Attempt{State: job.Failed, Reason: job.ReasonPreempted, ExitCode: new(0)}
		lost      = job.Attempt{State: job.Failed, Reason: job.ReasonLost}
	)
	for _, c := range []struct {
		name            string
		agent           job.Attempt
		batch           serviceJob
		native, stopped bool
		want            string
	}{
		{name: "the agent's code wins", agent: exited, batch: serviceJob{Status: failed, Reason: "exit code: 1"}, want: "failed Error 42"},
		{name: "a cancel that came too late", agent: done, batch: serviceJob{Status: failed, Terminated: true}, stopped: true, want: "succeeded  0"},
		{name: "cancelled with no isTerminated", agent: none, batch: serviceJob{Status: failed}, stopped: true, want: "cancelled Cancelled 130"},
		{name: "terminated and called a success", agent: preempted, batch: serviceJob{Status: succeeded, Terminated: true}, want: "cancelled Cancelled 130"},
		{name: "stopped and called a success", agent: preempted, batch: serviceJob{Status: succeeded}, want: "failed Preempted 125"},
		{name: "a timeout that is a termination", agent: preempted, batch: serviceJob{Status: failed, Terminated: true, Reason: "Job attempt duration exceeded timeout"}, want: "failed TimedOut 124"},
		{name: "success with no record", agent: none, batch: serviceJob{Status: succeeded}, want: "unknown  125"},
		{name: "forgotten while it ran", agent: lost, batch: serviceJob{Status: statusForgotten}, want: "unknown  125"},
		{name: "the job's own words", native: true, batch: serviceJob{Status: failed, Reason: "AlgorithmError: preempt() failed, exit code: 3"}, want: "failed Error 3"},
		{name: "too little memory", native: true, batch: serviceJob{Status: failed, Reason: "ClientError: Please use an instance type with more memory"}, want: "failed OutOfMemory 125"},
	} {
		c.batch.ID = "id"
		evidence := lifecycle.Evidence{Report: stateOf(&c.batch, c.native)}
		if c.agent.State != "" {
			evidence.Records = []jobdir.Record{{Attempt: 1, Verdict: &jobdir.Verdict{Attempt: c.agent}}}
		}
		if c.stopped {
			evidence.Stop = &jobdir.Stop{Reason: job.ReasonCancelled}
		}
		status := new(job.Status)
		lifecycle.Decide(status, evidence)
		if got := fmt.Sprintf("%s %s %d", status.State, status.Reason, status.ExitStatus()); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestAJobIsNotOverUntilBatchSaysSo(t *testing.T) {
	for _, batchStatus := range append(types.ServiceJobStatus("").Values(), "A_NEW_STATUS") {
		j := &serviceJob{ID: "id", Status: batchStatus}
		failed := jobdir.Record{Attempt: 1, Verdict: &jobdir.Verdict{Attempt: job.Attempt{State: job.Failed, ExitCode: new(1)}}}
		status := new(job.Status)
		lifecycle.Decide(status, lifecycle.Evidence{Report: stateOf(j, false), Records: []jobdir.Record{failed}})
		if !j.over() && (status.State.Final() || status.ExitCode != nil) {
			t.Errorf("%s shows as %+v", batchStatus, status)
		}
	}
}
