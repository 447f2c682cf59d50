package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/job"
)

func (c *cluster) Queues(ctx context.Context) ([]job.Queue, error) {
	queues, err := c.kueue.Queues(ctx, c.api.Namespace())
	if errors.Is(err, job.ErrNotFound) {
		c.target.Notify("Kueue is not installed on this cluster, so it has no queues")
		return nil, nil
	}
	return queues, err
}

// Nodes shows, to a user who cannot see the whole cluster, the nodes that the namespace's pods are on.
func (c *cluster) Nodes(ctx context.Context) ([]job.Node, error) {
	all, err := c.api.ListNodes(ctx, "")
	if kube.IsAbsentOrForbidden(err) {
		c.target.Notify("you may not list nodes, so only those that run this namespace's pods are shown, without their size")
	} else if err != nil {
		return nil, err
	}
	active := url.Values{"fieldSelector": {"status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!="}}
	pods, err := c.api.ListPods(ctx, "", active)
	seesAll := err == nil
	if kube.IsAbsentOrForbidden(err) {
		pods, err = c.api.ListPods(ctx, c.api.Namespace(), active)
	}
	if err != nil {
		return nil, err
	}
	objects, err := kinds.List(ctx, c.api, c.api.Namespace(), "")
	if err := kube.Optional(err); err != nil {
		return nil, err
	}
	ids := map[string]string{}
	for _, o := range objects {
		if d, _ := layout.ReadJobRecord(&o.ObjectMeta); d != nil { // one that cannot be read shows by its pod's name
			ids[o.Prefix()] = d.ID
		}
	}

	nodes := map[string]*job.Node{}
	for _, node := range all {
		nodes[node.Name] = &job.Node{
			Name: node.Name, State: nodeState(node), GPUs: kube.CountGPUs(node.Status.Allocatable), Holders: []job.Holder{},
			GPUType: cmp.Or(node.Labels["nvidia.com/gpu.product"], node.Labels["amd.com/gpu.product-name"],
				node.Labels["cloud.google.com/gke-accelerator"], node.Labels["k8s.amazonaws.com/accelerator"]),
		}
		if seesAll {
			nodes[node.Name].GPUsBusy = new(0)
		}
	}
	for _, pod := range pods {
		node := nodes[pod.Spec.NodeName]
		if node == nil {
			node = &job.Node{Name: pod.Spec.NodeName, State: "unknown", Holders: []job.Holder{}}
			nodes[node.Name] = node
		}
		if gpus := kube.PodGPUs(&pod.Spec); gpus > 0 {
			node.Holders = append(node.Holders, job.Holder{Job: ids[pod.Labels[layout.LabelSubmission]], Name: pod.Namespace + "/" + pod.Name, GPUs: gpus})
			if node.GPUsBusy != nil {
				*node.GPUsBusy += gpus
			}
		}
	}
	var list []job.Node
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		list = append(list, *nodes[name])
	}
	return list, nil
}

func nodeState(node *corev1.Node) string {
	switch {
	case !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}):
		return "not ready"
	case node.Spec.Unschedulable:
		return "cordoned"
	}
	return "ready"
}
