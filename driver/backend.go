package driver

import (
	"log/slog"
	"slices"

	"github.com/stintml/stint/job"
)

// Backend is a kind of target.
type Backend struct {
	// Name is the value of a target's `backend` setting.
	Name string
	// Implicit makes a target of the same name exist with no configuration.
	Implicit bool
	// Settings returns a pointer to a new struct that a target's settings are
	// decoded into, strictly and by their JSON names.
	Settings func() any
	// Open returns the target's driver. It reads no credential and opens no
	// file or connection: the first call that needs one does.
	Open func(Target) (Driver, error)

	// The rest is optional. It tells the Client what is particular to this backend.

	// Supplies says which parts of a job come from the backend's own section of the spec, or from a native file.
	Supplies func(spec *job.Spec) Supplied
	// ClearOutputs removes from the backend's section each place that the job would write to.
	// A probe runs with the real job's settings, and must not overwrite that job's work.
	ClearOutputs func(spec *job.Spec)
	// IDPrefix begins the IDs that the service gives to other tools' jobs, if those fail [job.ValidID].
	IDPrefix string
	// Advice says how to turn to this backend for a feature that another one lacks.
	Advice map[Feature]string
}

// Supplied names the parts of a job that the backend provides, so the Client neither requires nor makes them.
type Supplied struct{ Command, Code, ID, Environment bool }

// Target is what a driver is opened with. Programs, Notify and Logger are never nil.
type Target struct {
	Name string
	// Settings is the value from [Backend.Settings], filled in.
	Settings any
	// Queue is the target's default queue. The Client has already applied it to a Request.
	Queue string
	// Defaults is what the target's jobs start from, for checks and for work that belongs to no job.
	// The Client has already applied it to a Request.
	Defaults job.Spec
	// Namespace overrides the configured one, on backends with [Namespaces].
	Namespace string
	// StateDir is this target's own folder on this machine. It may not exist yet.
	StateDir string
	Programs Programs
	// Notify tells the user something that is not an error.
	Notify func(message string)
	// Progress reports on slow work, in bytes. A task is over when done reaches total. It may be nil.
	Progress func(task string, done, total int64)
	// Logger takes debug output, which must hold no secret.
	Logger *slog.Logger
}

// Programs finds stint's own executables.
type Programs interface {
	// Agent returns the path of the stint-agent for a platform.
	Agent(goos, goarch string) (string, error)
	// Stint returns the path of the stint command, which is also the local scheduler.
	Stint() (string, error)
}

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
	UntilDone        Feature = "until-done"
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
	// QuotaShares means that a job may be in a quota share, and that its status then says so.
	QuotaShares Feature = "quota-shares"
	// Sbatch means that the target is Slurm, and honours all the options of an sbatch script. On any other, a script has one node.
	Sbatch Feature = "sbatch"
)
