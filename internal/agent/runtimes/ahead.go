package runtimes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/deps"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/job"
)

// BuildAhead builds what [Prepare] would keep in the cache, on a machine that shares that with the job's
// nodes. It calls fill when it needs the job's files in the working directory. It sets the replica's Run.
func BuildAhead(ctx context.Context, replica *launch.Replica, env map[string]string, fill func() error) error {
	replica.Run = func(ctx context.Context, p launch.Process) (int, error) { return runUnsupervised(ctx, replica, p) }
	if InContainer(replica) {
		if err := fill(); err != nil {
			return err
		}
		return buildInContainer(ctx, replica, env)
	}
	env = maps.Clone(env)
	if conda := replica.Plan.Spec.Conda; isCondaFile(conda) {
		if err := fill(); err != nil {
			return err
		}
		prefix, err := prebuildConda(ctx, replica, env)
		if prefix == "" || err != nil {
			return err
		}
		activateConda(prefix, env)
	} else if conda != "" {
		prefix, err := condaPrefix(ctx, replica, env)
		if err != nil {
			return context.Cause(ctx) // it may exist only on the job's nodes
		}
		activateConda(prefix, env)
	}
	return deps.Build(ctx, replica, env, fill)
}

// runUnsupervised is [launch.Replica.Run] where no job runs. When ctx ends, so do the step and its children.
func runUnsupervised(ctx context.Context, replica *launch.Replica, p launch.Process) (int, error) {
	program := replica.LookPath(p.Env, p.Argv[0])
	if program == "" {
		return 0, launch.NotFound("%s is not installed here", p.Argv[0])
	}
	cmd := exec.CommandContext(ctx, program, p.Argv[1:]...)
	cmd.Dir = replica.WorkDir
	cmd.Env = envvars.List(p.Env)
	cmd.Stdout = cmp.Or(p.Stdout, replica.Log)
	cmd.Stderr = replica.Log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = 2 * time.Second
	err := cmd.Run()
	if cmd.ProcessState == nil {
		return 0, err
	}
	return shell.ExitCode(cmd.ProcessState), nil
}

// BuildCommand is the agent's subcommand that runs [BuildInside].
const BuildCommand = "__build"

// buildRequest is what [BuildAhead] passes to the agent inside the job's image.
type buildRequest struct {
	Replica launch.Replica
	Temp    string
	Env     map[string]string
}

// failureFile, in TempDir, carries the error of a build out of its container.
const failureFile = "build-failure"

func buildInContainer(ctx context.Context, replica *launch.Replica, env map[string]string) error {
	container, err := NewContainer(ctx, replica, env)
	if err != nil {
		return err
	}
	request := buildRequest{Replica: *replica, Env: container.Env}
	request.Replica.Plan = new(*replica.Plan)
	request.Replica.Plan.Site.Container = ""
	request.Temp, err = replica.TempDir()
	if err != nil {
		return err
	}
	text, _ := json.Marshal(request) // plain data
	file, err := replica.WriteTemp("build.json", text, 0o600)
	if err != nil {
		return err
	}
	err = step(ctx, replica, "starting "+replica.Slot.Role.Image, launch.Process{Argv: append(container.Run, BuildCommand, file), Env: env})
	if failure, _ := os.ReadFile(filepath.Join(request.Temp, failureFile)); len(failure) > 0 {
		return errors.New(string(failure))
	}
	// Some sites run containers only on compute nodes.
	if err != nil && ctx.Err() == nil {
		fmt.Fprintf(replica.Log, "stint: the job's own node will build its environment, since %v\n", err)
		return nil
	}
	return err
}

// BuildInside takes the file of a buildRequest, and is [BuildAhead] inside a container.
func BuildInside(ctx context.Context, args []string) int {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	var request buildRequest
	if len(args) != 1 || launch.ReadJSON(args[0], &request) != nil {
		fmt.Fprintln(os.Stderr, "stint-agent: this subcommand is for the agent's own use")
		return job.ExitStint
	}
	os.Remove(args[0]) // it holds secrets
	replica := &request.Replica
	replica.Log = os.Stdout
	replica.TempDir = func() (string, error) { return request.Temp, nil }
	env := envvars.Parse(os.Environ())
	maps.Copy(env, request.Env)
	if err := BuildAhead(ctx, replica, env, func() error { return nil }); err != nil {
		_, _ = replica.WriteTemp(failureFile, []byte(err.Error()), 0o600) // the exit code still tells
		return job.ExitStint
	}
	return 0
}
