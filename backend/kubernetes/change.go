package kubernetes

import (
	"context"
	"io"
	"strconv"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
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
	return c.pauseInKueue(ctx, v)
}

func (c *cluster) waitingJob(ctx context.Context, id, verb string) (*view.Job, *job.Status, error) {
	v, err := c.findWithRecords(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	status := v.Status()
	switch {
	case v.Trial != view.NoTrial:
		return nil, nil, job.Errorf(job.ErrUnsupported, "on Kubernetes the trials of a sweep wait together: %s all of %s", verb, v.Record.ID)
	case status.State.Final():
		return nil, nil, job.Errorf(job.ErrState, "cannot %s %s: it has ended (%s)", verb, id, status.State)
	case v.Deleted():
		return nil, nil, job.Errorf(job.ErrState, "cannot %s %s: it was deleted from the cluster", verb, id)
	}
	return v, status, nil
}

func (c *cluster) Hold(ctx context.Context, id string) error {
	v, status, err := c.waitingJob(ctx, id, "hold")
	if err != nil || status.State == job.Held {
		return err
	}
	if v.Kind.Info().NeverResumes {
		return job.Errorf(job.ErrUnsupported, "%s cannot be held: the operator of a %s cannot resume it", id, v.Resource.Kind)
	}
	if v.Record != nil && v.AnyPod((*view.Pod).Running) {
		return job.Errorf(job.ErrState, "%s is running, and only a waiting job can be held: cancel it instead", id)
	}
	c.saveLogs(ctx, v)
	if err := c.pause(ctx, v); err != nil {
		return err
	}
	return c.annotate(ctx, v, kube.Fields{layout.AnnotationHeld: "true"})
}

func (c *cluster) Release(ctx context.Context, id string) error {
	v, status, err := c.waitingJob(ctx, id, "release")
	switch {
	case err != nil:
		return err
	case status.State != job.Held && v.Annotations[layout.AnnotationHeld] == "":
		return job.Errorf(job.ErrState, "%s is not held: its state is %s", id, status.State)
	case v.Queue() == "":
		err = v.Kind.Suspend(ctx, c.api, v.Object, false)
	default:
		err = c.resumeInKueue(ctx, v)
	}
	if err != nil {
		return err
	}
	return c.annotate(ctx, v, kube.Fields{layout.AnnotationHeld: nil})
}

func (c *cluster) SetPriority(ctx context.Context, id string, priority int) error {
	v, _, err := c.waitingJob(ctx, id, "reprioritize")
	if err != nil {
		return err
	}
	if v.Queue() == "" {
		return errNoQueue(id)
	}
	if err := c.reprioritize(ctx, v, priority); err != nil {
		return err
	}
	return c.annotate(ctx, v, kube.Fields{layout.AnnotationPriority: strconv.Itoa(priority)})
}

func (c *cluster) Scale(ctx context.Context, id string, workers int) error {
	v, _, err := c.waitingJob(ctx, id, "scale")
	if err != nil {
		return err
	}
	if v.Queue() != "" && !v.Progress.Suspended && v.Annotations[kueue.Group+"/elastic-job"] != "true" {
		return job.Errorf(job.ErrUnsupported,
			"Kueue admitted %s at its present size, and would evict it for another: cancel it, then run it with --resume %s and the new --nodes", id, id)
	}
	if v.Record != nil {
		// A pod of rank 0 that starts later reads the size from here.
		if err := c.api.Patch(ctx, kube.ConfigMaps.Path(v.Namespace, v.Prefix()), kube.Fields{"data": kube.Fields{layout.KeyNodes: strconv.Itoa(workers)}}); err != nil {
			return err
		}
		// Rank 0 must hear first, or it would take a removed pod for a lost one.
		if chief := v.Where(func(pod *view.Pod) bool { return pod.IsChief() && pod.Running() }); len(chief) > 0 && !v.Record.OperatorLed {
			if err := c.callAgent(v, chief[0], func(conn io.ReadWriteCloser) error { return control.Scale(ctx, conn, workers) }); err != nil {
				return err
			}
		}
	}
	return v.Kind.Scale(ctx, c.api, v.Object, workers)
}
