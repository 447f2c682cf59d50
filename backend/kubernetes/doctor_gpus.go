package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/job"
)

func (c *cluster) checkGPUs(ctx context.Context) job.Check {
	nodes, err := c.api.ListNodes(ctx, "")
	if kube.IsAbsentOrForbidden(err) {
		return checks.Passed("gpus", "not checked, since you may not list nodes")
	} else if err != nil {
		return checks.Failed("gpus", err, "")
	}
	defaults := c.target.Defaults
	asked := cmp.Or(cmp.Or(defaults.Kubernetes, &job.Kubernetes{}).GPUResource, c.settings.GPUTypes[defaults.Resources.GPUType].Resource, kube.DefaultGPUResource)
	var offers []corev1.ResourceList
	for _, node := range nodes {
		offers = append(offers, node.Status.Allocatable)
	}
	return checkGPUOffers(offers, asked)
}

// checkGPUOffers compares what each node offers with the resource that --gpus asks for.
func checkGPUOffers(offers []corev1.ResourceList, asked string) job.Check {
	gpus := 0
	gpuNodes := 0
	offered := map[string]bool{}
	for _, offer := range offers {
		if n := kube.CountGPUs(offer); n > 0 {
			gpus += n
			gpuNodes++
		}
		for name, count := range offer {
			if kube.IsGPU(string(name)) && !count.IsZero() {
				offered[string(name)] = true
			}
		}
	}
	names := slices.Sorted(maps.Keys(offered))
	switch {
	case gpus == 0:
		return checks.Warned("gpus", "no node offers a GPU at present", "if there should be some, check the cluster's device plugin")
	case !offered[asked]:
		return checks.Warned("gpus", fmt.Sprintf("--gpus asks for %s, and the nodes offer only %s", asked, strings.Join(names, ", ")),
			fmt.Sprintf("give the target `defaults: {kubernetes: {gpuResource: %s}}` in config.yaml", names[0]))
	}
	return checks.Passed("gpus", "%s on %d of %s", words.Count(gpus, "GPU"), gpuNodes, words.Count(len(offers), "node"))
}
