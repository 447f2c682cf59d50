package runtimes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/process/limits"
)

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
	line, out, _ := bytes.Cut(out, []byte("\n"))
	var left limits.Limits
	if err := json.Unmarshal(line, &left); err != nil {
		return nil, fmt.Errorf("reading the limits that the setup left: %w", err)
	}
	replica.Limits = &left
	after := envvars.Parse(strings.Split(string(out), "\x00"))
	for _, name := range []string{"_", "SHLVL", "PWD", "OLDPWD"} {
		delete(after, name)
		if value, ok := env[name]; ok {
			after[name] = value
		}
	}
	return after, nil
}

// preferredShell prefers bash, which `source` and conda's activation scripts need.
func preferredShell(replica *launch.Replica, env map[string]string) string {
	if replica.LookPath(env, "bash") != "" {
		return "bash"
	}
	return "sh"
}
