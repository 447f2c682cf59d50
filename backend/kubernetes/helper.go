package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

const (
	// helperStartTimeout allows for pulling a large image.
	helperStartTimeout = 10 * time.Minute
	// helperStuckTimeout is how long a helper may stay unschedulable or unmounted.
	helperStuckTimeout = time.Minute
)

// startHelper reaches a claim through a small pod that runs as the job's pods do.
func (c *cluster) startHelper(ctx context.Context, namespace string, l layout.Location, like *job.Spec) (storage.Store, func(), error) {
	if err := c.api.Get(ctx, kube.Claims.Path(namespace, l.Claim), nil); err != nil && !errors.Is(err, job.ErrForbidden) {
		return nil, nil, err
	}
	options := *cmp.Or(like.Kubernetes, &job.Kubernetes{})
	agents, err := c.agents.Find(options.NodeSelector[corev1.LabelArchStable])
	if err == nil {
		err = c.agents.Upload(ctx, namespace, agents)
	}
	if err != nil {
		return nil, nil, err
	}
	name := "stint-helper-" + naming.NewID()
	remove := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
		_ = c.api.Remove(ctx, kube.Pods.Path(namespace, name)) // it ends by itself, and Collect removes it
	}
	_, err = admitPod(func(restricted bool) error {
		pod, err := render.HelperPod(c.renderTarget(), l, cmp.Or(c.settings.HelperImage, like.ResolvedRoles()[0].Image), options, agents, restricted)
		if err != nil {
			return err
		}
		pod.Name = name
		return c.api.Create(ctx, kube.Pods.Path(namespace), pod, nil)
	})
	var m kube.Pod
	if err == nil || errors.Is(err, job.ErrExists) {
		m, err = c.awaitHelper(ctx, namespace, name)
	}
	if err != nil {
		remove()
		return nil, nil, err
	}
	client := remote.NewClient(c.api.Pipe(m, render.HelperSession(l)...))
	return client, func() {
		client.Close()
		remove()
	}, nil
}

func (c *cluster) awaitHelper(ctx context.Context, namespace, name string) (kube.Pod, error) {
	const fix = " (the target's helperImage names another image for it)"
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	giveUp := func(after time.Duration, why string) *time.Timer {
		return time.AfterFunc(after, func() { stop(job.Errorf(job.ErrState, "pod %s has not started: %s", name, why)) })
	}
	defer giveUp(helperStartTimeout, "see `kubectl get events -n "+namespace+"`").Stop()
	var ready kube.Pod
	var stuck *time.Timer
	err := c.api.Track(ctx, kube.Pods.Path(namespace), url.Values{"fieldSelector": {"metadata.name=" + name}}, func(changes []kube.Change) {
		for _, change := range changes {
			m := kube.Pod{Pod: new(corev1.Pod), Container: layout.MainContainer, Gone: change.Deleted}
			if json.Unmarshal(change.Raw, m.Pod) != nil && !m.Gone {
				continue
			}
			if stuck != nil {
				stuck.Stop()
			}
			switch cause := causes.OfPod(m); {
			case m.Running():
				ready = m
				stop(nil)
			case m.Ended():
				stop(job.Errorf(job.ErrState, "pod %s ended: %s%s", name, cmp.Or(m.State().Terminated, &corev1.ContainerStateTerminated{Message: "it was deleted"}).Message, fix))
			case cause != nil && cause.Reason == causes.ImagePull:
				stop(job.Errorf(job.ErrState, "%s%s", cause.Message, fix))
			case cause != nil:
				stuck = giveUp(helperStuckTimeout, cause.Message)
			}
		}
	})
	if ready.Pod != nil {
		return ready, nil
	}
	return ready, cmp.Or(context.Cause(ctx), err)
}
