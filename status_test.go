package stint

import (
	"slices"
	"testing"
	"time"

	"github.com/stintml/stint/job"
)

func TestEventsAreMadeOfAttempts(t *testing.T) {
	now := new(time.Now())
	var got []string
	for _, e := range eventsOf(&job.Status{State: job.Running, Attempt: 2, Attempts: []job.Attempt{
		{Number: 1, State: job.Failed, Reason: job.ReasonPreempted, StartedAt: now, FinishedAt: now},
		{Number: 2, State: job.Running, StartedAt: now},
	}}) {
		got = append(got, e.Reason+" "+e.Message)
	}
	if want := []string{"Submitted ", "Started attempt 1", "Ended attempt 1 failed: Preempted", "Requeued ", "Started attempt 2"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestANotificationThatNoAgentCouldSendIsNoticed(t *testing.T) {
	now := new(time.Now())
	for name, c := range map[string]struct {
		status job.Status
		want   bool
	}{
		"waiting":           {job.Status{State: job.Queued}, false},
		"failed by itself":  {job.Status{State: job.Failed, StartedAt: now}, false},
		"never started":     {job.Status{State: job.Failed}, true},
		"lost":              {job.Status{State: job.Failed, Reason: job.ReasonLost, StartedAt: now}, true},
		"a cancelled trial": {job.Status{State: job.Failed, StartedAt: now, Sweep: &job.SweepStatus{Counts: map[job.State]int{job.Cancelled: 1}}}, true},
	} {
		c.status.Spec = &job.Spec{Notify: &job.Notify{Command: "true"}}
		if got := mayNotHaveNotified(&c.status); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
