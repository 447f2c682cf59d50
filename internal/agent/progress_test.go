package agent_test

import (
	"testing"
	"time"

	"github.com/stintml/stint/job"
)

// Some frameworks log and save in their last rank.
func TestAnyReplicasProgressKeepsAJobGoing(t *testing.T) {
	t.Parallel()
	s, mirror := newRemoteSite(t, `if [ $STINT_RANK = 1 ] && [ $STINT_ATTEMPT = 2 ]; then echo 1 >checkpoint-1; fi; sleep 600`,
		job.Spec{Nodes: nodes(2), UntilDone: true, Timeout: job.Duration(time.Second)})
	allExit([]*process{s.elsewhere().startRank(1), s.startRank(0)}, job.ExitTimedOut)
	for attempt := 1; attempt <= 5; attempt++ {
		record := recordIn(t, mirror, s.id(), attempt, "worker-0")
		wantVerdict(t, record, "failed/TimedOut/*", attempt < 5)
		wantEqual(t, "the progress", record.Verdict.Progress.Made, attempt == 2)
	}
}
