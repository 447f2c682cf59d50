// Package framework wires a replica's command to its peers, in the way that the
// job's framework expects.
package framework

import (
	"context"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/job"
)

// Commands are the agent's subcommands that launchers and steps call back.
// Each handles signals by itself, and returns an exit code.
var Commands = map[string]func(ctx context.Context, args []string) int{
	runtimes.EnvCommand: runtimes.PrintEnv,
}

// Plan says how a replica runs main, which came from [runtimes.Prepare].
// Members holds every replica by rank, this one too.
func Plan(_ context.Context, node *launch.Node, _ []launch.Member, main launch.Process) (launch.Launch, error) {
	if name := node.Plan.Spec.Framework; name != "" {
		return launch.Launch{}, job.Errorf(job.ErrUnsupported, "this agent does not know the framework %q", name)
	}
	role := node.Slot.Role.Name
	return launch.Launch{Main: main, Helper: role == job.RolePS || role == job.RoleEvaluator}, nil
}
