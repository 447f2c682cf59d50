package kubernetes

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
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

// Cancel stops the agents and leaves their pods, so that the logs stay. If some
// pods have not started, it then pauses the job to remove them.
func (c *cluster) Cancel(ctx context.Context, id, reason string) error {
	v, err := c.findWithRecords(ctx, id)
	if err != nil {
		return err
	}
	if status, err := c.reconcile(ctx, v); err != nil || status.State.Final() {
		return err
	}
	// A second cancel keeps the first one's time and reason.
	mark := func() error {
		if v.Cancellation() != nil {
			return nil
		}
		return c.markCancelled(ctx, v, &layout.Cancellation{Time: time.Now().UTC(), Reason: reason})
	}
	if v.Record == nil {
		c.saveLogs(ctx, v)
		if err := c.pause(ctx, v); err != nil {
			return err
		}
		return mark()
	}
	if err := errors.Join(kube.Optional(c.markStopped(ctx, v)), mark()); err != nil {
		return err
	}
	// From here on a new pod exits by itself, so a fresh list has all the pods that must be stopped.
	v, err = c.findWithPods(ctx, id)
	if err != nil {
		return err
	}
	if err := c.markRunningTrials(ctx, v); err != nil {
		return err
	}
	running := v.AgentPods()
	pending := v.Where((*view.Pod).Pending)
	active := v.Where(func(pod *view.Pod) bool { return pod.Agent && pod.Active() })
	if err := parallel.Each(ctx, running, func(ctx context.Context, pod *view.Pod) error { return c.stopAgent(ctx, v, pod, reason) }); err != nil {
		if ctx.Err() != nil || v.Trial != view.NoTrial {
			return err
		}
		c.target.Notify(fmt.Sprintf("the agents of %s cannot be told to stop, so their pods are removed: %v", id, err))
		return c.pause(ctx, v)
	}
	if err := c.removeLostPods(ctx, v); err != nil {
		return err
	}
	running = slices.DeleteFunc(running, (*view.Pod).OutOfReach)
	active = slices.DeleteFunc(active, (*view.Pod).OutOfReach)
	switch {
	case v.Trial != view.NoTrial:
		for _, pod := range pending {
			err = errors.Join(err, c.api.Remove(ctx, kube.Pods.Path(pod.Namespace, pod.Name)))
		}
		return err
	case len(running) >= v.Replicas() && len(pending) == 0 && !v.IsSweep() && !v.Progress.Suspended:
		return nil
	case len(active) > 0:
		if keepPods, err := c.awaitExit(ctx, id, active); err != nil || keepPods {
			return err
		}
	}
	return kube.Optional(c.pause(ctx, v))
}

func (c *cluster) markCancelled(ctx context.Context, v *view.Job, cancelled *layout.Cancellation) error {
	text, _ := json.Marshal(cancelled) // plain data
	return c.strategyOf(v).annotate(ctx, v, kube.Fields{v.OwnKey(layout.AnnotationCancelled): string(text)})
}

// markRunningTrials records which trials have yet to stop, so that the others stay cancelled when a pod starts for them.
// Other jobs have their saved history for that.
func (c *cluster) markRunningTrials(ctx context.Context, v *view.Job) error {
	cancelled := v.Cancellation()
	if v.Record.Trials == 0 || cancelled == nil || cancelled.Running != nil {
		return nil
	}
	var trials []int
	for _, pod := range v.Pods {
		if pod.Agent && pod.Running() {
			trials = append(trials, pod.Trial)
		}
	}
	slices.Sort(trials)
	cancelled.Running = new(naming.Ranges(slices.Compact(trials)))
	return c.markCancelled(ctx, v, cancelled)
}

// markStopped makes any pod that starts from now on end at once.
func (c *cluster) markStopped(ctx context.Context, v *view.Job) error {
	return c.setConfig(ctx, v, v.OwnKey(layout.KeyStop), "")
}

// stopAgent retries while the pod runs, since its agent may not be listening yet.
func (c *cluster) stopAgent(ctx context.Context, v *view.Job, pod *view.Pod, reason string) error {
	const tries = 25
	for n := 1; ; n++ {
		err := c.callAgent(v, pod, func(conn io.ReadWriteCloser) error { return control.Stop(ctx, conn, job.ReasonCancelled, reason) })
		if kube.IsNodeError(err) {
			return nil // its pod is removed instead
		}
		if err == nil || errors.Is(err, job.ErrForbidden) || n == tries {
			return err
		}
		if err := backoff.Pause(ctx, min(n, 5)); err != nil {
			return err
		}
		if now, err := c.api.Refresh(ctx, pod.Pod); err != nil || !now.Running() {
			return err
		}
	}
}

// awaitExit waits for pods to end. keepPods says that one of them stays with files or a log that exist nowhere else.
func (c *cluster) awaitExit(ctx context.Context, id string, pods []*view.Pod) (keepPods bool, err error) {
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
		if !v.AnyPod(func(pod *view.Pod) bool {
			return pod.Active() && slices.ContainsFunc(pods, func(told *view.Pod) bool { return told.UID == pod.UID })
		}) {
			break
		}
		ephemeral = v.Record.Ephemeral
		if err := c.findEndedAgents(ctx, v); err != nil {
			return false, err
		}
		if v.AwaitsClient() {
			return true, nil
		}
	}
	return false, nil
}

// savedLogsDir is the folder on this machine for the logs of a job with no agent.
func (c *cluster) savedLogsDir(v *view.Job) string {
	return filepath.Join(c.target.StateDir, "logs", v.Namespace, v.Name+"-"+string(v.UID))
}

// saveLogs copies the logs of a job with no agent to this machine, since suspending the job deletes its pods.
// A failure is reported, but must not keep the user from stopping the job.
func (c *cluster) saveLogs(ctx context.Context, v *view.Job) {
	pods := v.Where((*view.Pod).Started)
	if v.Record != nil || len(pods) == 0 {
		return
	}
	dir := c.savedLogsDir(v)
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = parallel.Each(ctx, pods, func(ctx context.Context, pod *view.Pod) error {
			// A pod that is made again after a hold may have the same name.
			name := pod.Replica + "." + pod.CreationTimestamp.UTC().Format("20060102T150405Z") + ".log"
			return c.saveLog(ctx, pod, filepath.Join(dir, name))
		})
	}
	const why = "%s has no agent, so its controller deletes the running pods; "
	if err != nil {
		c.target.Notify(fmt.Sprintf(why+"their logs could not be saved: %v", v.ID(), err))
		return
	}
	c.target.Notify(fmt.Sprintf(why+"their logs so far are saved in %s", v.ID(), dir))
}

func (c *cluster) saveLog(ctx context.Context, pod *view.Pod, name string) (err error) {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(file)
	defer func() { err = errors.Join(err, w.Flush(), file.Close()) }()
	for line, err := range c.api.LogLines(ctx, pod.Pod, kube.LogOptions{}) {
		if err != nil {
			return err
		}
		if _, err := w.WriteString(line.Text); err != nil {
			return err
		}
	}
	return nil
}
