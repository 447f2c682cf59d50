package retry

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/job"
)

const (
	// maxFaults is how many faults in a row it takes before stint stops blaming the hardware.
	maxFaults = 3
	// healthyRun is how long an attempt must last to show that the job does not cause faults itself. A job
	// on hundreds of GPUs meets three real faults in a few weeks.
	healthyRun = 6 * time.Hour
)

// Faults returns the faults for which the hardware is blamed. The next attempt avoids their places.
func Faults(attempts []job.Attempt) []job.Fault {
	var faults []job.Fault
	for _, a := range attempts {
		if a.Reason == job.ReasonNodeFault && a.Fault != nil {
			faults = append(faults, *a.Fault)
		}
	}
	return faults
}

// FaultyNodes returns the nodes of the [Faults], sorted.
func FaultyNodes(attempts []job.Attempt) []string {
	var nodes []string
	for _, fault := range Faults(attempts) {
		if fault.Node != "" {
			nodes = append(nodes, fault.Node)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// SuspectedNodes returns the nodes that the [Faults] may have been on, the latest and likeliest first.
func SuspectedNodes(attempts []job.Attempt) []string {
	var nodes []string
	for _, fault := range slices.Backward(Faults(attempts)) {
		for _, node := range fault.Suspects {
			if !slices.Contains(nodes, node) {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

// Blame returns how an attempt counts, given the earlier ones. A fault that has
// followed the job to a third place is an error of the job's, and no NodeFault.
func Blame(earlier []job.Attempt, last job.Attempt) job.Attempt {
	if last.Reason != job.ReasonNodeFault || !provoked(last) {
		return last
	}
	var places []string
	for _, fault := range recentFaults(append(slices.Clone(earlier), last)) {
		if fault.Node != "" && !slices.Contains(places, fault.Place()) {
			places = append(places, fault.Place())
		}
	}
	if len(places) >= maxFaults {
		last.Reason = job.ReasonError
		last.Message = fmt.Sprintf("a GPU fault followed the job from %s, so it is the job's and not the hardware's: %s",
			strings.Join(places, " to "), last.Fault.Evidence)
	}
	return last
}

// provoked reports whether an attempt has a fault that its command could have caused.
func provoked(a job.Attempt) bool {
	return a.Fault != nil && (a.Fault.Source == job.FaultInLog || a.Fault.Source == job.FaultInDriver)
}

// recentFaults returns, in order, the faults that the job could have caused since it last ran well.
func recentFaults(attempts []job.Attempt) []*job.Fault {
	var faults []*job.Fault
	for _, a := range attempts {
		if a.StartedAt != nil && a.FinishedAt != nil && a.FinishedAt.Sub(*a.StartedAt) >= healthyRun {
			faults = nil
		}
		if provoked(a) {
			faults = append(faults, a.Fault)
		}
	}
	return faults
}

// keepsFaulting reports whether the job has had so many faults that it cannot be getting away from their cause.
func keepsFaulting(attempts []job.Attempt) bool {
	last := attempts[len(attempts)-1]
	return last.Reason == job.ReasonNodeFault && provoked(last) && len(recentFaults(attempts)) >= maxFaults
}
