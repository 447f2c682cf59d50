package view

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/job"
)

// MayHideSuccess reports whether the job, or one of its trials, counts as failed only on its controller's word
// although a stopped sidecar may have failed its pod. Only the stored records can then tell.
func (v *Job) MayHideSuccess() bool {
	isCloser := func(c corev1.Container) bool { return strings.HasPrefix(c.Name, layout.CloserPrefix) }
	if v.Record == nil || v.Batch == nil || v.Stored != nil || !slices.ContainsFunc(v.Batch.Spec.Template.Spec.Containers, isCloser) {
		return false
	}
	unrecorded := func(status job.Status) bool { return status.State == job.Failed && len(status.Attempts) == 0 }
	if v.IsSweep() {
		return slices.ContainsFunc(v.Trials(), unrecorded)
	}
	return unrecorded(*v.Status())
}
