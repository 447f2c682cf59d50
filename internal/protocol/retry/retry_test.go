package retry_test

import (
	"testing"
	"time"

	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/job"
)

func TestDecide(t *testing.T) {
	ended := func(reason job.Reason, code int) job.Attempt {
		return job.Attempt{State: job.Failed, Reason: reason, ExitCode: &code}
	}
	failed := ended(job.ReasonError, 1)
	preempted := ended(job.ReasonPreempted, 0)
	lost := ended(job.ReasonLost, 137)
	rules := func(rules ...job.RetryRule) job.Spec { return job.Spec{Retries: 9, Retry: job.Retry{Rules: rules}} }
	stopOnAll := job.RetryRule{Action: job.ActionStop}
	const never = -1
	for name, c := range map[string]struct {
		spec     job.Spec
		attempts []job.Attempt
		after    time.Duration
	}{
		"no retries":                     {job.Spec{}, []job.Attempt{failed}, never},
		"success":                        {job.Spec{Retries: 1}, []job.Attempt{{State: job.Succeeded}}, never},
		"cancelled":                      {job.Spec{Retries: 1}, []job.Attempt{{State: job.Cancelled}}, never},
		"the backoff doubles":            {job.Spec{Retries: 3}, []job.Attempt{failed, failed, failed}, 4 * time.Second},
		"the backoff is capped":          {job.Spec{Retries: 3, Retry: job.Retry{MaxBackoff: job.Duration(3 * time.Second)}}, []job.Attempt{failed, failed, failed}, 3 * time.Second},
		"retries run out":                {job.Spec{Retries: 1}, []job.Attempt{failed, failed}, never},
		"preemption needs no retries":    {job.Spec{}, []job.Attempt{preempted}, 0},
		"preemption spends none":         {job.Spec{Retries: 1}, []job.Attempt{preempted, lost, failed}, time.Second},
		"preemption has its own budget":  {job.Spec{Retries: 5, Retry: job.Retry{Disruptions: new(1)}}, []job.Attempt{preempted, preempted}, never},
		"lost is final without retries":  {job.Spec{}, []job.Attempt{lost}, never},
		"lost spends none":               {job.Spec{Retries: 1}, []job.Attempt{failed, lost}, time.Second},
		"the first rule wins":            {rules(job.RetryRule{Action: job.ActionRetry, ExitCodes: []int{1}}, stopOnAll), []job.Attempt{failed}, time.Second},
		"a later rule stops":             {rules(job.RetryRule{Action: job.ActionRetry, ExitCodes: []int{2}}, stopOnAll), []job.Attempt{failed}, never},
		"a catch-all spares preemptions": {rules(stopOnAll), []job.Attempt{preempted}, 0},
		"a rule can name preemption":     {rules(job.RetryRule{Action: job.ActionStop, Reasons: []job.Reason{job.ReasonPreempted}}), []job.Attempt{preempted}, never},
	} {
		if got := retry.Decide(&c.spec, c.attempts); got.Again != (c.after != never) || got.Again && got.After != c.after {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
