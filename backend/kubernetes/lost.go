package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/job"
)

// This file deals with pods whose node is lost. Package stranded says why they need help.

const (
	// lostRecordsTimeout limits the search for a lost pod's records, since a claim may be stuck on the same node.
	lostRecordsTimeout = 30 * time.Second
	// lostNodePause is the time between two checks for the node's return.
	lostNodePause = 3 * time.Second
)

// markSilentPods tells a view which of its pods' nodes have failed to answer this process.
func (c *cluster) markSilentPods(v *view.Job) {
	for _, pod := range v.Pods {
		pod.Silence = c.api.CheckNode(pod.Pod)
	}
}

// loadLostRecords reads from storage the records that are on a lost node.
func (c *cluster) loadLostRecords(ctx context.Context, v *view.Job) {
	if v.Stored != nil || !v.LacksLostRecords() {
		return
	}
	limited, cancel := context.WithTimeout(ctx, lostRecordsTimeout)
	defer cancel()
	if err := c.loadStoredRecords(limited, v); err != nil && ctx.Err() == nil {
		c.notifyOnce("the attempts of " + v.ID() + " cannot be read from storage: " + err.Error())
	}
}

// releaseLostPods reports the end of the pods that no kubelet will report, so that their controller replaces
// them or ends the job, and gives up its quota. A failure is only reported, since the job's state is known without it.
func (c *cluster) releaseLostPods(ctx context.Context, v *view.Job, status *job.Status) {
	for _, pod := range v.LostPods() {
		// With no storage the pod has the only copy of its files, and its node may come back.
		holdsFiles := v.Record.AgentsStay && status.Unpulled && !pod.Terminating()
		unwanted := status.State.Final() && pod.NodeLost() && !holdsFiles
		if !pod.Stranded() && !unwanted {
			continue
		}
		var err error
		if unwanted && !v.IsSweep() {
			err = kube.Optional(c.markStopped(ctx, v)) // in case the pod is replaced all the same
		}
		replace := !status.State.Final() && (v.Repeats(pod) || !pod.Started())
		if err := errors.Join(err, kube.Optional(c.api.ReportEnded(ctx, pod.Pod, replace))); err != nil && ctx.Err() == nil {
			c.notifyOnce(fmt.Sprintf("pod %s cannot be marked as ended: %v", pod.Name, err))
		}
	}
}

// removeLostPods deletes the pods that cannot be told to stop. Their node stops them if it comes back.
func (c *cluster) removeLostPods(ctx context.Context, v *view.Job) (err error) {
	c.markSilentPods(v)
	for _, pod := range v.LostPods() {
		c.notifyOnce(pod.LossMessage() + ", so the pod is deleted; if it still runs, it stops when the node comes back")
		err = errors.Join(err, c.api.Remove(ctx, kube.Pods.Path(pod.Namespace, pod.Name)))
	}
	return err
}

// lostNodeCause says what follows from the loss of a pod's node.
func lostNodeCause(v *view.Job, pod *view.Pod) job.Cause {
	cause := job.Cause{Reason: job.ReasonNodeLost, Message: pod.LossMessage()}
	const eviction = "unless the node comes back, Kubernetes evicts the pod, by default after five minutes"
	switch {
	case pod.Stranded():
		cause.Message += ", and its controller waits until the pod is reported as ended"
		cause.Fix = fmt.Sprintf("`stint get %s` reports that, if you have the rights in stint's deploy/role.yaml; or an administrator can run `kubectl delete node %s`", v.ID(), pod.Spec.NodeName)
	case v.Repeats(pod):
		cause.Fix = "wait: " + eviction + ", and the job then runs again on another node"
	case v.Record == nil:
		cause.Fix = "wait: " + eviction
	default:
		cause.Fix = eviction + ", and the job ends as Lost; with --retries a job moves to another node"
	}
	return cause
}

func (c *cluster) notifyOnce(message string) {
	if _, shown := c.notices.LoadOrStore(message, true); !shown {
		c.target.Notify(message)
	}
}
