package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/agent/control"
	"github.com/stintml/stint/job"
)

// Cancel stops the agents and leaves their pods, so that the logs stay. Only
// what has not started is taken away, by pausing the job.
func (c *cluster) Cancel(ctx context.Context, id, reason string) error {
	v, err := c.study(ctx, id)
	if err != nil {
		return err
	}
	if status, err := c.settle(ctx, v); err != nil || status.State.Final() {
		return err
	}
	mark := func() error {
		if v.cancellation() != nil {
			return nil
		}
		text, _ := json.Marshal(cancellation{time.Now().UTC(), reason}) // plain data
		return c.annotate(ctx, v, fields{v.ownKey(annotationCancelled): string(text)})
	}
	if v.made == nil {
		if v.anyPod((*member).running) {
			c.target.Notify(id + " has no agent to stop it, so its controller removes the running pods and their logs")
		}
		if err := c.pause(ctx, v); err != nil {
			return err
		}
		return mark()
	}
	if err := errors.Join(optional(c.markStopped(ctx, v)), mark()); err != nil {
		return err
	}
	// From here on a new pod ends by itself, so this list has all that need telling.
	if v, err = c.look(ctx, id); err != nil {
		return err
	}
	running, pending := v.agentPods(), v.where((*member).pending)
	active := v.where(func(m *member) bool { return m.agent && m.active() })
	var group errgroup.Group
	group.SetLimit(parallelRequests)
	for _, m := range running {
		group.Go(func() error { return c.stopAgent(ctx, v, m, reason) })
	}
	if err := group.Wait(); err != nil {
		if ctx.Err() != nil || v.trial != noTrial {
			return err
		}
		c.target.Notify(fmt.Sprintf("the agents of %s cannot be told to stop, so their pods are removed: %v", id, err))
		return c.pause(ctx, v)
	}
	switch {
	case v.trial != noTrial:
		for _, m := range pending {
			err = errors.Join(err, c.api.remove(ctx, podResource.path(m.Namespace, m.Name)))
		}
		return err
	case len(running) >= v.size() && len(pending) == 0 && !v.isSweep() && !v.progress.suspended:
		return nil
	case len(active) > 0:
		if lingers, err := c.awaitExit(ctx, id, active); err != nil || lingers {
			return err
		}
	}
	return optional(c.pause(ctx, v))
}

// markStopped makes any pod that starts from now on end at once.
func (c *cluster) markStopped(ctx context.Context, v *view) error {
	return c.api.patch(ctx, configMapResource.path(v.Namespace, v.stem()), fields{"data": fields{v.ownKey(keyStop): ""}})
}

// stopAgent allows for an agent that is not listening yet, or has just left.
func (c *cluster) stopAgent(ctx context.Context, v *view, m *member, reason string) error {
	const tries = 15
	for n := 1; ; n++ {
		err := c.tell(v, m, func(conn io.ReadWriteCloser) error { return control.Stop(ctx, conn, job.ReasonCancelled, reason) })
		if err == nil || errors.Is(err, job.ErrForbidden) || n == tries {
			return err
		}
		if err := sleep(ctx, backoff(n)); err != nil {
			return err
		}
		if now, err := c.api.refresh(ctx, m); err != nil || !now.running() {
			return err
		}
	}
}

// awaitExit waits for pods to end, or for the job to end with results that one of them holds.
func (c *cluster) awaitExit(ctx context.Context, id string, pods []*member) (lingers bool, err error) {
	limit := uploadTime
	if grace := pods[0].Spec.TerminationGracePeriodSeconds; grace != nil {
		limit = time.Duration(*grace) * time.Second
	}
	waitCtx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for v, err := range c.observe(waitCtx, id, true) {
		if waitCtx.Err() != nil {
			return false, ctx.Err()
		} else if err != nil {
			return false, err
		}
		if !v.anyPod(func(m *member) bool {
			return m.active() && slices.ContainsFunc(pods, func(told *member) bool { return told.UID == m.UID })
		}) {
			break
		}
		if !v.isSweep() && v.made.Storage == "" && v.status().Unpulled {
			return true, nil
		}
	}
	return false, nil
}

