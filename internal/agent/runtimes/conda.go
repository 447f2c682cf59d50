package runtimes

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/backoff"
)

// condaPrefix finds or makes the job's conda environment.
func condaPrefix(ctx context.Context, replica *launch.Replica, env map[string]string) (string, error) {
	wanted := replica.Plan.Spec.Conda
	if rest, ok := strings.CutPrefix(wanted, "~/"); ok {
		wanted = filepath.Join(env["HOME"], rest)
	}
	extension := filepath.Ext(wanted)
	switch {
	case extension == ".yml" || extension == ".yaml":
		return condaFromFile(ctx, replica, env, wanted)
	case !strings.Contains(wanted, "/"):
		return condaByName(ctx, replica, env, wanted)
	case !isCondaPrefix(replica.Abs(wanted)):
		return "", launch.NotFound("%s is not a conda environment on this node: it has no conda-meta folder", wanted)
	}
	return replica.Abs(wanted), nil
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

// condaFromFile makes an environment once for each content of the file.
func condaFromFile(ctx context.Context, replica *launch.Replica, env map[string]string, file string) (string, error) {
	text, err := os.ReadFile(replica.Abs(file))
	if err != nil {
		return "", launch.NotFound("cannot read the conda environment file: %v", err)
	}
	tool := condaTool(replica, env)
	if tool == "" {
		return "", launch.NotFound("cannot make an environment from %s: this node has no conda, mamba or micromamba", file)
	}
	var dir string
	// Setup steps may install into the environment, and other jobs must not see that.
	if !usesLocalFiles(string(text)) && len(replica.Plan.Spec.Setup) == 0 {
		dir = cacheDir(env)
	}
	if dir == "" {
		if dir, err = replica.TempDir(); err != nil {
			return "", err
		}
	}
	prefix := filepath.Join(dir, fmt.Sprintf("%.10x", sha256.Sum256(text)))
	lockFile, err := os.OpenFile(prefix+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return "", err
	}
	defer lockFile.Close()
	if err := lock(ctx, lockFile); err != nil {
		return "", err
	}
	complete := filepath.Join(prefix, ".stint-complete")
	if _, err := os.Stat(complete); err == nil {
		return prefix, nil
	}
	if err := os.RemoveAll(prefix); err != nil {
		return "", err
	}
	fmt.Fprintf(replica.Log, "stint: making a conda environment from %s\n", file)
	argv := []string{tool, "env", "create", "--quiet", "--prefix", prefix, "--file", replica.Abs(file)}
	if filepath.Base(tool) != "conda" { // conda does not ask, and older ones lack the flag.
		argv = append(argv, "--yes")
	}
	if err := step(ctx, replica, "making the conda environment", launch.Process{Argv: argv, Env: env}); err != nil {
		return "", err
	}
	return prefix, os.WriteFile(complete, nil, 0o644)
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

// cacheDir returns the folder of shared environments, or "" if none can be made.
func cacheDir(env map[string]string) string {
	cache := cmp.Or(env["XDG_CACHE_HOME"], filepath.Join(env["HOME"], ".cache"))
	dir := filepath.Join(cache, "stint", "conda")
	if !filepath.IsAbs(dir) || os.MkdirAll(dir, 0o700) != nil {
		return ""
	}
	return dir
}

// lock locks a file until it is closed. It polls, since a blocking flock cannot be cancelled.
func lock(ctx context.Context, file *os.File) error {
	const pause = 200 * time.Millisecond
	return backoff.Poll(ctx, pause, pause, func() (locked bool, err error) {
		err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err != nil && !errors.Is(err, syscall.EWOULDBLOCK) {
			return false, fmt.Errorf("locking %s: %w", file.Name(), err)
		}
		return err == nil, nil
	})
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
