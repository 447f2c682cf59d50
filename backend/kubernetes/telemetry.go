package kubernetes

import (
	"context"
	"slices"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/monitoring"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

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
