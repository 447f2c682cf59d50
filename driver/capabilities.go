package driver

import (
	"slices"

	"github.com/stintml/stint/job"
)

// Capabilities is what a target can do. The Client refuses a Spec that needs more.
type Capabilities struct {
	Features []Feature
	// InputSchemes lists the remote input sources that work, as [job.Input.Scheme] names them.
	InputSchemes []string
	// OutputSchemes lists the kinds of URI that [job.Spec.Output] may be. If it is nil, the driver checks for itself.
	OutputSchemes []string
	// Advice says how to get a feature that the target lacks only as it is now set up.
	Advice map[Feature]string
}

// Has reports whether f is among the features.
func (c Capabilities) Has(f Feature) bool { return slices.Contains(c.Features, f) }

// Feature is something that not every backend can do. What has no Feature is
// done by the agent, and so works everywhere.
type Feature string

// Features that a Spec may need.
const (
	Image            Feature = "image"
	InPlace          Feature = "in-place"
	CPUs             Feature = "cpus"
	Memory           Feature = "memory"
	Disk             Feature = "disk"
	GPUs             Feature = "gpus"
	GPUType          Feature = "gpu-type"
	InstanceType     Feature = "instance-type"
	MultiNode        Feature = "nodes"
	Elastic          Feature = "elastic"
	Queue            Feature = "queue"
	Priority         Feature = "priority"
	Share            Feature = "share"
	Hold             Feature = "hold"
	After            Feature = "after"
	Retries          Feature = "retries"
	Sweep            Feature = "sweep"
	MaxParallel      Feature = "max-parallel"
	Resume           Feature = "resume"
	Interactive      Feature = "interactive"
	TensorBoard      Feature = "tensorboard"
	NativeKubernetes Feature = "kubernetes-manifests"
	NativeSageMaker  Feature = "sagemaker-requests"
)

// NativeFeature returns the feature that a target needs to take files of a format.
func NativeFeature(format job.NativeFormat) Feature {
	if format == job.NativeSageMaker {
		return NativeSageMaker
	}
	return NativeKubernetes
}

// Features of the target itself.
const (
	// SameMachine means that jobs run where the Client does: they inherit its
	// environment, and local inputs are linked rather than uploaded.
	SameMachine Feature = "same-machine"
	Namespaces  Feature = "namespaces"
	Exec        Feature = "exec"
)
