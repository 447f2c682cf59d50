package slurm

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/internal/protocol/plan"
)

// activationVariables are what the tools for Python environments set, or read to choose one. None holds a secret.
var activationVariables = []string{
	"VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "PYENV_VERSION",
	"CONDA_PREFIX", "CONDA_DEFAULT_ENV", "CONDA_SHLVL", "CONDA_EXE", "CONDA_PYTHON_EXE", "MAMBA_EXE", "MAMBA_ROOT_PREFIX",
}

var systemPrograms = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// activationOf returns what is active in a shell on the login node. The job's own login shell would otherwise undo it.
func activationOf(env map[string]string) plan.Activation {
	active := plan.Activation{Env: map[string]string{}}
	for _, dir := range filepath.SplitList(env["PATH"]) {
		if slices.Contains(systemPrograms, filepath.Clean(dir)) {
			break
		}
		if filepath.IsAbs(dir) {
			active.Path = append(active.Path, filepath.Clean(dir))
		}
	}
	for name, value := range env {
		// A conda package may set a variable, such as CUDA_HOME, to a folder of its environment.
		conda := env["CONDA_PREFIX"]
		inConda := conda != "" && strings.HasPrefix(value+"/", conda+"/") && !slices.Contains([]string{"PATH", "LD_LIBRARY_PATH", "PWD", "OLDPWD", "_"}, name)
		if inConda || slices.Contains(activationVariables, name) {
			active.Env[name] = value
		}
	}
	// An environment may be on PATH without having been activated. The agent protects the one that the variable names.
	prefix := isolate.FirstPython(env)
	if prefix != "" && isolate.IsVenv(prefix) {
		active.Env["VIRTUAL_ENV"] = prefix
	}
	// A folder of the system's that has no Python may come before the environment's.
	if bin := filepath.Join(prefix, "bin"); prefix != "" && prefix == isolate.ActiveEnvironment(env) && !slices.Contains(active.Path, bin) {
		active.Path = append(active.Path, bin)
	}
	return active
}
