// Package runtimes turns what a job asked to run, be it a script, a function or
// a notebook, into a process, in the environment that the job asked for.
package runtimes

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/stintml/stint/internal/agent/launch"
)

// Prepare activates the job's conda environment, runs its setup steps, and
// returns its command, with the entrypoint in front. For a plain command it
// starts no process. A step that fails gives a [launch.ExitError].
//
// When the site runs the image, Prepare only fetches it, and the rest happens
// inside. The process then has the image's own command, if the job gives none.
func Prepare(ctx context.Context, replica *launch.Replica, env map[string]string) (launch.Process, error) {
	if InContainer(replica) {
		return fetchImage(ctx, replica, env)
	}
	spec := &replica.Plan.Spec
	env = maps.Clone(env)
	var activate []string
	if spec.Conda != "" {
		prefix, err := condaPrefix(ctx, replica, env)
		if err != nil {
			return launch.Process{}, err
		}
		activate = activateConda(prefix, env)
	}
	env, err := setUp(ctx, replica, env, activate)
	if err != nil {
		return launch.Process{}, err
	}
	argv, err := command(replica, env)
	if err != nil {
		return launch.Process{}, err
	}
	return launch.Process{Argv: slices.Concat(spec.Entrypoint, argv), Env: env}, nil
}

// step runs a process that must succeed. what describes it in the error.
func step(ctx context.Context, replica *launch.Replica, what string, p launch.Process) error {
	code, err := replica.Run(ctx, p)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", what, err)
	case ctx.Err() != nil:
		return ctx.Err()
	case code != 0:
		return &launch.ExitError{Code: code, Message: fmt.Sprintf("%s failed with exit code %d", what, code)}
	}
	return nil
}

// output is [step] for a process whose standard output is wanted.
func output(ctx context.Context, replica *launch.Replica, what string, env map[string]string, argv ...string) ([]byte, error) {
	var out bytes.Buffer
	err := step(ctx, replica, what, launch.Process{Argv: argv, Env: env, Stdout: &out})
	return out.Bytes(), err
}
