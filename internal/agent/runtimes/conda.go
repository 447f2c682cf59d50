package runtimes

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
)

// condaPrefix finds or makes the job's conda environment.
func condaPrefix(ctx context.Context, replica *launch.Replica, env map[string]string) (string, error) {
	wanted := wantedConda(replica, env)
	switch {
	case isCondaFile(wanted):
		return condaFromFile(ctx, replica, env, wanted)
	case !strings.Contains(wanted, "/"):
		return condaByName(ctx, replica, env, wanted)
	case !isCondaPrefix(replica.Abs(wanted)):
		return "", launch.NotFound("%s is not a conda environment on this node: it has no conda-meta folder", wanted)
	}
	return replica.Abs(wanted), nil
}

// wantedConda returns the name, prefix or file that the job gave.
func wantedConda(replica *launch.Replica, env map[string]string) string {
	if rest, ok := strings.CutPrefix(replica.Plan.Spec.Conda, "~/"); ok {
		return filepath.Join(env["HOME"], rest)
	}
	return replica.Plan.Spec.Conda
}

func isCondaPrefix(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, "conda-meta"))
	return err == nil && info.IsDir()
}

// condaTool also looks where installers put conda, since a batch job's PATH often lacks it.
func condaTool(replica *launch.Replica, env map[string]string) string {
	candidates := []string{env["MAMBA_EXE"], env["CONDA_EXE"], "micromamba", "mamba", "conda", "/opt/conda/bin/conda"}
	for _, dir := range []string{"miniforge3", "miniconda3", "anaconda3"} {
		candidates = append(candidates, filepath.Join(env["HOME"], dir, "bin", "conda"))
	}
	for _, candidate := range candidates {
		if tool := replica.LookPath(env, candidate); tool != "" {
			return tool
		}
	}
	return ""
}

func condaByName(ctx context.Context, replica *launch.Replica, env map[string]string, name string) (string, error) {
	tool := condaTool(replica, env)
	if tool == "" {
		return "", launch.NotFound("cannot look for the conda environment %q: this node has no conda, mamba or micromamba. Give its prefix instead", name)
	}
	out, err := output(ctx, replica, "listing conda environments", env, tool, "env", "list", "--json")
	if err != nil {
		return "", err
	}
	var list struct{ Envs []string }
	if err := json.Unmarshal(out, &list); err != nil {
		return "", fmt.Errorf("reading what `%s env list --json` printed: %w", tool, err)
	}
	if i := slices.IndexFunc(list.Envs, func(prefix string) bool { return filepath.Base(prefix) == name }); i >= 0 {
		return list.Envs[i], nil
	}
	if name == "base" && len(list.Envs) > 0 {
		return list.Envs[0], nil
	}
	return "", launch.NotFound("there is no conda environment %q on this node, which has: %s", name, strings.Join(list.Envs, ", "))
}

// activateConda does to env what `conda activate` does, and returns the
// packages' activation scripts, which are still to be sourced.
func activateConda(prefix string, env map[string]string) (scripts []string) {
	launch.PrependPath(env, "PATH", filepath.Join(prefix, "bin"))
	env["CONDA_PREFIX"] = prefix
	env["CONDA_DEFAULT_ENV"] = filepath.Base(prefix)
	var state struct {
		Variables map[string]string `json:"env_vars"`
	}
	if launch.ReadJSON(filepath.Join(prefix, "conda-meta", "state"), &state) == nil {
		for name, value := range state.Variables {
			if _, set := env[name]; !set {
				env[name] = value
			}
		}
	}
	dir := filepath.Join(prefix, "etc", "conda", "activate.d")
	entries, _ := os.ReadDir(dir) // Most environments have none.
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".sh" {
			scripts = append(scripts, filepath.Join(dir, entry.Name()))
		}
	}
	return scripts
}
