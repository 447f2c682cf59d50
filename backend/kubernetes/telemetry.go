package kubernetes

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/job"
)

var podMetricsResource = resource{Group: "metrics.k8s.io", Version: "v1beta1", Plural: "pods"}

// Telemetry prefers the agents' samples. The cluster's own monitoring fills in
// for pods that have no agent, and for GPUs where the image has no nvidia-smi.
func (c *cluster) Telemetry(ctx context.Context, id string) ([]job.Telemetry, error) {
	v, err := c.look(ctx, id)
	if err != nil || v.isSweep() {
		return nil, err
	}
	running := v.where((*member).running)
	if len(running) == 0 {
		if v.storage().uri == "" || v.status().Attempt == 0 {
			return nil, nil
		}
		store, err := c.storageOf(ctx, v)
		if err != nil {
			return nil, err
		}
		return jobdir.Reader{Store: store}.Telemetry(ctx, id)
	}
	sampled, err := fromPods(ctx, c, v.agentPods(), func(ctx context.Context, tree jobdir.Reader, _ *member) ([]job.Telemetry, error) {
		telemetry, _ := tree.Telemetry(ctx, id) // a pod that is leaving, or may not be entered, has no figures
		return telemetry, ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	all := make([]job.Telemetry, len(running))
	noUsage, noGPUs := map[string]*job.Telemetry{}, map[string]*job.Telemetry{}
	for i, m := range running {
		all[i].Replica = m.replica
		if at := slices.IndexFunc(sampled, func(t job.Telemetry) bool { return t.Replica == m.replica }); at >= 0 {
			all[i] = sampled[at]
		}
		if len(all[i].Usage) == 0 {
			noUsage[m.Name] = &all[i]
		}
		if podGPUs(&m.Spec) > 0 && !slices.ContainsFunc(all[i].Usage, func(u job.Usage) bool { return len(u.GPUs) > 0 }) {
			noGPUs[m.Name] = &all[i]
		}
	}
	if len(noUsage) > 0 {
		c.addPodMetrics(ctx, v, noUsage)
	}
	if len(noGPUs) > 0 {
		if err := c.addGPUMetrics(ctx, v.Namespace, noGPUs); err != nil && ctx.Err() == nil {
			c.target.Notify("the GPUs' use cannot be read from Prometheus: " + err.Error())
		}
	}
	return all, ctx.Err()
}

// addPodMetrics adds one sample from metrics-server, if it answers.
func (c *cluster) addPodMetrics(ctx context.Context, v *view, pods map[string]*job.Telemetry) {
	type podMetrics struct {
		Metadata   metav1.ObjectMeta
		Timestamp  time.Time
		Containers []struct{ Usage corev1.ResourceList }
	}
	items, _, _ := listAll[podMetrics](ctx, c.api, request{path: podMetricsResource.path(v.Namespace), query: labelled(v.podSelector()), once: true})
	for _, item := range items {
		if t := pods[item.Metadata.Name]; t != nil && len(item.Containers) > 0 {
			usage := job.Usage{Time: item.Timestamp, CPUs: new(0.0), MemoryBytes: new(int64(0))}
			for _, container := range item.Containers {
				*usage.CPUs += container.Usage.Cpu().AsApproximateFloat64()
				*usage.MemoryBytes += container.Usage.Memory().Value()
			}
			t.Usage = append(t.Usage, usage)
		}
	}
}
