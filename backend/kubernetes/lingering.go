package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// With no storage, a job's files are only in its pods. Their agents linger after the
// job has ended, until a client has pulled the files and releases them.

const setStorage = "give the target a storage (pvc://CLAIM/PATH or s3://BUCKET/PREFIX)"

// lingerCheckInterval is how often a watched sweep is asked for trials that linger, of which the cluster tells nothing.
const lingerCheckInterval = 2 * time.Second

// maxLingeringTrials is how many trials can be marked as pulled, one by one, in the 256 KiB that an object's annotations may take.
const maxLingeringTrials = 5000

// checkFilesAreKept refuses a job whose files would go with its pods before anyone came for them.
func checkFilesAreKept(r *render.Job) error {
	switch req := r.Request; {
	case !r.Plan.Site.Ephemeral:
		return nil
	case r.Spec.Resume != "":
		return job.Errorf(job.ErrUnsupported, "this target keeps no checkpoints to resume from: %s", setStorage)
	case req.Attached && r.HoldsFiles() && r.Spec.Sweep != nil && r.Spec.Sweep.Len() > maxLingeringTrials:
		return job.Errorf(job.ErrUnsupported, "with no storage the files of up to %d trials can be brought back: split the sweep, or %s, or add --no-results",
			maxLingeringTrials, setStorage)
	case req.Attached || r.Spec.NoResults || r.Spec.Output != "":
		return nil
	case req.RetryOf != "":
		return job.Errorf(job.ErrUnsupported, "this target has no storage, so the new job's files would go with its pod: "+
			"stay with it by `stint retry --follow`, or %s, or submit it anew with --no-results", setStorage)
	}
	return job.Errorf(job.ErrUnsupported, "this target has no storage, so a detached job's files would go with its pod: "+
		"stay attached (drop -d), or %s, or add --output-uri; if you want no files back, add --no-results", setStorage)
}

// errWentWithPod says what became of the files, or the checkpoints, of a job that has no pod left to give them.
func errWentWithPod(v *view.Job, what string) error {
	gone := fmt.Sprintf("the %s of %s went with its pod", what, v.ID())
	switch {
	case v.Pulled():
		return job.Errorf(job.ErrNotFound, "%s once they had been pulled: to pull a job's files twice, %s", gone, setStorage)
	case v.Record.Output != "":
		return job.Errorf(job.ErrNotFound, "%s: look for their copies in its output, %s", gone, v.Record.Output)
	}
	return job.Errorf(job.ErrNotFound, "%s: to keep them, %s", gone, setStorage)
}

// lingerNotice is for a submitter who leaves before the job's files were pulled.
func lingerNotice(r *render.Job) string {
	id := r.Spec.ID
	limit := r.Plan.Site.Linger
	notice := fmt.Sprintf("the target has no storage, so once %s has ended its pod keeps its files, and its GPUs, ", id)
	if r.Spec.Sweep != nil {
		notice = fmt.Sprintf("the target has no storage, so each trial of %s that ends keeps its files in its pod, and its GPUs from the next trial, ", id)
	}
	switch {
	case r.Spec.Output != "":
		return notice + fmt.Sprintf("for %s or until `stint pull --all %s`; after that the files are only in %s", job.Duration(plan.ClientPatience), id, r.Spec.Output)
	case limit > 0:
		return notice + fmt.Sprintf("until `stint pull --all %s`; as the job has a ttl, the files are dropped after %s", id, limit)
	}
	return notice + fmt.Sprintf("until `stint pull --all %s` or `stint rm %[1]s`; if the pod is evicted first, the files go with it", id)
}

// findEndedAgents gives each running pod the last record of its agent, if that has ended and may linger.
func (c *cluster) findEndedAgents(ctx context.Context, v *view.Job) error {
	if v.Record == nil || !v.Record.AgentsStay || v.Saved.Complete {
		return nil
	}
	return parallel.Each(ctx, v.AgentPods(), func(ctx context.Context, pod *view.Pod) error {
		if known, ok := c.lingering.Load(pod.UID); ok {
			pod.FinalRecord = known.(*jobdir.Record)
			return nil
		}
		// An agent that lingers writes nothing after its last record.
		const tail = 100
		var last *jobdir.Record
		err := c.podRecords(ctx, v.ID(), pod, kube.LogOptions{Tail: tail}, func(record jobdir.Record) { last = &record })
		if last != nil && last.State.Final() {
			pod.FinalRecord = last
			if last.Verdict != nil && !last.Verdict.Again {
				c.lingering.Store(pod.UID, last)
			}
		}
		if errors.Is(err, job.ErrUnavailable) {
			return nil // its node does not answer, so it is shown as the cluster has it
		}
		return err
	})
}

// release lets the agents of a job leave. One that was not told would hold its node for good, so that is an error.
func (c *cluster) release(ctx context.Context, v *view.Job) error {
	return parallel.Each(ctx, v.AgentPods(), func(ctx context.Context, pod *view.Pod) error {
		err := c.callAgent(v, pod, func(conn io.ReadWriteCloser) error { return control.Release(ctx, conn) })
		if err == nil || errors.Is(err, job.ErrState) {
			return nil
		}
		// An agent may leave before its reply has come through.
		if left, waitErr := c.awaitPodEnd(ctx, pod); left || waitErr != nil {
			return waitErr
		}
		return fmt.Errorf("telling pod %s that its files are safe: %w", pod.Name, err)
	})
}

// awaitPodEnd reports whether a pod ends in the time that a kubelet takes to tell.
func (c *cluster) awaitPodEnd(ctx context.Context, pod *view.Pod) (bool, error) {
	for deadline := time.Now().Add(statusLag); time.Now().Before(deadline); {
		if now, err := c.api.Refresh(ctx, pod.Pod); err != nil || !now.Running() {
			return err == nil, err
		}
		if err := backoff.Sleep(ctx, statusPause); err != nil {
			return false, err
		}
	}
	return false, nil
}
