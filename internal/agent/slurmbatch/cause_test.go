package slurmbatch

import (
	"testing"

	"github.com/stintml/stint/internal/protocol/jobdir"
)

const stopLine = "slurmstepd-n1: error: *** JOB 61 ON n1 CANCELLED AT 2027-01-02T15:26:33"

func TestCauseIn(t *testing.T) {
	for log, want := range map[string]jobdir.Stop{
		stopLine + " DUE TO PREEMPTION ***\n":                                  preempted,
		"srun: Job step aborted\n" + stopLine + " DUE TO JOB REQUEUE ***\n":    requeued,
		stopLine + " DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***\n": nodeDown,
		stopLine + " ***\n":        stopped,
		"held DUE TO PREEMPTION\n": stopped,
		"":                         stopped,
	} {
		if got := causeIn(log); got != want {
			t.Errorf("%q: got %q, want %q", log, got.Message, want.Message)
		}
	}
}

func FuzzCauseIn(f *testing.F) {
	f.Add(stopLine + " DUE TO PREEMPTION ***")
	f.Fuzz(func(t *testing.T, log string) {
		if causeIn(log+"\n"+stopLine+" DUE TO JOB REQUEUE ***") == stopped {
			t.Error("other output hid the cause")
		}
	})
}
