package kubernetes

import (
	"context"
	"errors"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/job"
)

func (c *cluster) reprioritize(ctx context.Context, v *view.Job, priority int) error {
	class, err := c.kueue.PriorityClassOf(ctx, priority)
	if err != nil {
		return err
	}
	if class != "" && class != v.Labels[kueue.LabelPriorityClass] {
		// Kueue refuses a first class once the job runs.
		err := c.api.PatchMetadata(ctx, v.Path(), kube.Fields{"labels": kube.Fields{kueue.LabelPriorityClass: class}})
		if !kube.IsRejected(err) {
			return err
		}
	}
	return c.kueue.SetPriority(ctx, &v.ObjectMeta, priority)
}

func (c *cluster) pauseInKueue(ctx context.Context, v *view.Job) error {
	if v.Progress.Suspended {
		// Kueue refuses this once it has let the job start.
		err := c.moveToQueue(ctx, v, layout.HoldQueue, v.Queue())
		if err != nil && !kube.IsRejected(err) {
			return err
		}
		if err == nil {
			if w, err := c.kueue.WorkloadOf(ctx, &v.ObjectMeta); err != nil || w == nil || !w.Is("QuotaReserved") {
				return kube.Optional(err)
			}
		}
	}
	if v.Progress.State.Final() {
		return nil
	}
	return c.kueue.SetActive(ctx, &v.ObjectMeta, false)
}

func (c *cluster) resumeInKueue(ctx context.Context, v *view.Job) error {
	if v.Labels[kueue.LabelQueue] == layout.HoldQueue {
		if err := c.moveToQueue(ctx, v, v.Queue(), nil); err != nil {
			return err
		}
	}
	if v.Workload == nil || v.Workload.Active() {
		return nil
	}
	return c.kueue.SetActive(ctx, &v.ObjectMeta, true)
}

// moveToQueue changes a job's queue. returnTo is the name of the queue that a release goes back to, or nil.
func (c *cluster) moveToQueue(ctx context.Context, v *view.Job, queue string, returnTo any) error {
	return c.api.PatchMetadata(ctx, v.Path(), kube.Fields{"labels": kube.Fields{kueue.LabelQueue: queue}, "annotations": kube.Fields{layout.AnnotationQueue: returnTo}})
}

// consultKueue chooses the job's queue and priority class, and refuses a job that the queue can never admit.
func (c *cluster) consultKueue(ctx context.Context, r *render.Job) error {
	queue, err := c.kueue.Choose(ctx, r.Namespace, r.Queue)
	prioritized := r.Spec.Priority != nil && *r.Spec.Priority != 0
	switch {
	case err != nil:
		return err
	case queue == nil && prioritized, queue == nil && r.PriorityClass != "":
		return errNoQueue("this job")
	case queue == nil:
		return nil
	case prioritized:
		r.PriorityClass, err = c.kueue.PriorityClassOf(ctx, *r.Spec.Priority)
	case r.PriorityClass != "":
		err = c.kueue.CheckClass(ctx, r.PriorityClass)
	}
	if err != nil {
		return err
	}
	r.Queue = queue.Name
	return c.kueue.CheckFits(ctx, queue, r.Demand(), c.target.Name)
}

func errNoQueue(id string) error {
	return job.Errorf(job.ErrUnsupported, "a priority orders the jobs of a Kueue queue, and %s has none: add --queue, or set kubernetes.priorityClass for the pods", id)
}

func (c *cluster) Queues(ctx context.Context) ([]job.Queue, error) {
	queues, err := c.kueue.Queues(ctx, c.api.Namespace())
	if errors.Is(err, job.ErrNotFound) {
		c.target.Notify("Kueue is not installed on this cluster, so it has no queues")
		return nil, nil
	}
	return queues, err
}
