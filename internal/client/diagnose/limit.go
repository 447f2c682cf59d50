package diagnose

import (
	"fmt"
	"slices"

	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/job"
)

// noProgress explains a job that was to run until it is done, and got no further.
func noProgress(e Evidence) (job.Cause, bool) {
	status := e.Status
	if status.Reason != job.ReasonTimedOut || !retry.Stalled(status.Spec, status.Attempts) {
		return job.Cause{}, false
	}
	message := fmt.Sprintf("%d attempts in a row reached the time limit and made no progress", retry.MaxStalls)
	wasted := retry.Wasted(status.Spec, status.Attempts)
	if doubted := len(slices.DeleteFunc(slices.Clone(wasted), func(a job.Attempt) bool { return !a.Progress.Assumed })); doubted > 0 {
		message += fmt.Sprintf(", after %d that had the benefit of the doubt", doubted)
	}
	if signs := wasted[len(wasted)-1].Progress.Signs; signs != "" {
		message += ". In the last, " + signs
	}
	return job.Cause{
		Reason: "NoProgress", Message: message,
		Fix: "have the script save within each time limit, load its last checkpoint when it starts, and print a step that counts on from there; " +
			"if it was getting further: stint retry --resume " + status.ID,
	}, true
}

// withRestartAdvice leaves out the advice to add --retries where the job has what restarts it.
func withRestartAdvice(cause job.Cause, status *job.Status) job.Cause {
	if spec := status.Spec; cause.Reason == job.ReasonLost && spec != nil && (spec.UntilDone || spec.Retries > 0) {
		cause.Fix = "check retry.disruptions and retry.rules, which kept it from running again; now: stint retry --resume " + status.ID
	}
	return cause
}
