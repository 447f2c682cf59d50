package retry_test

import (
	"slices"
	"testing"

	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/job"
)

func TestUntilDone(t *testing.T) {
	ended := func(reason job.Reason, progressed bool) job.Attempt {
		return job.Attempt{State: job.Failed, Reason: reason, Message: "ended", Progress: job.Progress{Made: progressed}}
	}
	further := ended(job.ReasonTimedOut, true)
	stalled := ended(job.ReasonTimedOut, false)
	preempted := ended(job.ReasonPreempted, false)
	savedAndPreempted := ended(job.ReasonPreempted, true)
	doubted := further
	doubted.Progress.Assumed = true
	failed := ended(job.ReasonError, true)
	stop := func(reasons ...job.Reason) job.Spec {
		return job.Spec{Retry: job.Retry{Rules: []job.RetryRule{{Action: job.ActionStop, Reasons: reasons}}}}
	}
	type attempts = []job.Attempt
	for name, c := range map[string]struct {
		spec     job.Spec
		attempts attempts
		again    bool
		message  string
	}{
		"progress has no end":               {job.Spec{}, slices.Repeat(attempts{further}, 2000), true, "ended; it made progress"},
		"the benefit of the doubt":          {job.Spec{}, attempts{stalled, stalled, doubted}, true, "ended; it may have made progress"},
		"two stalls":                        {job.Spec{}, attempts{further, stalled, stalled}, true, "ended; it showed no progress (2 of 3 in a row)"},
		"three end it, even with retries":   {job.Spec{Retries: 9}, attempts{further, stalled, stalled, stalled}, false, "ended; 3 attempts in a row made no progress"},
		"a preemption is no stall":          {job.Spec{}, attempts{preempted, preempted, stalled}, true, "ended; it showed no progress (1 of 3 in a row)"},
		"nor does it hide one":              {job.Spec{}, attempts{stalled, stalled, preempted, stalled}, false, "ended; 3 attempts in a row made no progress"},
		"any attempt's progress counts":     {job.Spec{}, attempts{stalled, stalled, savedAndPreempted, stalled}, true, "ended; it showed no progress (1 of 3 in a row)"},
		"a failure needs a retry":           {job.Spec{}, attempts{further, failed}, false, "ended"},
		"limits have spent none":            {job.Spec{Retries: 1}, attempts{further, stalled, failed}, true, "ended"},
		"a lost node needs none":            {job.Spec{}, attempts{ended(job.ReasonLost, false)}, true, "ended"},
		"preemptions with progress":         {job.Spec{}, slices.Repeat(attempts{savedAndPreempted}, 200), true, "ended"},
		"preemptions without":               {job.Spec{}, slices.Repeat(attempts{preempted}, 101), false, "ended"},
		"the user's own budget holds":       {job.Spec{Retry: job.Retry{Disruptions: new(1)}}, attempts{savedAndPreempted, savedAndPreempted}, false, "ended"},
		"a catch-all rule spares the limit": {stop(), attempts{further}, true, "ended; it made progress"},
		"a rule can name the limit":         {stop(job.ReasonTimedOut), attempts{further}, false, "ended; it made progress"},
	} {
		c.spec.UntilDone = true
		again := retry.Decide(&c.spec, c.attempts).Again
		if message := retry.DescribeProgress(&c.spec, c.attempts); again != c.again || message != c.message {
			t.Errorf("%s: again is %t, and the message %q", name, again, message)
		}
	}
}
