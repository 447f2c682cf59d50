package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/agentparts"
	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// This file gets a helper pod past a namespace's LimitRanges, quotas, policies and default queue.

// startHelper starts a small pod that mounts the claim, with the image and the user of the given job.
// While a quota or the claim has no room for one, it uses a running job's pod, or waits a little.
func (c claim) startHelper(ctx context.Context, namespace string, like *job.Spec) (store storage.Store, stop func(), err error) {
	options := c.withSiteMeta(like)
	agents, err := c.agents.Find(options.NodeSelector[corev1.LabelArchStable])
	if err == nil {
		err = c.agents.Upload(ctx, namespace, agents, render.SiteMeta(options).Labels)
	}
	if err != nil {
		return nil, nil, withFix(err)
	}
	image := cmp.Or(c.settings.HelperImage, like.ResolvedRoles()[0].Image)
	began := time.Now()
	stuckSince := began
	err = backoff.Poll(ctx, 200*time.Millisecond, 3*time.Second, func() (bool, error) {
		holder, shared, err := c.claimHolder(ctx, namespace, c.location.Claim)
		if err != nil {
			return true, err
		}
		pod, queued, err := c.admitHelper(ctx, namespace, image, options, agents)
		if err == nil {
			err = c.placeHelper(pod, holder)
		}
		if err == nil && holder != nil && shared == onePod {
			err = fmt.Errorf("%w, and %s has it", errClaimTaken, describeHolder(holder))
		}
		if err == nil {
			store, stop, err = c.runHelper(ctx, pod, queued, agents[0])
		}
		switch {
		case errors.Is(err, errClaimTaken):
			// A pod that has just started has yet to unpack its agent, so the patience counts from then.
			if holder != nil && isStarting(holder) {
				stuckSince = time.Now()
			}
			err = fmt.Errorf("%w: try again when that has ended, or %s", err, useSharedClaim)
		case kube.OverQuota(err):
			err = fmt.Errorf("%w: try again when another pod has ended, or ask for a larger quota", err)
		default:
			return true, err
		}
		if store, stop = c.borrowPod(ctx, pod); store != nil {
			return true, nil
		}
		if time.Since(stuckSince) > helperStuckTimeout || time.Since(began) > helperStartTimeout {
			return true, err
		}
		return false, nil
	})
	return store, stop, err
}

// withSiteMeta returns a job's options with the target's labels and annotations, which a policy may have come to demand since.
func (c *cluster) withSiteMeta(like *job.Spec) job.Kubernetes {
	options := *cmp.Or(like.Kubernetes, &job.Kubernetes{})
	site := render.SiteMeta(*cmp.Or(c.target.Defaults.Kubernetes, &job.Kubernetes{}))
	options.Labels = merge.Maps(site.Labels, options.Labels)
	options.Annotations = merge.Maps(site.Annotations, options.Annotations)
	return options
}

// admitHelper returns the largest helper that the namespace admits, and whether Kueue would queue it.
// It also returns a pod with the error of a full quota.
func (c claim) admitHelper(ctx context.Context, namespace, image string, options job.Kubernetes, agents []*agentparts.Agent) (pod *corev1.Pod, queued bool, err error) {
	ranges, err := c.api.LimitRanges(ctx, namespace)
	if kube.Optional(err) != nil {
		return nil, false, err
	}
	sizes := render.HelperSizes(ranges)
	if err != nil {
		sizes = append(sizes, corev1.ResourceRequirements{}) // the LimitRanges that this user may not read have defaults
	}
	name := "stint-helper-" + naming.NewID()
	var refusal error
	for _, size := range sizes {
		var admitted corev1.Pod
		_, err = admitPod(func(restricted bool) (err error) {
			pod, err = render.HelperPod(c.renderTarget(), c.location, image, options, agents, restricted)
			if err != nil {
				return err
			}
			pod.Name = name
			pod.Namespace = namespace
			pod.Spec.Containers[0].Resources = size
			return c.api.DryRun(ctx, kube.Pods.Path(namespace), pod, &admitted)
		})
		if !kube.IsRejected(err) {
			return pod, kueue.Gates(&admitted), err
		}
		if !kube.OverQuota(refusal) {
			refusal = err
		}
	}
	if fix := causes.PolicyFix(refusal.Error()); fix != "" {
		refusal = fmt.Errorf("%w: %s", refusal, fix)
	}
	return pod, false, refusal
}

func (c claim) runHelper(ctx context.Context, pod *corev1.Pod, queued bool, agent *agentparts.Agent) (storage.Store, func(), error) {
	remove := func() { c.removeSoon(ctx, kube.Pods.Path(pod.Namespace, pod.Name)) }
	var whyQueued string
	var err error
	if queued {
		whyQueued, err = c.createOutsideQueue(ctx, pod, agent)
	} else {
		err = c.api.Create(ctx, kube.Pods.Path(pod.Namespace), pod, nil)
	}
	var helper kube.Pod
	if err == nil || errors.Is(err, job.ErrExists) {
		helper, err = c.awaitHelper(ctx, pod.Namespace, pod.Name, whyQueued)
	}
	if err != nil {
		remove()
		return nil, nil, err
	}
	client := c.serve(helper, render.HelperSession(c.location)...)
	return client, func() {
		client.Close()
		remove()
	}, nil
}

// removeSoon deletes a helper's object even if ctx has ended. A prune removes what it misses.
func (c *cluster) removeSoon(ctx context.Context, path string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), helperDeleteTimeout)
	defer cancel()
	_ = c.api.Remove(ctx, path)
}

// borrowPod reaches the claim through a running pod of any job that mounts it as the helper would. It returns nil if there is none.
func (c claim) borrowPod(ctx context.Context, helper *corev1.Pod) (storage.Store, func()) {
	user := func(pod *corev1.Pod) int64 {
		return *cmp.Or(cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{}).RunAsUser, new(int64(-1)))
	}
	mountsClaim := func(m corev1.VolumeMount) bool { return m.MountPath == path.Join(layout.ClaimsDir, c.location.Claim) }
	pods, _ := c.api.ListPods(ctx, helper.Namespace, kube.Labelled(layout.LabelSubmission)) // the quota's refusal says more
	for _, candidate := range pods {
		pod := kube.Pod{Pod: candidate, Container: candidate.Annotations[layout.AnnotationContainer]}
		main := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool {
			return c.Name == pod.Container && slices.ContainsFunc(c.VolumeMounts, mountsClaim)
		})
		if main < 0 || !pod.Running() || pod.Terminating() || user(candidate) != user(helper) {
			continue
		}
		client := c.serve(pod, layout.AgentPath, "serve", c.location.InPod())
		if _, err := client.Children(ctx, "."); ignore.Missing(err) == nil {
			c.lenders.Store(client, pod.Name)
			return client, func() { client.Close() }
		}
		client.Close()
	}
	return nil, nil
}
