// Package platform tells an agent who it is, from what its backend leaves in
// the environment. Each platform has one file here.
package platform

import (
	"context"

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
	// Host is the address at which peers reach this replica. The default is the
	// one from which it reaches rank 0, or for rank 0 the one at which it is reached.
	Host string
	// Leader is rank 0's HOST:PORT, in place of [plan.Site.Leader].
	Leader string
	// GPUs, unless nil, becomes the job's CUDA_VISIBLE_DEVICES whatever else sets that.
	GPUs []string
	// Env is added to the job's environment, below the job's own variables.
	Env map[string]string
	// OnResults, when set, is given the results of the replica that decides an attempt, as paths from
	// the working directory, just before its final record is written. An error becomes a warning in it.
	OnResults func(record *jobdir.Record, workDir string, results []string) error
	// OnFinal, when set, is given this replica's final record of each attempt, just before it is written.
	OnFinal func(record *jobdir.Record)
}

// A Func corrects an Identity, which arrives holding the agent's flags. It may
// also complete the plan with what is known only on the node.
type Func func(ctx context.Context, p *plan.Plan, id *Identity) error

// Identify completes id for the plan's platform.
func Identify(ctx context.Context, p *plan.Plan, id *Identity) error {
	if p.Site.Platform == "" {
		return nil
	}
	identify, ok := map[plan.Platform]Func{
		plan.Kubernetes: kubernetes,
		plan.Slurm:      slurm,
		plan.SageMaker:  sageMaker,
		plan.OCI:        oci,
	}[p.Site.Platform]
	if !ok {
		return unsupported(p)
	}
	return identify(ctx, p, id)
}

func unsupported(p *plan.Plan) error {
	return job.Errorf(job.ErrUnsupported, "this stint-agent does not know the platform %q: upgrade it", p.Site.Platform)
}
