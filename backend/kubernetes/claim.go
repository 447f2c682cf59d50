package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

const (
	// helperStartTimeout allows for pulling a large image.
	helperStartTimeout = 10 * time.Minute
	// helperStuckTimeout is how long a helper may stay unschedulable or unmounted.
	helperStuckTimeout  = time.Minute
	helperDeleteTimeout = 20 * time.Second
)

// claim is storage on a PersistentVolumeClaim, which the client reaches through a pod that mounts it.
type claim struct {
	*cluster
	location layout.Location
}

func (c claim) openFor(ctx context.Context, v *view.Job) (storage.Store, error) {
	// A claim may be attachable to one node only, so a running pod of the job is tried first.
	if pod := v.StablePod(); pod != nil {
		store := c.podStore(pod, c.location.InPod())
		if _, err := store.Children(ctx, "."); err == nil {
			return store, nil
		}
	}
	return c.open(ctx, v.Namespace, func() (*job.Spec, error) {
		if v.Deleted() {
			return &v.Receipt.Pod, nil
		}
		p, err := c.readPlan(ctx, v)
		if err == nil {
			return &p.Spec, nil
		} else if !errors.Is(err, job.ErrNotFound) {
			return nil, err
		}
		// The job is being deleted.
		o, err := c.readReceipt(ctx, v.Namespace, v.Prefix()+layout.ReceiptSuffix)
		if err != nil {
			return nil, err
		}
		return &o.Receipt.Pod, nil
	})
}

func (c claim) open(ctx context.Context, namespace string, helperSpec func() (*job.Spec, error)) (storage.Store, error) {
	return c.stores.get(namespace+" "+c.location.URI, func() (storage.Store, func(), error) {
		spec, err := helperSpec()
		if err != nil {
			return nil, nil, err
		}
		store, stop, err := c.startHelper(ctx, namespace, spec)
		if err != nil {
			return nil, nil, fmt.Errorf("reaching %s through a helper pod: %w", c.location.URI, err)
		}
		return store, stop, nil
	})
}

// startHelper starts a small pod that mounts the claim, with the image and the user of the given job.
func (c claim) startHelper(ctx context.Context, namespace string, like *job.Spec) (storage.Store, func(), error) {
	l := c.location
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
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), helperDeleteTimeout)
		defer cancel()
		_ = c.api.Remove(ctx, kube.Pods.Path(namespace, name)) // it ends by itself, and a prune removes it
	}
	_, err = admitPod(func(restricted bool) error {
		pod, err := render.HelperPod(c.renderTarget(), l, cmp.Or(c.settings.HelperImage, like.ResolvedRoles()[0].Image), options, agents, restricted)
		if err != nil {
			return err
		}
		pod.Name = name
		return c.api.Create(ctx, kube.Pods.Path(namespace), pod, nil)
	})
	var helper kube.Pod
	if err == nil || errors.Is(err, job.ErrExists) {
		helper, err = c.awaitHelper(ctx, namespace, name)
	}
	if err != nil {
		remove()
		return nil, nil, err
	}
	client := remote.NewClient(c.api.Pipe(helper, render.HelperSession(l)...))
	return client, func() {
		client.Close()
		remove()
	}, nil
}

func (c claim) awaitHelper(ctx context.Context, namespace, name string) (kube.Pod, error) {
	const fix = " (the target's helperImage names another image for it)"
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	giveUp := func(after time.Duration, why string) *time.Timer {
		return time.AfterFunc(after, func() { stop(job.Errorf(job.ErrState, "pod %s has not started: %s", name, why)) })
	}
	defer giveUp(helperStartTimeout, "see `kubectl get events -n "+namespace+"`").Stop()
	var ready kube.Pod
	var stuck *time.Timer
	err := c.api.Track(ctx, kube.Pods.Path(namespace), kube.Named(name), func(changes []kube.Change) {
		for _, change := range changes {
			pod := kube.Pod{Pod: new(corev1.Pod), Container: layout.MainContainer, Gone: change.Deleted}
			if json.Unmarshal(change.Raw, pod.Pod) != nil && !pod.Gone {
				continue
			}
			if stuck != nil {
				stuck.Stop()
			}
			cause := causes.OfPod(pod)
			switch {
			case pod.Running():
				ready = pod
				stop(nil)
			case pod.Ended():
				stop(job.Errorf(job.ErrState, "pod %s ended: %s%s", name, cmp.Or(pod.State().Terminated, &corev1.ContainerStateTerminated{Message: "it was deleted"}).Message, fix))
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

func (c claim) doctor(ctx context.Context) job.Check {
	name := c.location.Claim
	var pvc corev1.PersistentVolumeClaim
	err := c.api.Get(ctx, kube.Claims.Path(c.api.Namespace(), name), &pvc)
	switch {
	case errors.Is(err, job.ErrForbidden):
		return checks.Warned("storage", err.Error(), "`stint doctor --probe` tests the claim")
	case err != nil:
		return checks.Failed("storage", err, "create the claim, or correct the target's storage")
	case pvc.Status.Phase != corev1.ClaimBound:
		return checks.Warned("storage", fmt.Sprintf("claim %s is %s", name, pvc.Status.Phase), "some claims bind at their first use: `stint doctor --probe` tells")
	case !slices.Contains(pvc.Status.AccessModes, corev1.ReadWriteMany):
		return checks.Warned("storage", "claim "+name+" serves one node at a time", "for jobs on several nodes use a ReadWriteMany claim or a bucket")
	}
	return checks.Passed("storage", "claim %s is bound, with %s", name, pvc.Status.Capacity.Storage())
}
