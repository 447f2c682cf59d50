// Package framework wires a replica's command to its peers, in the way that the
// job's framework expects.
package framework

import (
	"context"
	"maps"
	"slices"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/job"
)

// launcher starts the replicas of one framework.
type launcher struct {
	// direct is for a job whose agents have found each other.
	direct func(*replica) (launch.Launch, error)
	// underOperator is for a job whose peers a Kubernetes operator finds. The default is [operatorLaunch].
	underOperator func(*replica) (launch.Launch, error)
}

// launchers has an entry for each row of the table in job/framework.go. Each is defined in a file named after its framework.
var launchers = map[job.Framework]launcher{
	job.PyTorch:    {direct: pytorch},
	job.DeepSpeed:  {direct: deepspeed},
	job.TensorFlow: {direct: tensorflow},
	job.JAX:        {direct: jax},
	job.MPI:        {direct: mpi},
	job.Horovod:    {direct: horovod},
	job.Spark:      {direct: spark, underOperator: sparkUnderOperator},
	job.Dask:       {direct: dask},
}

// NewLaunch says how a replica runs main, which came from [runtimes.Prepare]. members holds every
// replica by rank, including this one.
func NewLaunch(ctx context.Context, r *launch.Replica, members []launch.Member, main launch.Process) (launch.Launch, error) {
	if runtimes.InContainer(r) {
		return contain(ctx, r, members, main)
	}
	start, err := starter(r)
	if err != nil {
		return launch.Launch{}, err
	}
	// An operator or an sbatch script connects the nodes in its own way.
	ownsPeers := !r.Plan.Site.Operator && r.Plan.Spec.Sbatch == nil
	// A lone command that shows no sign of Python needs nothing, and should not wait for a temporary folder.
	needsNothing := len(members) < 2 && !hasPythonHooks(main.Env)
	if r.Plan.Spec.Framework == "" && (!ownsPeers || needsNothing) {
		return launch.Launch{Main: main, Helper: isHelper(r)}, nil
	}
	tempDir, err := r.TempDir()
	if err != nil {
		return launch.Launch{}, err
	}
	wrapped := len(r.Plan.Spec.Entrypoint)
	node := &replica{
		Replica: r, tempDir: tempDir, members: members,
		wrapper: main.Argv[:wrapped], command: main.Argv[wrapped:], env: maps.Clone(main.Env),
	}
	if ownsPeers {
		setInterface(node)
		setADSAddresses(node)
		if err := adaptLibraries(node); err != nil {
			return launch.Launch{}, err
		}
	}
	result, err := start(node)
	result.Helper = isHelper(r)
	return result, err
}

// starter returns the function that starts a replica.
func starter(r *launch.Replica) (func(*replica) (launch.Launch, error), error) {
	name := r.Plan.Spec.Framework
	operator := r.Plan.Site.Operator
	launcher, known := launchers[name]
	switch {
	case name == "":
		return plain, nil
	case !operator && !name.Traits().UsesRole(r.Slot.Role.Name):
		return func(r *replica) (launch.Launch, error) { return r.unchanged(), nil }, nil
	case !known:
		return nil, job.Errorf(job.ErrUnsupported, "this agent does not know the framework %q", name)
	case !operator:
		return launcher.direct, nil
	case launcher.underOperator != nil:
		return launcher.underOperator, nil
	}
	return operatorLaunch, nil
}

// isHelper reports whether the job can succeed while this replica is still running.
func isHelper(r *launch.Replica) bool {
	spec := &r.Plan.Spec
	traits := spec.Framework.Traits()
	roles := spec.ResolvedRoles()
	chief := roles[0].Name
	role := r.Slot.Role.Name
	if r.Slot.Rank == 0 {
		return false
	}
	trains := role == chief || role == job.RoleWorker || role == job.RoleMain
	if !trains || traits.ChiefDrives {
		return true
	}
	// With parameter servers and a chief that coordinates them, the workers serve until they are stopped.
	hasServers := slices.ContainsFunc(roles, func(r job.Role) bool { return r.Name == job.RolePS })
	return traits.UsesRole(job.RolePS) && hasServers && chief != job.RoleWorker
}
