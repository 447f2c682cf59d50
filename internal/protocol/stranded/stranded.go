// Package stranded recognises a Kubernetes pod on a lost node, and says how to have it replaced.
//
// Kubernetes evicts such a pod after five minutes, but only its kubelet can report that it has ended. A Job with a pod
// failure policy waits for that report, so it waits until the node returns or an administrator deletes the node. stint
// reports the end in the kubelet's stead: the client if it sees the pod, and otherwise the keeper (internal/agent/keeper).
// The types are plain, since the agent has no room for Kubernetes' own.
package stranded

import (
	"slices"
	"time"
)

const (
	// Label is on the pods of a job that runs again after it has lost a node.
	Label = "stintml.github.io/repeatable"
	// AnnotationReplicas is on the pods of a Job in which each run of that many indexes is a job or trial, with rank 0 first.
	// It is left out where a pod is still of use once its rank 0 has ended.
	AnnotationReplicas = "stintml.github.io/replicas"
	// AnnotationCancelled is on a Job that was cancelled, and that may stay suspended for ever.
	AnnotationCancelled = "stintml.github.io/cancelled"
	// Reason is in the status of a pod that stint has reported as ended.
	Reason = "NodeLost"
	// PatchType is the content type of [Patch].
	PatchType = "application/strategic-merge-patch+json"
	// slack is how long a working kubelet may need, after a pod's grace period, to report its end.
	slack = time.Minute
)

// Status is part of a pod's status.
type Status struct {
	Phase      string      `json:"phase"`
	Reason     string      `json:"reason"`
	Conditions []Condition `json:"conditions"`
}

// Condition is part of a pod's condition.
type Condition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
	Reason string `json:"reason"`
}

func (s Status) holds(condition string) bool {
	return slices.ContainsFunc(s.Conditions, func(c Condition) bool { return c.Type == condition && c.Status == "True" })
}

func (s Status) ended() bool { return s.Phase == "Failed" || s.Phase == "Succeeded" }

// NodeLost reports whether the cluster has lost touch with the pod's node. It needs no right to read nodes:
// a kubelet clears Ready and ContainersReady together, and the node controller clears only Ready.
func (s Status) NodeLost() bool {
	if s.ended() {
		return s.Reason == Reason
	}
	cleared := func(c Condition) bool {
		return c.Type == "Ready" && c.Status == "False" && c.Reason != "ReadinessGatesNotReady"
	}
	return s.holds("ContainersReady") && slices.ContainsFunc(s.Conditions, cleared)
}

// Stranded reports whether a pod is being deleted and no kubelet will report its end. deadline is its deletionTimestamp, if it has one.
func (s Status) Stranded(deadline *time.Time, now time.Time) bool {
	if deadline == nil || s.ended() || s.holds("Ready") {
		return false
	}
	evicted := s.NodeLost() && s.holds("DisruptionTarget")
	return evicted || now.After(deadline.Add(slack))
}

// Message says what became of a pod.
func Message(pod, node string) string { return "node " + node + " of pod " + pod + " is lost" }

// Patch returns the change to a pod's status that reports it as ended. With replace, that
// counts as a disruption, and otherwise as one of the failures that its Job allows.
func Patch(uid, pod, node string, replace bool) map[string]any {
	disruption := Condition{Type: "DisruptionTarget", Status: "False", Reason: Reason}
	if replace {
		disruption.Status = "True"
	}
	return map[string]any{
		// Another pod may have taken the name.
		"metadata": map[string]any{"uid": uid},
		"status":   map[string]any{"phase": "Failed", "reason": Reason, "message": Message(pod, node), "conditions": []Condition{disruption}},
	}
}
