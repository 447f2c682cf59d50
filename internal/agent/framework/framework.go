// Package framework wires a replica's command to its peers, in the way that the
// job's framework expects.
package framework

import (
	"context"
	"fmt"
	"maps"
	"os"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/job"
)

const (
	workerCommand    = "__worker"
	hostCommand      = "__host"
	sshCommand       = "__ssh"
	awaitCommand     = "__await"
	enterCommand     = "__enter"
	containedCommand = "__contained"
)

// Commands are the agent's subcommands that launchers and steps call back.
// Each handles signals by itself, and returns an exit code.
var Commands = map[string]func(ctx context.Context, args []string) int{
	runtimes.EnvCommand:    runtimes.PrintEnv,
	isolate.MountCommand:   isolate.MountAndWait,
	supervise.LimitCommand: supervise.RunLimited,
	workerCommand:          runWorker,
	hostCommand:            runHost,
	sshCommand:             runSSH,
	awaitCommand:           runAwait,
	enterCommand:           runEnter,
	containedCommand:       runContained,
}

// Plan says how a replica runs main, which came from [runtimes.Prepare].
// Members holds every replica by rank, this one too.
func Plan(ctx context.Context, node *launch.Node, members []launch.Member, main launch.Process) (launch.Launch, error) {
	if runtimes.InContainer(node) {
		return contain(ctx, node, members, main)
	}
	name := node.Plan.Spec.Framework
	if name == "" || !node.Plan.Site.Operator && !takesPart(name, node.Slot.Role.Name) {
		return launch.Launch{Main: main, Helper: isHelper(node)}, nil
	}
	wire := wiringOf(name)
	if wire == nil {
		return launch.Launch{}, job.Errorf(job.ErrUnsupported, "this agent does not know the framework %q", name)
	}
	if node.Plan.Site.Operator {
		wire = operatorLaunch
	}
	tempDir, err := node.TempDir()
	if err != nil {
		return launch.Launch{}, err
	}
	wrapped := len(node.Plan.Spec.Entrypoint)
	result, err := wire(&replica{
		Node: node, tempDir: tempDir, members: members,
		wrapper: main.Argv[:wrapped], command: main.Argv[wrapped:], env: maps.Clone(main.Env),
	})
	result.Helper = isHelper(node)
	return result, err
}

func wiringOf(name job.Framework) func(*replica) (launch.Launch, error) {
	switch name {
	case job.PyTorch:
		return pytorch
	case job.DeepSpeed:
		return deepspeed
	case job.TensorFlow:
		return tensorflow
	case job.JAX:
		return jax
	case job.MPI:
		return mpi
	case job.Horovod:
		return horovod
	case job.Spark:
		return spark
	case job.Dask:
		return dask
	}
	return nil
}

// takesPart reports whether a framework knows a role. Any other runs its command as it is.
func takesPart(name job.Framework, role string) bool {
	switch role {
	case job.RoleMain, job.RoleWorker, job.RoleLauncher:
		return true
	case job.RolePS, job.RoleEvaluator:
		return name == job.TensorFlow
	}
	return false
}

// isHelper reports whether the job can succeed while this replica still runs.
func isHelper(node *launch.Node) bool {
	spec := &node.Plan.Spec
	chief, _ := spec.Slot(0)
	switch role := node.Slot.Role.Name; {
	case node.Slot.Rank == 0:
		return false
	case role != chief.Role.Name && role != job.RoleWorker && role != job.RoleMain:
		return true
	}
	switch spec.Framework {
	case job.MPI, job.Horovod, job.Spark, job.Dask:
		return true
	case job.TensorFlow:
		// Under a coordinator, workers serve for ever, as parameter servers do.
		return chief.Role.Name != job.RoleWorker && count(spec, job.RolePS) > 0
	}
	return false
}

func count(spec *job.Spec, role string) int {
	for _, r := range spec.ResolvedRoles() {
		if r.Name == role {
			return r.Count
		}
	}
	return 0
}

// fail reports the error of a subcommand, and returns its exit code.
func fail(code int, err error) int {
	fmt.Fprintf(os.Stderr, "stint: %v\n", err)
	return code
}
