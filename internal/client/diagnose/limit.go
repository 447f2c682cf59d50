package diagnose

import (
	"fmt"

	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/job"
)

// noProgress explains a job that was to run until it is done, and got no further.
func noProgress(e Evidence) (job.Cause, bool) {
	status := e.Status
	if status.Reason != job.ReasonTimedOut || !retry.Stalled(status.Spec, status.Attempts) {
		return job.Cause{}, false
	}
	return job.Cause{
		Reason: "NoProgress",
		Message: fmt.Sprintf("%d attempts in a row reached the time limit and made no progress: "+
			"none left a newer checkpoint, or began at a later step than the one before", retry.MaxStalls),
		Fix: "have the script save within each time limit, and load its last checkpoint when it starts; " +
			"if it saves outside its folder, have it print its step or epoch",
	}, true
}
