package runtimes

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// TestMain lets the test program stand in for the agent.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == EnvCommand {
		os.Exit(PrintEnv(context.Background(), nil))
	}
	os.Exit(m.Run())
}

// newNode returns rank 0 in a folder with the files, and an environment whose PATH starts with their bin.
func newNode(t *testing.T, spec job.Spec, files map[string]string) (*launch.Replica, map[string]string) {
	t.Helper()
	agent, _ := os.Executable()
	replica := &launch.Replica{
		Plan: &plan.Plan{Spec: spec}, Slot: spec.Slots()[0], JobID: "id",
		WorkDir: t.TempDir(), CacheDir: filepath.Join(t.TempDir(), "cache"), Agent: agent, Log: new(bytes.Buffer),
		TempDir: sync.OnceValues(func() (string, error) { return t.TempDir(), nil }),
	}
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(replica.Abs(name)), 0o755), os.WriteFile(replica.Abs(name), []byte(text), 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	replica.Run = func(_ context.Context, p launch.Process) (int, error) {
		cmd := exec.Command(replica.LookPath(p.Env, p.Argv[0]), p.Argv[1:]...)
		cmd.Dir = replica.WorkDir
		cmd.Env = envvars.List(p.Env)
		cmd.Stdout = p.Stdout
		cmd.Stderr = replica.Log
		if err := cmd.Run(); cmd.ProcessState == nil {
			return 0, err
		}
		return cmd.ProcessState.ExitCode(), nil
	}
	return replica, map[string]string{"PATH": replica.Abs("bin") + ":/usr/bin:/bin", "HOME": t.TempDir()}
}

func TestCommandStartsNoProcess(t *testing.T) {
	files := map[string]string{
		"bin/python": "", "bin/bash": "", "bin/uv": "",
		"plain.py": "print()", "uv.py": "#!/usr/bin/env -S uv run\n", "gone.py": "#!/home/someone/bin/python\n",
		"plain.sh": "true", "windows.sh": "\ufeff#!/bin/sh -x\r\n",
	}
	for _, c := range []struct{ entrypoint, command, want string }{
		{"", "ls -l", "ls -l"},
		{"", "plain.py --lr 1", "python plain.py --lr 1"},
		{"", "./uv.py", "uv run ./uv.py"},
		{"", "gone.py", "python gone.py"},
		{"", "missing.py", "missing.py"},
		{"", "plain.sh", "bash plain.sh"},
		{"", "windows.sh", "/bin/sh -x windows.sh"},
		{"nsys profile", "plain.py", "nsys profile python plain.py"},
		{"python -m pdb", "plain.py", "python -m pdb plain.py"},
		{"torchrun", "plain.py", "torchrun plain.py"},
		{"mpirun -np 2", "plain.py", "mpirun -np 2 python plain.py"},
	} {
		replica, env := newNode(t, job.Spec{Entrypoint: strings.Fields(c.entrypoint), Command: job.Args(strings.Fields(c.command)...)}, files)
		replica.Run = nil
		if p, err := Prepare(t.Context(), replica, env); err != nil || strings.Join(p.Argv, " ") != c.want {
			t.Errorf("%s %s runs as %q (%v), want %s", c.entrypoint, c.command, p.Argv, err, c.want)
		}
	}
}

func TestRoleWithACommandDoesNotRunTheJobsModule(t *testing.T) {
	replica, env := newNode(t, job.Spec{
		Python: &job.Python{Module: "train", Path: []string{"a", "/b"}},
		Roles:  []job.Role{{Name: job.RoleMain, Command: job.Args("redis-server")}},
	}, nil)
	env["PYTHONPATH"] = "/c"
	p, err := Prepare(t.Context(), replica, env)
	if err != nil || !slices.Equal(p.Argv, []string{"redis-server"}) || p.Env["PYTHONPATH"] != replica.Abs("a")+":/b:/c" {
		t.Errorf("got %q with PYTHONPATH=%s, %v", p.Argv, p.Env["PYTHONPATH"], err)
	}
}

func TestSetupFollowsActivation(t *testing.T) {
	replica, env := newNode(t, job.Spec{
		Command: job.Args("true"), Conda: "./env",
		Setup: []string{`echo noise; export SEEN="$FROM_SCRIPT $FROM_STATE it's"`, "unset GONE # a comment", "sleep 0 &"},
	}, map[string]string{
		"env/conda-meta/state":            `{"env_vars": {"FROM_STATE": "state"}}`,
		"env/etc/conda/activate.d/one.sh": "false; export FROM_SCRIPT=script",
	})
	env["GONE"] = "1"
	p, err := Prepare(t.Context(), replica, env)
	if err != nil || p.Env["SEEN"] != "script state it's" || p.Env["GONE"] != "" || !strings.HasPrefix(p.Env["PATH"], replica.Abs("env/bin:")) {
		t.Errorf("got %v, %v", p.Env, err)
	}
}

func TestFailedStepsKeepTheirExitCode(t *testing.T) {
	for want, spec := range map[int]job.Spec{
		1:   {Setup: []string{"false && true", "true"}},
		9:   {Setup: []string{"(exit 9); echo not reached"}},
		127: {Conda: "./nowhere"},
	} {
		spec.Command = job.Args("true")
		replica, env := newNode(t, spec, nil)
		var exit *launch.ExitError
		if _, err := Prepare(t.Context(), replica, env); !errors.As(err, &exit) || exit.Code != want {
			t.Errorf("%+v: got %v, want exit code %d", spec.Setup, err, want)
		}
	}
}

func TestContainerGetsItsOwnGPUsAndNoSecretInArguments(t *testing.T) {
	for _, c := range []struct {
		engine     string
		gpus       int
		want, seen string
	}{
		{"docker", 2, `--gpus="device=2,3"`, ""},
		{"podman", 2, "--device=nvidia.com/gpu=2 --device=nvidia.com/gpu=3", ""},
		{"podman", 0, "--env=NVIDIA_VISIBLE_DEVICES=void", ""},
		{"apptainer", 2, "--nv docker://python:3", "2,3"},
	} {
		replica, env := newNode(t, job.Spec{Image: "python:3", Resources: job.Resources{GPUs: c.gpus}}, map[string]string{"bin/docker": "#!/bin/sh\n"})
		replica.Plan.Site.Container = c.engine
		replica.Secrets = map[string]string{"TOKEN": "hush"}
		env["TOKEN"] = "hush"
		env["CUDA_VISIBLE_DEVICES"] = "2,3"
		container, err := NewContainer(t.Context(), replica, env)
		line := strings.Join(container.Run, " ")
		if err != nil || !strings.Contains(line, c.want) || strings.Contains(line, "hush") {
			t.Errorf("%s: %s (%v), want %s", c.engine, line, err, c.want)
		}
		if container.Env["TOKEN"] != "hush" || container.Env["PATH"] != "" || container.Env["CUDA_VISIBLE_DEVICES"] != c.seen {
			t.Errorf("%s: the environment is %v", c.engine, container.Env)
		}
	}
}

func FuzzShebang(f *testing.F) {
	f.Add("#!/usr/bin/env -S uv run\n")
	f.Fuzz(func(t *testing.T, script string) {
		for _, word := range shebang(strings.NewReader(script)) {
			if word == "" || !strings.Contains(script, word) {
				t.Errorf("%q is no word of %q", word, script)
			}
		}
	})
}
