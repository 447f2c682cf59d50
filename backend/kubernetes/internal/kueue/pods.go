package kueue

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Gates reports whether Kueue has taken a pod into a queue. It takes every pod of a namespace that has
// a default queue, unless the pod's controller is a job with a queue of its own, or such a job's pod.
func Gates(pod *corev1.Pod) bool {
	return slices.Contains(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: Group + "/admission"})
}
