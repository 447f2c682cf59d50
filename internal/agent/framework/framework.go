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

// Plan says how a replica runs main, which came from [runtimes.Prepare].
// Members holds every replica by rank, this one too.
func Plan(ctx context.Context, node *launch.Node, members []launch.Member, main launch.Process) (launch.Launch, error) {
	if runtimes.InContainer(node) {
		return contain(ctx, node, members, main)
	}
	name := node.Plan.Spec.Framework
	operator := node.Plan.Site.Operator
	connected := operator || name.Traits().UsesRole(node.Slot.Role.Name)
	if name == "" || !connected {
		return launch.Launch{Main: main, Helper: isHelper(node)}, nil
	}
	launcher, known := launchers[name]
	start := launcher.direct
	switch {
	case !known:
		return launch.Launch{}, job.Errorf(job.ErrUnsupported, "this agent does not know the framework %q", name)
	case operator && launcher.underOperator != nil:
		start = launcher.underOperator
	case operator:
		start = operatorLaunch
	}
	tempDir, err := node.TempDir()
	if err != nil {
		return launch.Launch{}, err
	}
	wrapped := len(node.Plan.Spec.Entrypoint)
	result, err := start(&replica{
		Node: node, tempDir: tempDir, members: members,
		wrapper: main.Argv[:wrapped], command: main.Argv[wrapped:], env: maps.Clone(main.Env),
	})
	result.Helper = isHelper(node)
	return result, err
}

// isHelper reports whether the job can succeed while this replica still runs.
func isHelper(node *launch.Node) bool {
	spec := &node.Plan.Spec
	traits := spec.Framework.Traits()
	roles := spec.ResolvedRoles()
	chief := roles[0].Name
	role := node.Slot.Role.Name
	if node.Slot.Rank == 0 {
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
