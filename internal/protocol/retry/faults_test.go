package retry

import (
	"slices"
	"testing"
	"time"

	"github.com/stintml/stint/job"
)

func TestFaults(t *testing.T) {
	on := func(node string, source job.FaultSource) job.Attempt {
		return job.Attempt{State: job.Failed, Reason: job.ReasonNodeFault, ExitCode: new(1), Fault: &job.Fault{Node: node, Source: source}}
	}
	logged := func(node string) job.Attempt { return on(node, job.FaultInLog) }
	afterADay := func(a job.Attempt) job.Attempt {
		a.StartedAt = new(time.Unix(0, 0))
		a.FinishedAt = new(a.StartedAt.Add(24 * time.Hour))
		return a
	}
	preempted := job.Attempt{State: job.Failed, Reason: job.ReasonPreempted}
	failed := job.Attempt{State: job.Failed, Reason: job.ReasonError}
	stopOn := func(rule job.RetryRule) job.Spec {
		rule.Action = job.ActionStop
		return job.Spec{Retry: job.Retry{Rules: []job.RetryRule{rule}}}
	}
	for name, c := range map[string]struct {
		spec     job.Spec
		attempts []job.Attempt
		reason   job.Reason
		again    bool
		avoided  []string
	}{
		"needs no retries":       {job.Spec{}, []job.Attempt{logged("a"), logged("b")}, job.ReasonNodeFault, true, []string{"a", "b"}},
		"spends none":            {job.Spec{Retries: 1}, []job.Attempt{logged("a"), failed}, job.ReasonError, true, []string{"a"}},
		"a third node":           {job.Spec{}, []job.Attempt{logged("a"), preempted, logged("b"), logged("c")}, job.ReasonError, false, []string{"a", "b"}},
		"then retries are spent": {job.Spec{Retries: 1}, []job.Attempt{logged("a"), logged("b"), logged("c"), logged("c")}, job.ReasonError, false, []string{"a", "b"}},
		"checks are not its own": {job.Spec{}, []job.Attempt{on("a", job.FaultInCheck), on("b", job.FaultInCheck), logged("c")}, job.ReasonNodeFault, true, []string{"a", "b", "c"}},
		"a long run":             {job.Spec{}, []job.Attempt{logged("a"), logged("b"), afterADay(logged("c"))}, job.ReasonNodeFault, true, []string{"a", "b", "c"}},
		"one node thrice":        {job.Spec{}, []job.Attempt{logged("a"), logged("a"), logged("a")}, job.ReasonNodeFault, false, []string{"a"}},
		"unknown nodes":          {job.Spec{}, []job.Attempt{logged(""), logged(""), logged("")}, job.ReasonNodeFault, false, nil},
		"no disruptions":         {job.Spec{Retry: job.Retry{Disruptions: new(0)}}, []job.Attempt{logged("a")}, job.ReasonNodeFault, false, []string{"a"}},
		"a rule for the reason":  {stopOn(job.RetryRule{Reasons: []job.Reason{job.ReasonNodeFault}}), []job.Attempt{logged("a")}, job.ReasonNodeFault, false, []string{"a"}},
		"a rule for the code":    {stopOn(job.RetryRule{ExitCodes: []int{1}}), []job.Attempt{logged("a")}, job.ReasonNodeFault, true, []string{"a"}},
	} {
		var history []job.Attempt
		for _, attempt := range c.attempts {
			history = append(history, Blame(history, attempt))
		}
		reason, again, avoided := history[len(history)-1].Reason, Decide(&c.spec, history).Again, FaultyNodes(history)
		if reason != c.reason || again != c.again || !slices.Equal(avoided, c.avoided) {
			t.Errorf("%s: got %s, again %t, avoiding %q", name, reason, again, avoided)
		}
	}
}
