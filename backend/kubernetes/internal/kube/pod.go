package kube

import (
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/job"
)

// Pod is a pod as it was last seen, with the one container of it that matters.
type Pod struct {
	*corev1.Pod
	Container string
	// Gone says that it was seen and then deleted.
	Gone bool
}

func (p Pod) containerStatus() *corev1.ContainerStatus {
	for i := range p.Status.ContainerStatuses {
		if p.Status.ContainerStatuses[i].Name == p.Container {
			return &p.Status.ContainerStatuses[i]
		}
	}
	return new(corev1.ContainerStatus)
}

func (p Pod) State() corev1.ContainerState { return p.containerStatus().State }

// Terminating reports whether the pod's deletion has begun.
func (p Pod) Terminating() bool { return p.DeletionTimestamp != nil }

func (p Pod) Ended() bool {
	return p.Gone || p.Stranded() || p.State().Terminated != nil || p.Status.Phase == corev1.PodFailed || p.Status.Phase == corev1.PodSucceeded
}

func (p Pod) Running() bool { return !p.Ended() && p.State().Running != nil }

func (p Pod) Pending() bool { return !p.Ended() && !p.Running() }

// Active reports whether the pod has started and suspending its job would delete it. That lasts a moment past its container's end.
func (p Pod) Active() bool {
	return p.Started() && !p.Gone && !p.NodeLost() && p.Status.Phase != corev1.PodFailed && p.Status.Phase != corev1.PodSucceeded
}

// Started reports whether the container ever ran, and so may have a log.
func (p Pod) Started() bool {
	status := p.containerStatus()
	ran := status.State.Terminated != nil && status.State.Terminated.StartedAt.Unix() > 0
	return status.State.Running != nil || ran || status.RestartCount > 0
}

// Refresh returns a pod as it is now, or on an error as it was.
func (a *Client) Refresh(ctx context.Context, p Pod) (Pod, error) {
	now := new(corev1.Pod)
	err := a.Get(ctx, Pods.Path(p.Namespace, p.Name), now)
	replaced := err == nil && now.UID != p.UID
	p.Gone = replaced || errors.Is(err, job.ErrNotFound)
	if p.Gone {
		return p, nil
	}
	if err == nil {
		p.Pod = now
	}
	return p, err
}

// DefaultGPUResource is what --gpus asks for, unless a job or its target names another resource.
const DefaultGPUResource = "nvidia.com/gpu"

func IsGPU(name string) bool {
	return strings.HasSuffix(name, "/gpu") || strings.HasPrefix(name, "nvidia.com/mig-") || strings.HasPrefix(name, "nvidia.com/gpu.") || strings.HasPrefix(name, "gpu.intel.com/") ||
		strings.HasPrefix(name, "amd.com/") && strings.Contains(name, "_nps") // a partition, such as amd.com/cpx_nps4
}

// PodGPUs returns how many GPUs a pod asks for.
func PodGPUs(spec *corev1.PodSpec) (n int) {
	for _, container := range spec.Containers {
		n += CountGPUs(container.Resources.Limits)
	}
	return n
}

func CountGPUs(list corev1.ResourceList) (n int) {
	for name, count := range list {
		if IsGPU(string(name)) {
			n += int(count.Value())
		}
	}
	return n
}
