// Package retry decides whether a job gets another attempt. The local scheduler
// and the agents use the same decision, so it means the same everywhere.
package retry

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/stintml/stint/job"
)

const (
	defaultBackoff    = time.Second
	defaultMaxBackoff = 5 * time.Minute
	// DefaultDisruptions is the budget for preemptions, lost nodes and hardware faults.
	DefaultDisruptions = 100
)

// Decision is what follows an attempt.
type Decision struct {
	Again bool
	// After is how long to wait first.
	After time.Duration
	// Why is a phrase for the job's events. It is empty where there was nothing to decide.
	Why string
}

// Decide judges the last of a job's attempts, all of which have ended.
//
// A preempted attempt is run again whatever its exit code. A lost one is run
// again only if the job has retries or runs until it is done, since it may have been half done and
// nothing else says that it is safe to repeat. One that the hardware failed is
// run again elsewhere. None of them spends a retry.
func Decide(spec *job.Spec, attempts []job.Attempt) Decision {
	if len(attempts) == 0 {
		return Decision{}
	}
	last := attempts[len(attempts)-1]
	if last.Reason != job.ReasonPreempted && last.State != job.Failed {
		return Decision{}
	}
	first := slices.IndexFunc(spec.Retry.Rules, func(rule job.RetryRule) bool { return matches(spec, rule, last) })
	if first >= 0 && spec.Retry.Rules[first].Action == job.ActionStop {
		return Decision{Why: fmt.Sprintf("retry rule %d says to stop", first+1)}
	}
	if keepsFaulting(attempts) {
		return Decision{Why: fmt.Sprintf("a GPU has failed %d times in a row", maxFaults)}
	}
	if continues(spec, last) {
		return afterTimeLimit(spec, attempts)
	}
	if disrupted(last) {
		return afterDisruption(spec, attempts)
	}
	failures := countOf(attempts, func(a job.Attempt) bool { return !disrupted(a) && !continues(spec, a) })
	switch {
	case spec.Retries == 0:
		return Decision{}
	case failures > spec.Retries:
		return Decision{Why: fmt.Sprintf("all %d retries are spent", spec.Retries)}
	}
	return Decision{Again: true, After: backoff(spec.Retry, failures), Why: fmt.Sprintf("retry %d of %d", failures, spec.Retries)}
}

func afterDisruption(spec *job.Spec, attempts []job.Attempt) Decision {
	last := attempts[len(attempts)-1]
	budget := DefaultDisruptions
	switch {
	case spec.Retry.Disruptions != nil:
		budget = *spec.Retry.Disruptions
	case spec.UntilDone:
		// A long run may be preempted any number of times while it gets further.
		attempts = append(slices.Clone(sinceProgress(attempts[:len(attempts)-1])), last)
	case last.Reason == job.ReasonLost && spec.Retries == 0:
		return Decision{}
	}
	count := countOf(attempts, disrupted)
	if count > budget {
		return Decision{Why: fmt.Sprintf("disrupted %d times, and retry.disruptions allows %d", count, budget)}
	}
	d := Decision{Again: true, Why: fmt.Sprintf("disruption %d of at most %d", count, budget)}
	if last.Reason == job.ReasonLost {
		d.After = backoff(spec.Retry, count)
	}
	return d
}

// RepeatsLost reports whether a job runs again the first time that it loses an agent or a node.
func RepeatsLost(spec *job.Spec) bool {
	return Decide(spec, []job.Attempt{{Number: 1, State: job.Failed, Reason: job.ReasonLost}}).Again
}

func disrupted(a job.Attempt) bool {
	return a.Reason == job.ReasonPreempted || a.Reason == job.ReasonLost || a.Reason == job.ReasonNodeFault
}

func matches(spec *job.Spec, rule job.RetryRule, a job.Attempt) bool {
	// After a disruption or an expected limit the exit code only reflects the signal, so a rule applies only if it names the reason.
	if (disrupted(a) || continues(spec, a)) && len(rule.Reasons) == 0 {
		return false
	}
	codeListed := a.ExitCode != nil && slices.Contains(rule.ExitCodes, *a.ExitCode)
	codeMatches := len(rule.ExitCodes) == 0 || codeListed
	reasonMatches := len(rule.Reasons) == 0 || slices.Contains(rule.Reasons, a.Reason)
	return codeMatches && reasonMatches
}

func backoff(policy job.Retry, failures int) time.Duration {
	wait := defaultBackoff
	if policy.Backoff != nil {
		wait = policy.Backoff.Std()
	}
	limit := cmp.Or(policy.MaxBackoff.Std(), max(defaultMaxBackoff, wait))
	for ; failures > 1 && wait > 0 && wait < limit; failures-- {
		wait += min(wait, limit-wait)
	}
	return min(wait, limit)
}
