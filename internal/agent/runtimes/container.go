package runtimes

import (
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/internal/process/limits"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/job"
)

// defaultSharedMemory replaces the engines' 64 MiB, which a data loader fills. Only what is used costs memory.
const defaultSharedMemory = 64 << 30

// InContainer reports whether the agent must start the replica's image itself.
func InContainer(replica *launch.Replica) bool {
	return replica.Plan.Site.Container != "" && replica.Slot.Role.Image != ""
}

func engine(replica *launch.Replica) string { return filepath.Base(replica.Plan.Site.Container) }

func isApptainer(replica *launch.Replica) bool {
	return engine(replica) == "apptainer" || engine(replica) == "singularity"
}

// fetchImage pulls the image if it is not here, so that pulling does not count as running.
func fetchImage(ctx context.Context, replica *launch.Replica, env map[string]string) (launch.Process, error) {
	program := replica.Plan.Site.Container
	image := replica.Slot.Role.Image
	spec := &replica.Plan.Spec
	main := launch.Process{Argv: givenArgs(replica), Env: env}
	runsPython := spec.Python != nil && spec.Python.Module+spec.Python.Function != ""
	needsOwn := len(main.Argv)+len(spec.Entrypoint) == 0 && spec.Notebook == nil && !runsPython
	switch {
	case replica.LookPath(env, program) == "":
		return main, launch.NotFound("cannot run the image %s: %s is not installed on this node", image, program)
	case strings.HasPrefix(image, "-"):
		return main, job.Errorf(job.ErrInvalid, "%q is not the name of an image", image)
	case isApptainer(replica):
		if needsOwn {
			main.Argv = []string{"/.singularity.d/runscript"}
		}
		return main, nil
	}
	const script = `inspect() { "$0" image inspect --format '{{json .Config}}' "$1"; }
inspect "$1" 2>/dev/null || { echo "stint: pulling $1" >&2; "$0" pull --quiet "$1" >/dev/null && inspect "$1"; }`
	out, err := output(ctx, replica, "pulling the image "+image, env, "/bin/sh", "-c", script, program, image)
	if err != nil || !needsOwn {
		return main, err
	}
	var config struct {
		Entrypoint, Cmd []string
		WorkingDir      string
	}
	if err := json.Unmarshal(out, &config); err != nil {
		return main, fmt.Errorf("reading the command of the image %s: %w; give the command after --", image, err)
	}
	main.Argv = slices.Concat(config.Entrypoint, config.Cmd)
	if len(main.Argv) == 0 {
		return main, job.Errorf(job.ErrInvalid, "the image %s has no command of its own: give one after --", image)
	}
	if config.WorkingDir != "/" {
		main.Dir = config.WorkingDir
	}
	return main, nil
}

// Container is how a replica's image runs. The working directory, inputs,
// checkpoints, the cache and the agent have the same paths inside as outside.
type Container struct {
	// Run is the engine's command, up to the agent's arguments.
	Run []string
	// Remove, when set, clears away the container if the engine has not.
	Remove []string
	// Enter, when set, returns the engine's command that runs a program in the running container.
	Enter func(terminal bool) []string
	// Env is what the job adds to the image's environment. It is in no argument.
	Env map[string]string
}

// NewContainer describes the container for a replica whose environment outside is env.
func NewContainer(ctx context.Context, replica *launch.Replica, env map[string]string) (Container, error) {
	tempDir, err := replica.TempDir()
	if err != nil {
		return Container{}, err
	}
	c := Container{Env: maps.Clone(env)}
	maps.DeleteFunc(c.Env, func(name, _ string) bool { return !belongsToJob(replica, name) })
	agent := replica.Agent
	if runtime.GOOS != "linux" {
		agent = filepath.Join(filepath.Dir(agent), "stint-agent-linux-"+runtime.GOARCH)
	}
	_ = os.MkdirAll(replica.CacheDir, 0o777) // A job can run without it.
	mounts := []string{mount(agent, replica.Agent, "readonly")}
	for _, dir := range sharedPaths(replica, tempDir) {
		mounts = append(mounts, mount(dir, dir))
	}
	mounts = append(mounts, readOnlyMounts(replica)...)
	if isApptainer(replica) {
		c.Run = apptainerArgs(replica, mounts)
		passGPUVariables(replica, env, c.Env)
		return c, nil
	}

	program := replica.Plan.Site.Container
	size := replica.Resources()
	name := fmt.Sprintf("stint-%s-%d-%s-%d", replica.JobID, replica.Attempt, replica.Slot.Name(), os.Getpid())
	c.Remove = []string{program, "rm", "--force", name}
	c.Enter = func(terminal bool) []string {
		return []string{program, "exec", "--interactive", "--tty=" + strconv.FormatBool(terminal), name}
	}
	c.Run = slices.Concat([]string{program, "run", "--rm", "--name=" + name, "--label=stint.job=" + replica.JobID,
		"--label=stint.token=" + env[proc.TokenVariable],
		"--pull=never", "--network=host", "--log-driver=none", "--security-opt=label=disable",
		"--shm-size=" + strconv.FormatInt(cmp.Or(int64(size.Memory), defaultSharedMemory), 10),
		"--workdir=" + replica.WorkDir, "--entrypoint=" + replica.Agent}, mounts, giveGPUs(replica, env, c.Env))
	if replica.Plan.Spec.Interactive && replica.Slot.Rank == 0 {
		c.Run = append(c.Run, "--interactive", "--tty")
	}
	// Results must belong to the user, who is root inside a rootless engine.
	user := "0:0"
	if engine(replica) == "docker" {
		options, err := output(ctx, replica, "asking Docker about itself", env, program, "info", "--format", "{{.SecurityOptions}}")
		if err != nil {
			return c, err
		}
		if !strings.Contains(string(options), "rootless") && os.Getuid() != 0 {
			user = fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid())
			// The image has no home for this user, and libraries ask for both.
			c.Env["HOME"] = cmp.Or(c.Env["HOME"], tempDir)
			c.Env["USER"] = cmp.Or(env["USER"], "stint")
		}
		if size.Memory > 0 { // Docker's processes are not the agent's, so it cannot watch them.
			c.Run = append(c.Run, "--memory="+strconv.FormatInt(int64(size.Memory), 10))
		}
	}
	if engine(replica) == "podman" && runtime.GOOS == "linux" {
		c.Run = append(c.Run, sameLimits(replica)...)
	}
	c.Run = append(c.Run, "--user="+user, replica.Slot.Role.Image)
	return c, nil
}

