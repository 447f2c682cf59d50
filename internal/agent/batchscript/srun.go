package batchscript

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/internal/specfile/sbatch"
)

// step is one call of the stand-in for srun.
type step struct {
	options sbatch.Options
	argv    []string
	// env is the script's at the time of the call.
	env   map[string]string
	tasks int
	// gpus are those of the job's GPUs that this step has.
	gpus []string
}

func srun(ctx context.Context, args []string) int {
	s, err := readStep(args, envvars.Parse(os.Environ()))
	if err == nil && s.options.Has("version") {
		// Open MPI reads the number, and does not use srun for one node.
		fmt.Println("slurm 20.11.0 (stint's stand-in for one node)")
		return 0
	}
	code := 1
	if err == nil {
		code, err = s.run(ctx)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "srun: error: %v\n", err)
	}
	return code
}

// needsSlurm holds the options without which a step would run something else than was meant.
var needsSlurm = []string{"container", "container-image", "container-name", "multi-prog", "het-group", "prolog", "epilog", "task-prolog", "task-epilog", "test-only", "help", "usage"}

func readStep(args []string, env map[string]string) (*step, error) {
	options, rest, err := sbatch.Srun.Parse(sbatch.Words(args))
	if err != nil {
		return nil, err
	}
	s := &step{argv: args[len(args)-len(rest):], env: env}
	for _, option := range options {
		name, _ := sbatch.Split(option.Text)
		if slices.Contains(needsSlurm, name) {
			return nil, fmt.Errorf("--%s needs Slurm, which this target is not: leave it out, or choose another target with --on", name)
		}
		if err := sbatch.CheckValue(option.Text); err != nil {
			return nil, fmt.Errorf("--%s: %w", name, err)
		}
		s.options = s.options.Add(option.Text)
	}
	size := s.options.Size()
	s.tasks = cmp.Or(size.TasksPerNode, s.number("SLURM_NTASKS"), 1)
	// maxTasks is Slurm's default for one node.
	const maxTasks = 512
	switch {
	case len(s.argv) == 0 && !s.options.Has("version"):
		return nil, errors.New("no command was given")
	case size.Nodes > 1:
		return nil, fmt.Errorf("the step asks for %d nodes, and the job has one", size.Nodes)
	case s.tasks > maxTasks:
		return nil, fmt.Errorf("the step asks for %d tasks, and the limit is %d", s.tasks, maxTasks)
	}
	return s, nil
}

func (s *step) number(variable string) int {
	n, _ := strconv.Atoi(s.env[variable]) // it may not be set
	return max(n, 0)
}

// gpusPerTask returns how many GPUs each task is bound to, or 0 if each sees all of the step's.
func (s *step) gpusPerTask() int {
	if s.options.Value("gpu-bind") == "none" || s.options.Has("gpus", "gpus-per-node", "gres") {
		return 0
	}
	asked := cmp.Or(s.options.Value("gpus-per-task"), s.env["SLURM_GPUS_PER_TASK"])
	return sbatch.Options{"--gpus=" + asked}.Size().PerNode.GPUs
}

// vendor returns whose GPUs the job has. A container that was given only its own has no variable of AMD's, and needs none.
func (s *step) vendor() gpu.Vendor {
	_, hasROCr := s.env[gpu.ROCrVariable]
	if hasROCr && gpu.OwnRoot().Vendor() == gpu.AMD {
		return gpu.AMD
	}
	return gpu.NVIDIA
}

// reserve waits, as Slurm makes a step do, until other steps have let go of what this one asks for.
func (s *step) reserve(ctx context.Context, shared *ledger) error {
	all := gpuNames(cmp.Or(gpu.Given(s.vendor(), s.env), s.env["SLURM_JOB_GPUS"]), 0)
	wanted := cmp.Or(s.gpusPerTask()*s.tasks, s.options.Size().PerNode.GPUs)
	if wanted > len(all) {
		return fmt.Errorf("the step asks for more GPUs than the job has: %d of %d", wanted, len(all))
	}
	s.gpus = all
	switch {
	case s.options.Value("gres") == "none":
		s.gpus = nil
	case wanted > 0 && s.options.Has("overlap"):
		s.gpus = all[:wanted]
	case wanted > 0:
		taken, err := shared.take(ctx, "gpu", wanted, len(all))
		if err != nil {
			return err
		}
		s.gpus = nil
		for _, i := range taken {
			s.gpus = append(s.gpus, all[i])
		}
	}
	// These two are how a script runs many small steps, a few at a time.
	if !s.options.Has("exclusive", "exact") || s.options.Has("overlap") {
		return nil
	}
	cpus := max(s.number("SLURM_CPUS_ON_NODE"), 1)
	perTask, _ := strconv.Atoi(cmp.Or(s.options.Value("cpus-per-task"), s.env["SLURM_CPUS_PER_TASK"], "1"))
	_, err := shared.take(ctx, "cpu", min(s.tasks*perTask, cpus), cpus)
	return err
}

// taskEnv returns the environment of one task of the step with that number.
func (s *step) taskEnv(id, task int) map[string]string {
	env := maps.Clone(s.env)
	set := func(value int, names ...string) {
		for _, name := range names {
			env["SLURM_"+name] = strconv.Itoa(value)
		}
	}
	for item := range strings.SplitSeq(s.options.Value("export"), ",") {
		if name, value, assigns := strings.Cut(item, "="); assigns {
			env[name] = value
		}
	}
	set(id, "STEP_ID", "STEPID")
	set(task, "PROCID", "LOCALID")
	set(s.tasks, "NTASKS", "NPROCS", "TASKS_PER_NODE", "STEP_NUM_TASKS", "STEP_TASKS_PER_NODE")
	set(1, "STEP_NUM_NODES")
	env["SLURM_STEP_NODELIST"] = node
	env["SLURM_LAUNCH_NODE_IPADDR"] = "127.0.0.1"
	for option, name := range map[string]string{"cpus-per-task": "SLURM_CPUS_PER_TASK", "ntasks-per-node": "SLURM_NTASKS_PER_NODE", "job-name": "SLURM_JOB_NAME"} {
		if s.options.Has(option) {
			env[name] = s.options.Value(option)
		}
	}
	gpus := s.gpus
	if each := s.gpusPerTask(); each > 0 {
		gpus = gpus[task*each : (task+1)*each]
	}
	if s.env["SLURM_JOB_GPUS"] != "" {
		gpu.Give(s.vendor(), gpus, env)
		env["SLURM_STEP_GPUS"] = strings.Join(s.gpus, ",")
	}
	return env
}
