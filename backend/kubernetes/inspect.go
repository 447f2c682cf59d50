package kubernetes

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/monitoring"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// podsExamined bounds the requests for a job whose many pods all wait for the same thing.
const podsExamined = 4

// Explain trusts conditions, which are current, and looks at events only where they say nothing.
func (c *cluster) Explain(ctx context.Context, id string) ([]job.Cause, error) {
	v, err := c.findWithPods(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := c.findEndedAgents(ctx, v); err != nil {
		return nil, err
	}
	status := v.Status()
	pending := v.Where((*view.Pod).Pending)
	switch {
	case status.State.Final():
		return nil, nil
	case status.State == job.Held:
		if v.Record != nil {
			id = v.Record.ID // a trial is released with its sweep
		}
		return []job.Cause{{Reason: job.ReasonHeld, Message: "it is held", Fix: "stint release " + id, Permanent: true}}, nil
	case len(v.LostPods()) > 0:
		return []job.Cause{lostNodeCause(v, v.LostPods()[0])}, nil
	case v.Progress.Suspended:
		cause, err := c.kueue.Explain(ctx, v.Queue(), v.Labels[kueue.LabelPriorityClass], v.Workload)
		return []job.Cause{cause}, err
	case v.TrialsAwaitingPull() > 0:
		return []job.Cause{{
			Reason: job.ReasonMaxParallel, Fix: "stint pull --all " + id,
			Message: "the target has no storage, so the trials that have ended keep their pods until their files are pulled",
		}}, nil
	case len(pending) == 0 && v.AnyPod((*view.Pod).Running):
		return nil, nil
	case len(pending) == 0:
		return c.noPodCause(ctx, v, status)
	}
	var found []job.Cause
	for _, pod := range pending[:min(len(pending), podsExamined)] {
		cause, err := c.pendingCause(ctx, pod)
		if err != nil {
			return nil, err
		}
		cause = explainAvoidance(cause, status)
		if !slices.ContainsFunc(found, func(other job.Cause) bool { return other.Reason == cause.Reason }) {
			found = append(found, cause)
		}
	}
	// That one pod is starting is of no interest while another is stuck.
	if len(found) > 1 {
		found = slices.DeleteFunc(found, func(cause job.Cause) bool { return cause.Reason == job.ReasonStarting })
	}
	return found, nil
}

func (c *cluster) noPodCause(ctx context.Context, v *view.Job, status *job.Status) ([]job.Cause, error) {
	events, err := c.api.Events(ctx, v.Namespace, v.UID)
	if err := kube.Optional(err); err != nil {
		return nil, err
	}
	cause := job.Cause{Reason: job.ReasonStarting, Message: "its controller has not created a pod yet"}
	last := len(events) - 1
	switch {
	case last >= 0 && events[last].Type == corev1.EventTypeWarning:
		cause = causes.OfRefusal(events[last].Message)
	case v.Progress.State == job.Queued && v.Progress.Message != "":
		cause = job.Cause{Reason: cmp.Or(v.Progress.Reason, job.ReasonQueued), Message: v.Progress.Message}
	case v.Trial != view.NoTrial && status.Attempt == 0:
		cause = job.Cause{Reason: job.ReasonMaxParallel, Message: "it waits for earlier trials to end"}
	case status.Attempt > 0:
		cause.Message = "its controller waits a little before it replaces the pod"
	}
	return []job.Cause{cause}, nil
}

func (c *cluster) pendingCause(ctx context.Context, pod *view.Pod) (job.Cause, error) {
	if cause := causes.OfPod(pod.Pod); cause != nil {
		if causes.ClaimIsTaken(cause.Message) {
			return c.nameClaimHolder(ctx, pod.Pod.Pod, *cause), nil
		}
		if cause.Reason != job.ReasonResources {
			return *cause, nil
		}
		nodes, err := c.api.ListNodes(ctx, labels.Set(pod.Spec.NodeSelector).String())
		if lack := causes.TooLargeFor(nodes, &pod.Spec); lack != "" {
			cause.Reason = job.ReasonCannotFit
			cause.Permanent = true
			cause.Message = "it can never fit on the cluster's present nodes: " + lack
			cause.Fix = "ask for less on each node and use more --nodes, unless the cluster adds larger nodes on demand"
		}
		return *cause, kube.Optional(err)
	}
	events, err := c.api.Events(ctx, pod.Namespace, pod.UID)
	cause := job.Cause{Reason: job.ReasonStarting, Message: "pod " + pod.Name + " is being set up"}
	if pod.Spec.NodeName == "" {
		cause.Message = "pod " + pod.Name + " waits for scheduler " + pod.Spec.SchedulerName
	} else if last := len(events) - 1; last >= 0 && explainsWait(events[last]) {
		cause.Message = "pod " + pod.Name + ": " + events[last].Message
		if reason := events[last].Reason; reason == "FailedMount" || reason == "FailedAttachVolume" {
			cause.Reason = causes.FailedMount
			cause.Fix = "check the claims, ConfigMaps and Secrets that the job mounts"
		}
	}
	return cause, kube.Optional(err)
}

// explainsWait is false for an event that reports a step as done, or that the pod's status will soon report better.
func explainsWait(e *corev1.Event) bool {
	warning := e.Type == corev1.EventTypeWarning && e.Reason != "FailedScheduling" && e.Reason != "Failed"
	return warning || e.Reason == "Pulling"
}

// Telemetry prefers the agents' samples. The cluster's own monitoring fills in
// for pods that have no agent, and for GPUs where the image has no nvidia-smi.
func (c *cluster) Telemetry(ctx context.Context, id string) (stored []job.Telemetry, err error) {
	v, err := c.findWithPods(ctx, id)
	if err != nil || v.IsSweep() {
		return nil, err
	}
	running := v.Where((*view.Pod).Running)
	status := v.Status()
	// A pod still counts as running for a moment after its agent has exited.
	ended := v.Record != nil && status.State.Final()
	allStored := ended && c.strategyOf(v).outlivesPods()
	if len(running) == 0 || allStored {
		if status.Attempt == 0 && !v.Deleted() {
			return nil, nil
		}
		err := c.strategyOf(v).readTree(ctx, v, func(tree jobdir.Reader) (err error) {
			stored, err = tree.Telemetry(ctx, id)
			return err
		})
		return stored, err
	}
	lists, err := parallel.Map(ctx, v.AgentPods(), func(ctx context.Context, pod *view.Pod) ([]job.Telemetry, error) {
		telemetry, _ := c.podTree(pod).Telemetry(ctx, id) // a pod that is exiting, or that the user may not exec into, has no samples
		return telemetry, ctx.Err()
	})
	sampled := slices.Concat(lists...)
	if err != nil || ended {
		return sampled, err
	}
	all := make([]job.Telemetry, len(running))
	noUsage := map[string]*job.Telemetry{}
	noGPUs := map[string]*job.Telemetry{}
	for i, pod := range running {
		all[i].Replica = pod.Replica
		if at := slices.IndexFunc(sampled, func(t job.Telemetry) bool { return t.Replica == pod.Replica }); at >= 0 {
			all[i] = sampled[at]
		}
		if len(all[i].Usage) == 0 {
			noUsage[pod.Name] = &all[i]
		}
		if kube.PodGPUs(&pod.Spec) > 0 && !slices.ContainsFunc(all[i].Usage, func(u job.Usage) bool { return len(u.GPUs) > 0 }) {
			noGPUs[pod.Name] = &all[i]
		}
	}
	if len(noUsage) > 0 {
		monitoring.AddPodMetrics(ctx, c.api, v.Namespace, v.PodSelector(), noUsage)
	}
	if len(noGPUs) > 0 {
		if err := monitoring.AddGPUMetrics(ctx, c.api, c.settings.Prometheus, v.Namespace, noGPUs); err != nil && ctx.Err() == nil {
			c.target.Notify("the GPUs' use cannot be read from Prometheus: " + err.Error())
		}
	}
	return all, ctx.Err()
}
