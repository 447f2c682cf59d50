package stint

import (
	"fmt"
	"slices"

	"github.com/stintml/stint/job"
)

// faultOf returns the fault for which an attempt's hardware is blamed, or nil.
func faultOf(status *job.Status, number int) *job.Fault {
	i := slices.IndexFunc(status.Attempts, func(a job.Attempt) bool { return a.Number == number && a.Reason == job.ReasonNodeFault })
	if i < 0 {
		return nil
	}
	return status.Attempts[i].Fault
}

// faultBefore returns a clause that says which fault led to an attempt, or "".
func faultBefore(status *job.Status, number int) string {
	if fault := faultOf(status, number-1); fault != nil {
		return ", after " + fault.String()
	}
	return ""
}

// withFault adds, to the causes of a wait, the fault that put the job back in the queue.
func withFault(causes []job.Cause, status *job.Status) []job.Cause {
	fault := faultOf(status, status.Attempt)
	if fault == nil || slices.ContainsFunc(causes, func(c job.Cause) bool { return c.Reason == job.ReasonNodeFault }) {
		return causes
	}
	return append(causes, job.Cause{Reason: job.ReasonNodeFault, Message: fmt.Sprintf("it runs again because in attempt %d %s", status.Attempt, fault)})
}
