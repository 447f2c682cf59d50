package awsbatch

import (
	"fmt"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/batch/types"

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
		{name: "a submit that died", agent: none, batch: serviceJob{Status: statusAbandoned}, want: "unknown  125"},
		{name: "a submit that died and was cancelled", agent: none, batch: serviceJob{Status: statusAbandoned}, stopped: true, want: "cancelled Cancelled 130"},
		{name: "the job's own words", native: true, batch: serviceJob{Status: failed, Reason: "AlgorithmError: preempt() failed, exit code: 3"}, want: "failed Error 3"},
		{name: "too little memory", native: true, batch: serviceJob{Status: failed, Reason: "ClientError: Please use an instance type with more memory"}, want: "failed OutOfMemory 125"},
	} {
		status := &job.Status{State: c.agent.State, Reason: c.agent.Reason, ExitCode: c.agent.ExitCode}
		if !c.native {
			status.Spec = &job.Spec{}
		}
		if c.agent.State != "" {
			status.Attempts = []job.Attempt{c.agent}
		}
		var stop *jobdir.Stop
		if c.stopped {
			stop = &jobdir.Stop{Reason: job.ReasonCancelled}
		}
		addEnding(status, &c.batch, stop)
		if got := fmt.Sprintf("%s %s %d", status.State, status.Reason, status.ExitStatus()); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestAJobIsNotOverUntilBatchSaysSo(t *testing.T) {
	for _, batchStatus := range append(types.ServiceJobStatus("").Values(), "A_NEW_STATUS") {
		j := &serviceJob{Status: batchStatus}
		status := &job.Status{State: job.Failed, ExitCode: new(1), Attempts: []job.Attempt{{State: job.Failed}}}
		if addProgress(status, j); !j.over() && (status.State.Final() || status.ExitCode != nil) {
			t.Errorf("%s shows as %+v", batchStatus, status)
		}
	}
}
