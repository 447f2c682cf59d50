// Package batchscript gives an sbatch script what it expects around it. Where there is no Slurm, that is Slurm's
// variables and stand-ins for srun, scontrol and module, all for a job of one node.
package batchscript

import (
	"crypto/sha256"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/specfile/sbatch"
	"github.com/stintml/stint/job"
)

// node is the name of the only node where there is no Slurm. Scripts give it to their tasks as an address.
const node = "localhost"

// SetVariables adds to env the variables that sbatch would have set. params are the trial's.
func SetVariables(env map[string]string, replica *launch.Replica, params map[string]string) {
	options := sbatch.Effective(&replica.Plan.Spec)
	if !replica.HasSlurm {
		// The submitter may itself be a job of some Slurm.
		maps.DeleteFunc(env, func(name, _ string) bool {
			_, own := replica.Slot.Role.Env[name]
			return (strings.HasPrefix(name, "SLURM_") || name == "SLURMD_NODENAME") && !own
		})
		for name, value := range imitate(replica, options, env["CUDA_VISIBLE_DEVICES"]) {
			if _, own := env[name]; !own {
				env[name] = value
			}
		}
	}
	env["SLURM_SUBMIT_DIR"] = replica.WorkDir
	// stint's own batch script exports everything, whatever this one says.
	delete(env, "SLURM_EXPORT_ENV")
	if _, all := options.ExportedNames(); !all && replica.HasSlurm {
		env["SLURM_EXPORT_ENV"] = options.Value("export")
	}
	if index := params[sbatch.TaskKey]; index != "" {
		setArray(env, replica, options.Value("array"), index)
	}
}

// setArray describes the script's whole array even if only some tasks run, as in a retry, since tasks divide their work by it.
func setArray(env map[string]string, replica *launch.Replica, written, index string) {
	array, err := sbatch.ParseArray(written)
	if err != nil {
		array.Indexes = slices.Sorted(slices.Values(sbatch.TaskIndexes(&replica.Plan.Spec)))
	}
	step := "1"
	if span, _, _ := strings.Cut(written, "%"); !strings.Contains(span, ",") && strings.Contains(span, ":") {
		_, step, _ = strings.Cut(span, ":")
	}
	env["SLURM_ARRAY_TASK_ID"] = index
	env["SLURM_ARRAY_TASK_COUNT"] = strconv.Itoa(len(array.Indexes))
	env["SLURM_ARRAY_TASK_MIN"] = strconv.Itoa(slices.Min(array.Indexes))
	env["SLURM_ARRAY_TASK_MAX"] = strconv.Itoa(slices.Max(array.Indexes))
	env["SLURM_ARRAY_TASK_STEP"] = step
	if !replica.HasSlurm {
		env["SLURM_ARRAY_JOB_ID"] = jobNumber(replica.Plan.Spec.ID)
	}
}

// imitate returns the variables that Slurm gives to the script of a job with one node.
func imitate(replica *launch.Replica, options sbatch.Options, devices string) map[string]string {
	size := options.Size()
	tasks := strconv.Itoa(max(size.TasksPerNode, 1))
	cpus := max(int(size.PerNode.CPUs), 1)
	if size.PerNode.CPUs == 0 && options.Has("exclusive") {
		cpus = runtime.NumCPU()
	}
	env := map[string]string{}
	set := func(value string, names ...string) {
		for _, name := range names {
			env["SLURM_"+name] = value
		}
	}
	env["SLURMD_NODENAME"] = node
	set(jobNumber(replica.JobID), "JOB_ID", "JOBID")
	set(node, "JOB_NODELIST", "NODELIST", "SUBMIT_HOST")
	set(replica.Plan.Target, "CLUSTER_NAME")
	set("1", "JOB_NUM_NODES", "NNODES")
	set("0", "NODEID", "PROCID", "LOCALID", "GTIDS")
	set(tasks, "TASKS_PER_NODE")
	set(strconv.Itoa(cpus), "CPUS_ON_NODE", "JOB_CPUS_PER_NODE")
	if size.TasksPerNode > 0 {
		set(tasks, "NTASKS", "NPROCS")
	}
	if replica.Attempt > 1 {
		set(strconv.Itoa(replica.Attempt-1), "RESTART_COUNT")
	}
	if size.PerNode.GPUs > 0 {
		set(strconv.Itoa(size.PerNode.GPUs), "GPUS_ON_NODE")
		set(strings.Join(gpuNames(devices, size.PerNode.GPUs), ","), "JOB_GPUS")
	}
	for option, name := range map[string]string{
		"job-name": "JOB_NAME", "partition": "JOB_PARTITION", "account": "JOB_ACCOUNT", "qos": "JOB_QOS",
		"ntasks-per-node": "NTASKS_PER_NODE", "ntasks-per-gpu": "NTASKS_PER_GPU", "cpus-per-task": "CPUS_PER_TASK", "cpus-per-gpu": "CPUS_PER_GPU",
		"gpus": "GPUS", "gpus-per-node": "GPUS_PER_NODE", "gpus-per-task": "GPUS_PER_TASK",
	} {
		if options.Has(option) {
			set(options.Value(option), name)
		}
	}
	for option, name := range map[string]string{"mem": "MEM_PER_NODE", "mem-per-cpu": "MEM_PER_CPU", "mem-per-gpu": "MEM_PER_GPU"} {
		if amount, err := sbatch.ParseSize(options.Value(option)); err == nil {
			set(strconv.FormatInt(int64(amount/job.MiB), 10), name)
		}
	}
	return env
}

// gpuNames returns the job's GPUs as CUDA_VISIBLE_DEVICES names them. A container that was given only its own does not set that.
func gpuNames(devices string, count int) (names []string) {
	if devices != "" {
		return strings.Split(devices, ",")
	}
	for i := range count {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

// jobNumber stands for Slurm's number of a job. Scripts make a port of its last digits, and
// a shell reads a number that starts with 0 as octal, so it has no 0.
func jobNumber(id string) string {
	const length = 9
	sum := sha256.Sum256([]byte(id))
	digits := sum[:length]
	for i := range digits {
		digits[i] = '1' + digits[i]%9
	}
	return string(digits)
}
