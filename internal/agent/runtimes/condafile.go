package runtimes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/envcache"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/platform"
)

// condaFolder is the prefix inside a build's folder. Some releases of mamba refuse a prefix that exists.
const condaFolder = "stint-conda"

// overrideCUDA tells conda which CUDA version the driver supports. If it is set but empty, there is no driver.
const overrideCUDA = "CONDA_OVERRIDE_CUDA"

// nvidiaVersionFile exists on a node with NVIDIA's driver. Tests replace it.
var nvidiaVersionFile = "/proc/driver/nvidia/version"

func isCondaFile(name string) bool {
	extension := filepath.Ext(name)
	return extension == ".yml" || extension == ".yaml"
}

// prebuildConda builds the environment of the job's conda file on a login node, so that the job finds it in the cache.
// It returns "" if the job would not use what it built, or if this node lacks the file or conda.
func prebuildConda(ctx context.Context, replica *launch.Replica, env map[string]string) (prefix string, err error) {
	file := wantedConda(replica, env)
	_, overridden := env[overrideCUDA]
	// Only the job's own node knows its driver. A solve here would choose the builds for CPUs.
	needsDriver := replica.Resources().GPUs > 0 && !overridden
	if !isCondaFile(file) || needsDriver {
		return "", nil
	}
	text, unreadable := os.ReadFile(replica.Abs(file))
	if unreadable != nil || !isCacheable(replica, string(text)) {
		return "", nil //nolint:nilerr // the file may exist only on the job's node
	}
	prefix, err = condaFromFile(ctx, replica, env, file)
	if exit, ok := errors.AsType[*launch.ExitError](err); ok && exit.Code == launch.ExitNotFound {
		return "", nil
	}
	return prefix, err
}

// condaFromFile makes an environment once for each content of the file, and returns its prefix.
func condaFromFile(ctx context.Context, replica *launch.Replica, env map[string]string, file string) (string, error) {
	text, err := os.ReadFile(replica.Abs(file))
	if err != nil {
		return "", launch.NotFound("cannot read the conda environment file: %v", err)
	}
	env = solverEnv(replica, env)
	build := func(dir string) error { return createConda(ctx, replica, env, file, filepath.Join(dir, condaFolder)) }
	var dir string
	if isCacheable(replica, string(text)) {
		dir, err = envcache.Get(ctx, replica, condaKey(replica, env, string(text)), build)
	} else {
		dir, err = envcache.Private(replica, build)
	}
	return filepath.Join(dir, condaFolder), err
}

func createConda(ctx context.Context, replica *launch.Replica, env map[string]string, file, prefix string) error {
	tool := condaTool(replica, env)
	if tool == "" {
		return launch.NotFound("cannot make an environment from %s: this node has no conda, mamba or micromamba", file)
	}
	fmt.Fprintf(replica.Log, "stint: making a conda environment from %s\n", file)
	argv := []string{tool, "env", "create", "--quiet", "--prefix", prefix, "--file", replica.Abs(file)}
	if filepath.Base(tool) != "conda" { // conda does not ask, and older ones lack the flag.
		argv = append(argv, "--yes")
	}
	return step(ctx, replica, "making the conda environment", launch.Process{Argv: argv, Env: env})
}

// solverEnv returns the variables with which conda makes the environment.
func solverEnv(replica *launch.Replica, env map[string]string) map[string]string {
	env = maps.Clone(env)
	// The environment is stint's to remove, so it does not belong in the user's `conda env list`. micromamba has no such setting.
	env["CONDA_REGISTER_ENVS"] = "false"
	if mirror := replica.Plan.Spec.CondaMirror; mirror != "" {
		env["CONDA_CHANNEL_ALIAS"] = mirror
		env["MAMBA_CHANNEL_ALIAS"] = mirror
	}
	if index := replica.Plan.Spec.PackageIndex; index != "" {
		env["PIP_INDEX_URL"] = index
	}
	// A Slurm job without GPUs may land on any node, and must find there what the login node built.
	place, _ := platform.Of(replica.Plan) // the agent has checked it
	withoutGPUs := place.BuildsAhead && replica.Resources().GPUs == 0 && env["SLURM_JOB_GPUS"]+env["SLURM_STEP_GPUS"] == ""
	if _, overridden := env[overrideCUDA]; withoutGPUs && !overridden {
		env[overrideCUDA] = ""
	}
	return env
}

// condaKey holds all that decides which packages conda chooses, apart from what the channels offer today.
func condaKey(replica *launch.Replica, env map[string]string, text string) string {
	parts := []string{"conda", text, replica.Slot.Role.Image}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if strings.HasPrefix(name, "CONDA_OVERRIDE_") || name == "CONDA_SUBDIR" {
			parts = append(parts, name+"="+env[name])
		}
	}
	if _, overridden := env[overrideCUDA]; !overridden {
		driver, _ := os.ReadFile(nvidiaVersionFile) // A node with no GPU has none.
		version, _, _ := strings.Cut(string(driver), "\n")
		parts = append(parts, version)
	}
	return fmt.Sprintf("%q", parts)
}

// isCacheable reports whether jobs can share the environment of a file. Setup steps
// may install into the environment, and other jobs must not see that.
func isCacheable(replica *launch.Replica, text string) bool {
	return len(replica.Plan.Spec.Setup) == 0 && !usesLocalFiles(text)
}

// usesLocalFiles reports whether an environment file installs from other files,
// as with `-r requirements.txt` or `-e .`, so that its own text does not identify it.
func usesLocalFiles(text string) bool {
	for line := range strings.Lines(text) {
		item, ok := strings.CutPrefix(strings.TrimSpace(line), "- ")
		item = strings.TrimLeft(item, ` "'`)
		for _, start := range []string{"-r", "-e", "-c", "--requirement", "--editable", "--constraint", ".", "file:"} {
			if ok && strings.HasPrefix(item, start) {
				return true
			}
		}
	}
	return false
}