// pause removes a job's active pods and keeps new ones from being made.
func (c *cluster) pause(ctx context.Context, v *view) error {
	if v.queue() == "" {
		return v.kind.suspend(ctx, c, v.object, true)
	}
	return c.pauseInKueue(ctx, v)
}

func (c *cluster) waitingJob(ctx context.Context, id, verb string) (*view, *job.Status, error) {
	v, err := c.study(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	status := v.status()
	switch {
	case v.trial != noTrial:
		return nil, nil, job.Errorf(job.ErrUnsupported, "on Kubernetes the trials of a sweep wait together: %s all of %s", verb, v.made.ID)
	case status.State.Final():
		return nil, nil, job.Errorf(job.ErrState, "cannot %s %s: it has ended (%s)", verb, id, status.State)
	}
	return v, status, nil
}

func (c *cluster) Hold(ctx context.Context, id string) error {
	v, status, err := c.waitingJob(ctx, id, "hold")
	if err != nil || status.State == job.Held {
		return err
	}
	if v.kind.info().neverResumes {
		return job.Errorf(job.ErrUnsupported, "%s cannot be held: the operator of a %s cannot resume it", id, v.resource.Kind)
	}
	if v.made != nil && v.anyPod((*member).running) {
		return job.Errorf(job.ErrState, "%s is running, and only a waiting job can be held: cancel it instead", id)
	}
	if err := c.pause(ctx, v); err != nil {
		return err
	}
	return c.annotate(ctx, v, fields{annotationHeld: "true"})
}

func (c *cluster) Release(ctx context.Context, id string) error {
	v, status, err := c.waitingJob(ctx, id, "release")
	switch {
	case err != nil:
		return err
	case status.State != job.Held && v.Annotations[annotationHeld] == "":
		return job.Errorf(job.ErrState, "%s is not held: its state is %s", id, status.State)
	case v.queue() == "":
		err = v.kind.suspend(ctx, c, v.object, false)
	default:
		err = c.resumeInKueue(ctx, v)
	}
	if err != nil {
		return err
	}
	return c.annotate(ctx, v, fields{annotationHeld: nil})
}

func (c *cluster) SetPriority(ctx context.Context, id string, priority int) error {
	v, _, err := c.waitingJob(ctx, id, "reprioritize")
	if err != nil {
		return err
	}
	if v.queue() == "" {
		return errNoQueue(id)
	}
	if err := c.reprioritize(ctx, v, priority); err != nil {
		return err
	}
	return c.annotate(ctx, v, fields{annotationPriority: strconv.Itoa(priority)})
}

func (c *cluster) Scale(ctx context.Context, id string, workers int) error {
	v, _, err := c.waitingJob(ctx, id, "scale")
	if err != nil {
		return err
	}
	if v.queue() != "" && !v.progress.suspended && v.Annotations[kueueGroup+"/elastic-job"] != "true" {
		return job.Errorf(job.ErrUnsupported,
			"Kueue admitted %s at its present size, and would evict it for another: cancel it, then run it with --resume %s and the new --nodes", id, id)
	}
	if v.made != nil {
		// A pod of rank 0 that starts later reads the size from here.
		if err := c.api.patch(ctx, configMapResource.path(v.Namespace, v.stem()), fields{"data": fields{keyNodes: strconv.Itoa(workers)}}); err != nil {
			return err
		}
		// Rank 0 must hear first, or it would take a removed pod for a lost one.
		if chief := v.where(func(m *member) bool { return m.isChief() && m.running() }); len(chief) > 0 && !v.made.Unled {
			if err := c.tell(v, chief[0], func(conn io.ReadWriteCloser) error { return control.Scale(ctx, conn, workers) }); err != nil {
				return err
			}
		}
	}
	return v.kind.scale(ctx, c, v.object, workers)
}
