package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/agent/podapi"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/marker"
	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/job"
)

// This file gets a job away from a faulty node where the agents retry in place. Elsewhere, that is the scheduler's work.

// maxRefusals is how often in a row replicas leave a node unused because it failed the job before. After that
// it seems to be the only one, and the job takes its chance there.
const maxRefusals = 2

// isReplaceable reports whether the backend starts a replica again, possibly elsewhere, when its agent exits.
func (a *agent) isReplaceable(rank int) bool {
	replacement := a.plan.Site.Replacement
	return replacement != nil && rank >= replacement.FromRank
}

// planMove amends a verdict that asks for another attempt after a fault. hasFiles says that some replica has files to pull.
func (a *agent) planMove(verdict *jobdir.Verdict, hasFiles bool) {
	if !verdict.Again || verdict.Reason != job.ReasonNodeFault || !a.plan.Site.RetryInPlace {
		return
	}
	slots := a.plan.Spec.Slots()
	rank := slices.IndexFunc(slots, func(slot job.Slot) bool { return slot.Name() == verdict.FirstFailure })
	if rank < 0 {
		rank = len(slots) // a worker that an elastic job added
	}
	site := &a.plan.Site
	if losesFiles := site.Ephemeral && hasFiles; a.isReplaceable(rank) && !losesFiles {
		verdict.Moves = verdict.Fault.Node != ""
		return
	}
	// A GPU often works again after an ECC error, but only retries say that the user wants to pay for finding out.
	hasRetry := len(retry.Faults(a.history)) <= a.plan.Spec.Retries
	source := verdict.Fault.Source
	verdict.Again = source == job.FaultInHistory || (hasRetry && source != job.FaultInCheck)
	switch {
	case verdict.Again:
	case site.Ephemeral && (hasFiles || !site.Attached):
		verdict.Message += "; the job was not moved to another node, since the target has no storage"
	default:
		verdict.Message += "; this kind of job cannot move to another node"
	}
}

// leavesNode reports whether this agent must exit to be replaced. It then marks the node, if its service account may.
func (a *agent) leavesNode(ctx context.Context, conclusion gang.Conclusion) bool {
	if !conclusion.Moves || conclusion.Fault.Node != a.id.Node || !a.isReplaceable(a.slot.Rank) {
		return false
	}
	if options := a.plan.Spec.Kubernetes; options != nil && options.ServiceAccount != "" {
		var owners []marker.Owner
		if uid := os.Getenv(marker.EnvPodUID); uid != "" {
			owners = []marker.Owner{{APIVersion: "v1", Kind: "Pod", Name: os.Getenv(marker.EnvPodName), UID: uid}}
		}
		if err := podapi.CreatePod(ctx, marker.Pod(a.plan, conclusion.Attempt, owners...)); err != nil {
			warn("the next pod may be placed on %s again, unless a stint command sees the fault: %v", a.id.Node, err)
		}
	}
	return true
}

// refuseFaultyNode ends a new replica that was placed on a node that has failed the job, and reports whether it did.
func (at *attempt) refuseFaultyNode() bool {
	a := at.agent
	if !a.isReplaceable(a.slot.Rank) || a.hasRun {
		return false
	}
	var fault *job.Fault
	refusals := 0
	for _, earlier := range retry.Faults(a.knownAttempts()) {
		switch {
		case earlier.Node != a.id.Node:
		case earlier.Source == job.FaultInHistory:
			refusals++
		default:
			fault = &earlier
			refusals = 0
		}
	}
	if fault == nil {
		return false
	}
	if refusals >= maxRefusals {
		at.warn(fmt.Errorf("the job ran on %s although that has failed it before, since the scheduler kept placing it there", a.id.Node))
		return false
	}
	at.setOutcome(gang.FaultOutcome(&job.Fault{Node: a.id.Node, Source: job.FaultInHistory, Evidence: fault.Evidence}, nil))
	return true
}

// knownAttempts returns the history, after any faults of earlier pods that only the client remembers.
func (a *agent) knownAttempts() []job.Attempt {
	replacement := a.plan.Site.Replacement
	if replacement == nil || replacement.FaultsFile == "" {
		return a.history
	}
	var remembered []job.Attempt
	data, _ := os.ReadFile(replacement.FaultsFileOf(a.id.Trial)) // it is missing until the first fault
	_ = json.Unmarshal(data, &remembered)
	remembered = slices.DeleteFunc(remembered, func(old job.Attempt) bool {
		return slices.ContainsFunc(a.history, func(own job.Attempt) bool { return marker.Name("", own) == marker.Name("", old) })
	})
	return append(remembered, a.history...)
}
