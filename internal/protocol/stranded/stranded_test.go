package stranded

import (
	"testing"
	"time"
)

func TestOnlyAPodThatNoKubeletWillReportIsStranded(t *testing.T) {
	var (
		now        = time.Now()
		inGrace    = new(now.Add(time.Minute))
		overdue    = new(now.Add(-2 * slack))
		containers = Condition{Type: "ContainersReady", Status: "True"}
		ready      = Condition{Type: "Ready", Status: "True"}
		unready    = Condition{Type: "Ready", Status: "False"}
		gated      = Condition{Type: "Ready", Status: "False", Reason: "ReadinessGatesNotReady"}
		evicted    = Condition{Type: "DisruptionTarget", Status: "True"}
	)
	running := func(conditions ...Condition) Status { return Status{Phase: "Running", Conditions: conditions} }
	for name, test := range map[string]struct {
		status         Status
		deadline       *time.Time
		lost, stranded bool
	}{
		"running":                                 {status: running(containers, ready)},
		"saving after a preemption":               {status: running(containers, ready, evicted), deadline: inGrace},
		"saving, by a clock that is ahead":        {status: running(containers, ready, evicted), deadline: overdue},
		"preempted, with a sidecar that ended":    {status: running(unready, evicted), deadline: inGrace},
		"preempted, with a readiness gate":        {status: running(containers, gated, evicted), deadline: inGrace},
		"lost, and tolerated for now":             {status: running(containers, unready), lost: true},
		"lost and evicted":                        {status: running(containers, unready, evicted), deadline: inGrace, lost: true, stranded: true},
		"lost and deleted":                        {status: running(containers, unready), deadline: inGrace, lost: true},
		"lost and deleted long ago":               {status: running(containers, unready), deadline: overdue, lost: true, stranded: true},
		"placed on a node that never answered":    {status: Status{Phase: "Pending"}, deadline: overdue, stranded: true},
		"reported as ended by stint":              {status: Status{Phase: "Failed", Reason: Reason}, deadline: overdue, lost: true},
		"reported as ended by its node, and kept": {status: Status{Phase: "Failed"}, deadline: overdue},
	} {
		if lost, stranded := test.status.NodeLost(), test.status.Stranded(test.deadline, now); lost != test.lost || stranded != test.stranded {
			t.Errorf("%s: lost is %t and stranded is %t, want %t and %t", name, lost, stranded, test.lost, test.stranded)
		}
	}
}
