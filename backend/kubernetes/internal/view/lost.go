package view

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/stranded"
	"github.com/stintml/stint/job"
)

// This file is about pods whose node is lost.

// OutOfReach reports whether the pod's node is lost, or did not answer just now.
func (p *Pod) OutOfReach() bool { return p.Silence != nil || p.NodeLost() || p.Stranded() }

// Repeats reports whether the job runs again after it has lost a pod's node. The pods of earlier releases have no label for that.
func (v *Job) Repeats(pod *Pod) bool {
	hasRetries := v.Batch != nil && *cmp.Or(v.Batch.Spec.BackoffLimitPerIndex, new(int32)) > 0
	return hasRetries || pod.Labels[stranded.Label] != ""
}

// lostForGood reports whether rank 0 was evicted from a lost node, and may not run again.
func (v *Job) lostForGood() bool {
	return v.Batch != nil && v.AnyPod(func(p *Pod) bool {
		return p.IsChief() && p.Started() && p.Stranded() && !p.Gone && !v.Repeats(p)
	})
}

// lostAt returns when the cluster lost touch with the pod's node.
func (p *Pod) lostAt() *time.Time {
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodReady {
			return kube.TimeOf(&c.LastTransitionTime)
		}
	}
	return nil
}

// LostPods returns the pods that are out of reach and still hold their replica's place.
func (v *Job) LostPods() []*Pod {
	return v.Where(func(p *Pod) bool { return p.OutOfReach() && (!p.Ended() || p.Stranded()) })
}

// LossMessage says what is known of a pod that is out of reach.
func (p *Pod) LossMessage() string {
	if p.Silence != nil && !p.Stranded() {
		return p.Silence.Error()
	}
	return stranded.Message(p.Name, p.Spec.NodeName)
}

// lostNode returns a reason and a message if the job has a pod on a lost node.
func (v *Job) lostNode() (job.Reason, string) {
	if pods := v.LostPods(); len(pods) > 0 {
		return job.ReasonNodeLost, pods[0].LossMessage()
	}
	return "", ""
}

// LacksLostRecords reports whether only storage can say what a pod of rank 0 has done.
func (v *Job) LacksLostRecords() bool {
	return v.AnyPod(func(p *Pod) bool {
		saved := p.Ended() && slices.ContainsFunc(v.Saved.Chiefs, func(chief chiefPod) bool { return chief.Pod == p.UID })
		return p.IsChief() && p.OutOfReach() && p.Started() && !saved && len(v.recordsOf(p)) == 0
	})
}

// storedRecordsOf returns the records in storage that a pod of rank 0 wrote, going by their node and time.
func (v *Job) storedRecordsOf(pod *Pod) []jobdir.Record {
	return slices.DeleteFunc(slices.Clone(v.Stored), func(r jobdir.Record) bool {
		placed := *cmp.Or(r.Timing.PlacedAt, r.StartedAt, new(time.Time))
		laterPodsOwn := v.AnyPod(func(other *Pod) bool {
			return other.IsChief() && other.CreationTimestamp.After(pod.CreationTimestamp.Time) && placed.After(other.CreationTimestamp.Time)
		})
		return r.Rank != 0 || r.Node != pod.Spec.NodeName || placed.Before(pod.CreationTimestamp.Time) || laterPodsOwn
	})
}
