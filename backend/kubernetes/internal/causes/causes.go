// Package causes explains why a pod or a Workload waits.
package causes

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/job"
)

// Reasons for a wait that only Kubernetes has.
const (
	// Unschedulable is a pod that no node takes, for another reason than a lack of room.
	Unschedulable  job.Reason = "Unschedulable"
	ImagePull      job.Reason = "ImagePull"
	FailedMount    job.Reason = "FailedMount"
	PodRefused     job.Reason = "PodRefused"
	AdmissionCheck job.Reason = "AdmissionCheck"
)

// OfPod says why a pod has not started, if its status shows that.
func OfPod(pod kube.Pod) *job.Cause {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			message, _, _ := strings.Cut(cmp.Or(condition.Message, condition.Reason), " preemption: ")
			// The scheduler says this of device claims, whether or not the pod has any.
			message = strings.TrimSuffix(message, " no new claims to deallocate,")
			cause := &job.Cause{Reason: Unschedulable, Message: "no node takes pod " + pod.Name + ": " + message,
				Fix: "check the job's node selector, tolerations and claims"}
			if ClaimIsTaken(message) {
				cause.Fix = "wait for that to end; to run jobs side by side, use a ReadWriteMany claim or a bucket"
			} else if strings.Contains(message, "Insufficient ") || strings.Contains(message, "Too many pods") {
				cause.Reason = job.ReasonResources
				cause.Fix = "wait for room, or ask for less; `stint top nodes` shows who holds the GPUs"
			}
			return cause
		}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting := status.State.Waiting
		switch {
		case waiting == nil || waiting.Reason == "ContainerCreating" || waiting.Reason == "PodInitializing":
		case strings.Contains(waiting.Reason, "Image"):
			return ofImage(status.Image, waiting)
		default:
			return &job.Cause{Reason: job.Reason(waiting.Reason), Message: fmt.Sprintf("container %s of pod %s cannot start: %s", status.Name, pod.Name, waiting.Message)}
		}
	}
	return nil
}

// ClaimIsTaken reports whether the scheduler's message says that another pod has a ReadWriteOncePod claim.
func ClaimIsTaken(message string) bool {
	return strings.Contains(message, string(corev1.ReadWriteOncePod))
}

// ofImage gives the same message while the kubelet alternates between pulling and backing off.
func ofImage(image string, waiting *corev1.ContainerStateWaiting) *job.Cause {
	why := cmp.Or(waiting.Message, waiting.Reason)
	if at := strings.LastIndex(why, image+`": `); at >= 0 {
		why = strings.TrimPrefix(why[at+len(image+`": `):], "ErrImagePull: ")
	}
	refused := slices.ContainsFunc([]string{"not found", "manifest unknown", "access denied"}, func(words string) bool { return strings.Contains(why, words) })
	return &job.Cause{Reason: ImagePull, Message: fmt.Sprintf("image %s cannot be pulled: %s", image, why),
		Fix:       "check the image's name and tag, and set kubernetes.imagePullSecrets for a private registry",
		Permanent: refused || waiting.Reason == "InvalidImageName" || waiting.Reason == "ErrImageNeverPull"}
}

// TooLargeFor names what a pod needs more of than any of the nodes has when it is empty.
func TooLargeFor(nodes []*corev1.Node, pod *corev1.PodSpec) string {
	if asked, most := Shortfall(nodes, pod.Containers[0].Resources.Requests); asked != "" {
		return fmt.Sprintf("each pod needs %s, and the largest node has %s", asked, most)
	}
	return ""
}

// Shortfall returns an amount that is needed and that none of the nodes has, and the most that one has.
func Shortfall(nodes []*corev1.Node, need corev1.ResourceList) (needed, largest string) {
	for _, name := range slices.Sorted(maps.Keys(need)) {
		most := 0.0
		asked := need[name]
		for _, node := range nodes {
			has := node.Status.Allocatable[name]
			most = max(most, has.AsApproximateFloat64())
		}
		if len(nodes) > 0 && asked.AsApproximateFloat64() > most {
			return Amount(name, asked.AsApproximateFloat64()), Amount(name, most)
		}
	}
	return "", ""
}

// Amount formats a quantity of a resource, as in "2 GPUs".
func Amount(name corev1.ResourceName, amount float64) string {
	number := strconv.FormatFloat(math.Round(amount*1000)/1000, 'f', -1, 64)
	switch name {
	case corev1.ResourceMemory, corev1.ResourceEphemeralStorage:
		return job.Bytes(amount).String() + " of " + string(name)
	case kube.DefaultGPUResource, corev1.ResourceCPU:
		unit := strings.ToUpper(strings.TrimSuffix(QuotaName(name), "s"))
		if amount != 1 {
			unit += "s"
		}
		return number + " " + unit
	}
	return number + " " + string(name)
}

// QuotaName returns the name that all backends use for a resource, where there is one.
func QuotaName(name corev1.ResourceName) string {
	common := map[corev1.ResourceName]string{kube.DefaultGPUResource: "gpus", corev1.ResourceCPU: "cpus"}
	return cmp.Or(common[name], string(name))
}
