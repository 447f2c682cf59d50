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