// sameLimits keeps the container within the limits that the job has outside it. By
// default Podman asks for higher ones, and fails where they cannot be raised.
func sameLimits(replica *launch.Replica) []string {
	own := limits.Ceiling()
	outside := cmp.Or(replica.Limits, &own)
	hard := func(name string) uint64 { return min(outside.Resources[name].Hard, own.Resources[name].Hard) }
	args := []string{fmt.Sprintf("--ulimit=nofile=%d", hard("nofile"))}
	// Podman lowers its own limit to the most processes that there can be.
	text, _ := os.ReadFile("/proc/sys/kernel/pid_max")
	if most, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
		args = append(args, fmt.Sprintf("--ulimit=nproc=%d", min(hard("nproc"), most)))
	}
	return args
}

// belongsToJob reports whether a variable is the job's, as opposed to the machine's, such as PATH.
func belongsToJob(replica *launch.Replica, name string) bool {
	_, own := replica.Slot.Role.Env[name]
	_, secret := replica.Secrets[name]
	return own || secret || strings.HasPrefix(name, "STINT_") || strings.HasPrefix(name, "SLURM_") ||
		slices.Contains([]string{"PYTHONUNBUFFERED", "TERM", "CUDA_DEVICE_ORDER", "GIT_CEILING_DIRECTORIES"}, name)
}

// sharedPaths returns the job's folders, the cache, and what its working directory links to.
func sharedPaths(replica *launch.Replica, tempDir string) []string {
	paths := []string{cmp.Or(replica.Workspace, replica.WorkDir), tempDir, replica.CheckpointDir, replica.CacheDir}
	links := slices.Collect(maps.Keys(replica.Plan.Links))
	for _, input := range replica.Plan.Spec.Inputs {
		links = append(links, input.Destination())
	}
	for _, link := range links {
		if slices.Contains(replica.Plan.Code.Linked, link) {
			continue
		}
		if target, err := os.Readlink(replica.Abs(link)); err == nil && filepath.IsAbs(target) {
			paths = append(paths, target)
		}
	}
	slices.Sort(paths)
	return slices.DeleteFunc(slices.Compact(paths), func(path string) bool {
		_, err := os.Stat(path)
		return err != nil
	})
}

// readOnlyMounts mounts the ignored data and virtual environments that the job has no copy of.
func readOnlyMounts(replica *launch.Replica) (mounts []string) {
	for _, name := range replica.Plan.Code.Linked {
		source, err := filepath.EvalSymlinks(replica.Plan.Links[name])
		switch {
		case err != nil:
		case replica.Plan.IsLarge(name):
			mounts = append(mounts, mount(source, replica.Abs(name), "readonly"))
		case isolate.IsVenv(source):
			mounts = append(mounts, mount(source, source, "readonly"))
		}
	}
	return mounts
}

// mount returns a flag in the one syntax that all engines read, and that a path with a colon or comma survives.
func mount(source, destination string, options ...string) string {
	var text strings.Builder
	_ = csv.NewWriter(&text).WriteAll([][]string{append([]string{"type=bind", "source=" + source, "destination=" + destination}, options...)})
	return "--mount=" + strings.TrimSpace(text.String())
}

func apptainerArgs(replica *launch.Replica, mounts []string) []string {
	args := slices.Concat([]string{replica.Plan.Site.Container, "exec", "--cleanenv", "--pwd", replica.WorkDir}, mounts)
	args = append(args, apptainerGPUArgs(replica)...)
	image := replica.Slot.Role.Image
	if _, err := os.Stat(replica.Abs(image)); err != nil && !strings.Contains(image, "://") && !filepath.IsAbs(image) && filepath.Ext(image) != ".sif" {
		image = "docker://" + image
	}
	return append(args, image, replica.Agent)
}
