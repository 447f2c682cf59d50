// Package platform answers the agent's questions about where it runs: which replica it is, and how
// the backend treats its output, signals and exit code. Each platform has one file here, and no
// other part of the agent knows a platform by name.
package platform

import (
	"context"
	"time"

	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// Identity is an agent's place in its job.
type Identity struct {
	// Rank counts the job's replicas from 0, as [job.Spec.Slot] does.
	Rank int
	// Trial is the trial's number, in a sweep.
	Trial int
	// Attempt is the number of the first attempt to run. With 0, rank 0 takes
	// the one after the latest in Root and Mirror, and tells the others.
	Attempt int
	// Nodes is the number of workers that an elastic job starts with. With 0 it is the plan's.
	Nodes int
	// Node is the machine's name, for the user. The default is the host name.
	Node string
	// Allocated is the number of nodes on which an sbatch script may start tasks.
	Allocated int
	// Host is the address at which peers reach this replica. The default is the
	// one from which it reaches rank 0, or for rank 0 the one at which it is reached.
	Host string
	// Leader is rank 0's HOST:PORT, in place of [plan.Site.Leader].
	Leader string
	// GPUs, unless nil, are the only devices that the job sees, whatever else sets its variables.
	GPUs []string
	// GPUVendor is whose GPUs they are. The default follows from the node's device files.
	GPUVendor gpu.Vendor
	// Env is added to the job's environment, below the job's own variables.
	Env map[string]string
	// Buckets are those that the platform has mounted as folders. It may be nil.
	Buckets *Buckets
	// OnResults, when set, is given the results of the replica that decides an attempt, as paths from
	// the working directory, just before its final record is written. An error becomes a warning in it.
	OnResults func(record *jobdir.Record, workDir string, results []string) error
	// OnFinal, when set, is given this replica's final record of each attempt, just before it is written.
	OnFinal func(record *jobdir.Record)
}

// Platform is what differs between the places where an agent runs.
type Platform struct {
	// Identify completes an Identity, which starts with the values of the agent's flags.
	// It may also add to the plan what is known only on the node.
	Identify func(ctx context.Context, p *plan.Plan, id *Identity) error
	// ShapeEnv, when set, changes what the platform itself left in the environment of the job's setup and command.
	ShapeEnv func(spec *job.Spec, workDir string, env map[string]string)

	// OneMachine means that all replicas run on this machine, so rank 0 listens only on the loopback address.
	OneMachine bool
	// SharedCgroup means that other programs may run in the job's control group, and count among its out-of-memory kills.
	SharedCgroup bool
	// SharesHome means that the node mounts the folder that the job was submitted from.
	SharesHome bool
	// ScratchVolume means that the folder above Root is a volume that goes with the replica. It may hold the job's home.
	ScratchVolume bool
	// BuildsAhead means that a machine with no GPU may have built the job's environment before the job was queued.
	BuildsAhead bool
	// HasSlurm means that the job runs in an allocation of Slurm's, and has its commands.
	HasSlurm bool
	// NetworkDisk means that clients read the log from another machine, so the agent has to flush it.
	NetworkDisk bool
	// MountsBucket means that the mirror is a folder in one of [Identity.Buckets].
	MountsBucket bool
	// ContainerLog means that a container runtime reads standard output. It keeps
	// white space, and drops the lines that it has not read when the agent exits.
	ContainerLog bool
	// LogFromMirror means that clients follow the log in the mirror, even if there is a framed log.
	LogFromMirror bool
	// RestartsAfterSignal means that the backend may restart a replica whose exit code looks like a signal's.
	RestartsAfterSignal bool
	// StopsBeforeCancel means that the backend's cancel may allow no grace period. So a client first
	// leaves its request in the mirror, and cancels only when the job has stopped.
	StopsBeforeCancel bool
	// SignalsAll means that the backend may send its SIGTERM to every process of the job.
	SignalsAll bool
	// SignalLag is how much later than the job's processes the agent may get a signal that was sent to all of them.
	SignalLag time.Duration
}

var platforms = map[plan.Platform]Platform{
	"":              local,
	plan.Kubernetes: kubernetes,
	plan.Slurm:      slurm,
	plan.SageMaker:  sageMaker,
	plan.OCI:        oci,
}

// Of returns the platform that a plan names.
func Of(p *plan.Plan) (Platform, error) {
	platform, ok := platforms[p.Site.Platform]
	if !ok {
		return Platform{}, job.Errorf(job.ErrUnsupported, "this stint-agent does not know the platform %q: upgrade it", p.Site.Platform)
	}
	return platform, nil
}
