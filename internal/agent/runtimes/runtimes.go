// Package runtimes turns what a job asked to run, be it a script, a function or
// a notebook, into a process, in the environment that the job asked for.
package runtimes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/deps"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/process/limits"
)

// Prepare activates the job's environments, runs its setup steps, and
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
	bins, err := deps.Activate(ctx, replica, env)
	if err != nil {
		return launch.Process{}, err
	}
	before := env
	if env, err = setUp(ctx, replica, env, activate); err != nil {
		return launch.Process{}, err
	}
	// A step such as `module load` may bring a Python that lacks the project's packages. One that activates an environment means to.
	sameEnvironment := env["VIRTUAL_ENV"] == before["VIRTUAL_ENV"] && env["CONDA_PREFIX"] == before["CONDA_PREFIX"]
	if len(bins) > 0 && sameEnvironment && replica.LookPath(env, "python3", "python") != replica.LookPath(before, "python3", "python") {
		launch.PrependPath(env, "PATH", bins...)
	}
	argv, err := command(replica, env)
	return launch.Process{Argv: slices.Concat(spec.Entrypoint, argv), Env: env}, err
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

// EnvCommand is the agent's subcommand that runs [PrintEnv].
const EnvCommand = "__env"

// PrintEnv prints this process's limits on one line, and then the environment with a NUL after each entry.
func PrintEnv(context.Context, []string) int {
	if json.NewEncoder(os.Stdout).Encode(limits.Own()) != nil {
		return 1
	}
	if _, err := os.Stdout.WriteString(strings.Join(os.Environ(), "\x00") + "\x00"); err != nil {
		return 1
	}
	return 0
}

// setUp sources the activation scripts, runs the setup steps in the same shell,
// and returns the environment that they leave. The limits that they leave become the replica's.
func setUp(ctx context.Context, replica *launch.Replica, env map[string]string, activate []string) (map[string]string, error) {
	steps := replica.Plan.Spec.Setup
	if len(activate)+len(steps) == 0 {
		return env, nil
	}
	// The environment holds secrets, so it comes back through a pipe. The steps do not inherit the pipe,
	// because a daemon that they start would keep it open.
	var script strings.Builder
	script.WriteString("exec 9>&1 1>&2\n{\n")
	for _, path := range activate {
		fmt.Fprintf(&script, ". %s\n", shell.Quote(path))
	}
	script.WriteString("set -e\n")
	for _, text := range steps {
		fmt.Fprintf(&script, "eval %s\n", shell.Quote(text))
	}
	fmt.Fprintf(&script, "} 9>&-\nexec %s %s >&9\n", shell.Quote(replica.Agent), EnvCommand)

	out, err := output(ctx, replica, "setup", env, preferredShell(replica, env), "-c", script.String(), "setup")
	if err != nil {
		return nil, err
	}
	if len(out) == 0 {
		return nil, errors.New("a setup step ended its shell, so what it exported is lost: leave out its exit or exec")
	}
	after, left, err := ReadEnv(out, env)
	replica.Limits = left
	return after, err
}

// ReadEnv reads what [PrintEnv] printed in a shell that started with the variables before. It leaves out what any shell changes.
func ReadEnv(out []byte, before map[string]string) (map[string]string, *limits.Limits, error) {
	line, out, _ := bytes.Cut(out, []byte("\n"))
	var left limits.Limits
	if err := json.Unmarshal(line, &left); err != nil {
		return nil, nil, fmt.Errorf("reading the limits that the shell left: %w", err)
	}
	after := envvars.Parse(strings.Split(string(out), "\x00"))
	for _, name := range []string{"_", "SHLVL", "PWD", "OLDPWD"} {
		delete(after, name)
		if value, ok := before[name]; ok {
			after[name] = value
		}
	}
	return after, &left, nil
}

// preferredShell prefers bash, which `source` and conda's activation scripts need.
func preferredShell(replica *launch.Replica, env map[string]string) string {
	if replica.LookPath(env, "bash") != "" {
		return "bash"
	}
	return "sh"
}
