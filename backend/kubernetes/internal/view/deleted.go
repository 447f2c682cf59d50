package view

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/job"
)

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

// SummaryToSave returns the annotation that lets a list show a deleted job without reading storage, or "" if there is none to write.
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
