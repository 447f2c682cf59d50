package kube

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// DefaultGPUResource is what --gpus asks for, unless a job or its target names another resource.
const DefaultGPUResource = "nvidia.com/gpu"

func IsGPU(name string) bool {
	return strings.HasSuffix(name, "/gpu") || strings.HasPrefix(name, "nvidia.com/mig-") || strings.HasPrefix(name, "nvidia.com/gpu.") || strings.HasPrefix(name, "gpu.intel.com/")
}

// PodGPUs returns how many GPUs a pod asks for.
func PodGPUs(spec *corev1.PodSpec) (n int) {
	for _, container := range spec.Containers {
		n += CountGPUs(container.Resources.Limits)
	}
	return n
}

func CountGPUs(list corev1.ResourceList) (n int) {
	for name, count := range list {
		if IsGPU(string(name)) {
			n += int(count.Value())
		}
	}
	return n
}
