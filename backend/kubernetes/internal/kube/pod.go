package kube

import (
	"context"
	"errors"
	"slices"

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

func (p Pod) State() corev1.ContainerState {
	for _, status := range p.Status.ContainerStatuses {
		if status.Name == p.Container {
			return status.State
		}
	}
	return corev1.ContainerState{}
}

func (p Pod) Ended() bool {
	return p.Gone || p.State().Terminated != nil || p.Status.Phase == corev1.PodFailed || p.Status.Phase == corev1.PodSucceeded
}

func (p Pod) Running() bool { return !p.Ended() && p.State().Running != nil }

func (p Pod) Pending() bool { return !p.Ended() && !p.Running() }

// Active reports whether the pod has started and its controller would still delete it, as it does a little past its container's end.
func (p Pod) Active() bool {
	return p.Started() && !p.Gone && p.Status.Phase != corev1.PodFailed && p.Status.Phase != corev1.PodSucceeded
}

// Started reports whether the container ever ran, and so may have a log.
func (p Pod) Started() bool {
	state := p.State()
	return state.Running != nil || state.Terminated != nil && state.Terminated.StartedAt.Unix() > 0 ||
		slices.ContainsFunc(p.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == p.Container && s.RestartCount > 0 })
}

func (p Pod) ExitCode() int {
	if end := p.State().Terminated; end != nil {
		return int(end.ExitCode)
	}
	return -1
}

// Refresh returns a pod as it is now, or on an error as it was.
func (a *Client) Refresh(ctx context.Context, p Pod) (Pod, error) {
	now := new(corev1.Pod)
	err := a.Get(ctx, Pods.Path(p.Namespace, p.Name), now)
	p.Gone = errors.Is(err, job.ErrNotFound) || err == nil && now.UID != p.UID
	if p.Gone {
		return p, nil
	}
	if err == nil {
		p.Pod = now
	}
	return p, err
}
