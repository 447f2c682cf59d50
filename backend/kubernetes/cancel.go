package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/control"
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
		if v.Cancellation() != nil {
			return nil
		}
		return c.markCancelled(ctx, v, &layout.Cancellation{Time: time.Now().UTC(), Reason: reason})
	}
	if v.Made == nil {
		c.saveLogs(ctx, v)
		if err := c.pause(ctx, v); err != nil {
			return err
		}
		return mark()
	}
	if err := errors.Join(kube.Optional(c.markStopped(ctx, v)), mark()); err != nil {
		return err
	}
	// From here on a new pod ends by itself, so this list has all that need telling.
	if v, err = c.look(ctx, id); err != nil {
		return err
	}
	if err := c.markRunningTrials(ctx, v); err != nil {
		return err
	}
	running := v.AgentPods()
	pending := v.Where((*view.Member).Pending)
	active := v.Where(func(m *view.Member) bool { return m.Agent && m.Active() })
	if err := parallel.Each(ctx, running, func(ctx context.Context, m *view.Member) error { return c.stopAgent(ctx, v, m, reason) }); err != nil {
		if ctx.Err() != nil || v.Trial != view.NoTrial {
			return err
		}
		c.target.Notify(fmt.Sprintf("the agents of %s cannot be told to stop, so their pods are removed: %v", id, err))
		return c.pause(ctx, v)
	}
	switch {
	case v.Trial != view.NoTrial:
		for _, m := range pending {
			err = errors.Join(err, c.api.Remove(ctx, kube.Pods.Path(m.Namespace, m.Name)))
		}
		return err
	case len(running) >= v.Replicas() && len(pending) == 0 && !v.IsSweep() && !v.Progress.Suspended:
		return nil
	case len(active) > 0:
		if lingers, err := c.awaitExit(ctx, id, active); err != nil || lingers {
			return err
		}
	}
	return kube.Optional(c.pause(ctx, v))
}

func (c *cluster) markCancelled(ctx context.Context, v *view.Job, cancelled *layout.Cancellation) error {
	text, _ := json.Marshal(cancelled) // plain data
	return c.annotate(ctx, v, kube.Fields{v.OwnKey(layout.AnnotationCancelled): string(text)})
}

// markRunningTrials records which trials have yet to stop, so that the others stay cancelled when a pod starts for them.
// A job that is no sweep has its ledger for that.
func (c *cluster) markRunningTrials(ctx context.Context, v *view.Job) error {
	cancelled := v.Cancellation()
	if v.Made.Trials == 0 || cancelled == nil || cancelled.Running != nil {
		return nil
	}
	var trials []int
	for _, m := range v.Members {
		if m.Agent && m.Running() {
			trials = append(trials, m.Trial)
		}
	}
	slices.Sort(trials)
	cancelled.Running = new(naming.Ranges(slices.Compact(trials)))
	return c.markCancelled(ctx, v, cancelled)
}

// markStopped makes any pod that starts from now on end at once.
func (c *cluster) markStopped(ctx context.Context, v *view.Job) error {
	return c.api.Patch(ctx, kube.ConfigMaps.Path(v.Namespace, v.Stem()), kube.Fields{"data": kube.Fields{v.OwnKey(layout.KeyStop): ""}})
}

// stopAgent allows for an agent that is not listening yet, or has just left.
func (c *cluster) stopAgent(ctx context.Context, v *view.Job, m *view.Member, reason string) error {
	const tries = 25
	for n := 1; ; n++ {
		err := c.tell(v, m, func(conn io.ReadWriteCloser) error { return control.Stop(ctx, conn, job.ReasonCancelled, reason) })
		if err == nil || errors.Is(err, job.ErrForbidden) || n == tries {
			return err
		}
		if err := backoff.Pause(ctx, min(n, 5)); err != nil {
			return err
		}
		if now, err := c.api.Refresh(ctx, m.Pod); err != nil || !now.Running() {
			return err
		}
	}
}

// awaitExit waits for pods to end, or for one of them to linger with what removing it would lose.
func (c *cluster) awaitExit(ctx context.Context, id string, pods []*view.Member) (lingers bool, err error) {
	limit := render.UploadTime
	if grace := pods[0].Spec.TerminationGracePeriodSeconds; grace != nil {
		limit = time.Duration(*grace) * time.Second
	}
	waitCtx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// A pod with the only copy of a job's files is not removed for being slow.
	ephemeral := false
	for v, err := range c.observe(waitCtx, id, true) {
		if waitCtx.Err() != nil {
			return ephemeral, ctx.Err()
		} else if err != nil {
			return false, err
		}
		if !v.AnyPod(func(m *view.Member) bool {
			return m.Active() && slices.ContainsFunc(pods, func(told *view.Member) bool { return told.UID == m.UID })
		}) {
			break
		}
		ephemeral = v.Made.Ephemeral
		if err := c.findLingering(ctx, v); err != nil {
			return false, err
		}
		if v.AwaitsClient() {
			return true, nil
		}
	}
	return false, nil
}
