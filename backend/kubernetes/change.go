package kubernetes

import (
	"context"
	"io"
	"strconv"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/job"
)

// pause removes a job's active pods and keeps new ones from being made.
func (c *cluster) pause(ctx context.Context, v *view.Job) error {
	if v.Deleted() {
		return nil
	}
	if v.Queue() == "" {
		return v.Kind.Suspend(ctx, c.api, v.Object, true)
	}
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

// resume undoes pause.
func (c *cluster) resume(ctx context.Context, v *view.Job) error {
	if v.Queue() == "" {
		return v.Kind.Suspend(ctx, c.api, v.Object, false)
	}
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

func (c *cluster) Change(ctx context.Context, id string, change driver.Change) error {
	var verb string
	var apply func(context.Context, *view.Job) error
	switch {
	case change.Hold != nil && *change.Hold:
		verb = "hold"
		apply = c.hold
	case change.Hold != nil:
		verb = "release"
		apply = c.release
	case change.Priority != nil:
		verb = "reprioritize"
		apply = func(ctx context.Context, v *view.Job) error { return c.setPriority(ctx, v, *change.Priority) }
	case change.Workers != nil:
		verb = "scale"
		apply = func(ctx context.Context, v *view.Job) error { return c.scale(ctx, v, *change.Workers) }
	default:
		return change.Unsupported()
	}
	v, err := c.findWithRecords(ctx, id)
	if err != nil {
		return err
	}
	state := v.Status().State
	switch {
	case v.Trial != view.NoTrial:
		return job.Errorf(job.ErrUnsupported, "on Kubernetes the trials of a sweep wait together: %s all of %s", verb, v.Record.ID)
	case state.Final():
		return job.Errorf(job.ErrState, "cannot %s %s: it has ended (%s)", verb, id, state)
	case v.Deleted():
		return job.Errorf(job.ErrState, "cannot %s %s: it was deleted from the cluster", verb, id)
	}
	return apply(ctx, v)
}

func (c *cluster) hold(ctx context.Context, v *view.Job) error {
	if v.Status().State == job.Held {
		return nil
	}
	if v.Kind.Info().NeverResumes {
		return job.Errorf(job.ErrUnsupported, "%s cannot be held: the operator of a %s cannot resume it", v.ID(), v.Resource.Kind)
	}
	if v.Record != nil && v.AnyPod((*view.Pod).Running) {
		return job.Errorf(job.ErrState, "%s is running, and only a waiting job can be held: cancel it instead", v.ID())
	}
	c.saveLogs(ctx, v)
	if err := c.pause(ctx, v); err != nil {
		return err
	}
	return c.strategyOf(v).annotate(ctx, v, kube.Fields{layout.AnnotationHeld: "true"})
}

func (c *cluster) release(ctx context.Context, v *view.Job) error {
	if state := v.Status().State; state != job.Held && v.Annotations[layout.AnnotationHeld] == "" {
		return job.Errorf(job.ErrState, "%s is not held: its state is %s", v.ID(), state)
	}
	if err := c.resume(ctx, v); err != nil {
		return err
	}
	return c.strategyOf(v).annotate(ctx, v, kube.Fields{layout.AnnotationHeld: nil})
}

func (c *cluster) setPriority(ctx context.Context, v *view.Job, priority int) error {
	if v.Queue() == "" {
		return errNoQueue(v.ID())
	}
	if err := c.reprioritize(ctx, v, priority); err != nil {
		return err
	}
	return c.strategyOf(v).annotate(ctx, v, kube.Fields{layout.AnnotationPriority: strconv.Itoa(priority)})
}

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

func errNoQueue(id string) error {
	return job.Errorf(job.ErrUnsupported, "a priority orders the jobs of a Kueue queue, and %s has none: add --queue, or set kubernetes.priorityClass for the pods", id)
}

func (c *cluster) scale(ctx context.Context, v *view.Job, workers int) error {
	if v.Queue() != "" && !v.Progress.Suspended && v.Annotations[kueue.Group+"/elastic-job"] != "true" {
		return job.Errorf(job.ErrUnsupported,
			"Kueue admitted %s at its present size, and would evict it for another: cancel it, then run it with --resume %[1]s and the new --nodes", v.ID())
	}
	if v.Record != nil {
		// A pod of rank 0 that starts later reads the size from here.
		if err := c.setConfig(ctx, v, layout.KeyNodes, strconv.Itoa(workers)); err != nil {
			return err
		}
		// Tell rank 0 first, or it would treat a removed pod as a lost one.
		chief := v.Where(func(pod *view.Pod) bool { return pod.IsChief() && pod.Running() })
		if len(chief) > 0 && !v.Record.OperatorLed {
			if err := c.callAgent(v, chief[0], func(conn io.ReadWriteCloser) error { return control.Scale(ctx, conn, workers) }); err != nil {
				return err
			}
		}
	}
	return v.Kind.Scale(ctx, c.api, v.Object, workers)
}

// setConfig sets a key in the job's ConfigMap, which each pod reads as it starts.
func (c *cluster) setConfig(ctx context.Context, v *view.Job, key, value string) error {
	return c.api.Patch(ctx, kube.ConfigMaps.Path(v.Namespace, v.Prefix()), kube.Fields{"data": kube.Fields{key: value}})
}
