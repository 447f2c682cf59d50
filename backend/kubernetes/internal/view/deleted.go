package view

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/job"
)

// applyDeletion tells of a job that the cluster deleted before it had ended. h holds its records.
func (v *Job) applyDeletion(status *job.Status, h *History) {
	switch verdict := h.LastVerdict(); {
	case v.Cancellation() != nil:
	case h.Latest == 0:
		status.State = job.Unknown
		status.Message = "it was deleted from the cluster, and left no record in storage"
	case verdict != nil && verdict.Again && verdict.Reason == job.ReasonPreempted:
		// An agent cannot tell the deletion of its job from a preemption.
		status.State = job.Cancelled
		status.Reason = job.ReasonCancelled
		status.Message = "it was deleted from the cluster before it had ended"
		status.ExitCode = nil
	}
}

// Unread returns the status of a deleted job whose storage could not be read. It may hold files.
func (v *Job) Unread(err error) *job.Status {
	status := v.identity()
	status.State = job.Unknown
	status.Message = "it was deleted from the cluster, and its storage could not be read: " + err.Error()
	status.Unpulled = !v.Pulled()
	if v.IsSweep() {
		status.Sweep = &job.SweepStatus{Total: v.Record.Trials, Counts: map[job.State]int{job.Unknown: v.Record.Trials}}
	}
	return status
}

// summary is the value of layout.AnnotationSummary.
type summary struct {
	Version int        `json:"version"`
	Status  job.Status `json:"status"`
}

// NextSummary returns the annotation that lets a list show a deleted job with no look at storage, or "" if there is none to write.
func (v *Job) SummaryToSave(status job.Status) string {
	if !v.Deleted() || v.Trial != NoTrial || !status.State.Final() {
		return ""
	}
	status.Attempts = nil
	status.Warnings = nil
	text, _ := json.Marshal(summary{layout.Version, status}) // plain data
	if len(text) > maxSavedHistory || string(text) == v.Annotations[layout.AnnotationSummary] {
		return ""
	}
	return string(text)
}

// Summary returns the status that was left on a receipt, or nil.
func Summary(receipt *metav1.ObjectMeta) *job.Status {
	var s summary
	if layout.Decode("", receipt.Annotations[layout.AnnotationSummary], &s) != nil {
		return nil
	}
	s.Status.Unpulled = s.Status.Unpulled && receipt.Annotations[layout.AnnotationPulled] == ""
	return &s.Status
}
