package view

import (
	"slices"
	"strings"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// The kubelet evicts a pod that writes more than its own limit on ephemeral storage. The agent
// sees only a SIGTERM and records a preemption, so the pod's status corrects its records.

// diskEviction returns the kubelet's words if it evicted the pod for that.
func (p *Pod) diskEviction() string {
	// The three messages are in the kubelet's eviction/helpers.go. A node that runs low has others.
	signs := []string{"exceeded its local ephemeral storage limit", "ephemeral local storage usage exceeds", "Usage of EmptyDir volume"}
	if p.Status.Reason != "Evicted" || !slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(p.Status.Message, sign) }) {
		return ""
	}
	return "the kubelet evicted pod " + p.Name + ": " + strings.TrimSpace(p.Status.Message)
}

// withDiskEviction corrects the records in which a pod's agent took such an eviction for a preemption.
func (p *Pod) withDiskEviction(records []jobdir.Record) []jobdir.Record {
	message := p.diskEviction()
	if message == "" {
		return records
	}
	records = slices.Clone(records)
	for i := range records {
		if r := &records[i]; r.Reason == job.ReasonPreempted && r.Attempt == records[len(records)-1].Attempt {
			r.Reason = job.ReasonDiskFull
			r.Message = message
		}
	}
	return records
}

// blameDiskEvictions corrects the verdicts on the attempts that such an eviction ended.
func (h *History) blameDiskEvictions() {
	for _, r := range h.records {
		chief := h.Record(r.Attempt, 0)
		if r.Reason != job.ReasonDiskFull || chief.Verdict == nil {
			continue
		}
		if reason := chief.Verdict.Reason; reason == job.ReasonPreempted || reason == job.ReasonLost {
			chief.Verdict = new(*chief.Verdict)
			chief.Verdict.Reason = r.Reason
			chief.Verdict.Message = r.Message
			chief.Verdict.FirstFailure = r.Name
			h.records[[2]int{r.Attempt, 0}] = chief
		}
	}
}

// OutOfDisk reports whether a replica was evicted in that way more often than the job has retries.
func (v *Job) OutOfDisk() bool {
	if v.Batch == nil || v.Batch.Spec.BackoffLimitPerIndex == nil || v.Record == nil || v.IsSweep() {
		return false
	}
	evictions := map[int]int32{}
	return v.AnyPod(func(p *Pod) bool {
		if p.diskEviction() != "" {
			evictions[p.Rank]++
		}
		return evictions[p.Rank] > *v.Batch.Spec.BackoffLimitPerIndex
	})
}
