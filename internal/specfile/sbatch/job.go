package sbatch

import (
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/job"
)

// TaskKey is the sweep key that holds the index of each task of a script's array.
const TaskKey = "SLURM_ARRAY_TASK_ID"

// TaskIndexes returns the array index of each trial of a script's job. It returns nil if the job is no array.
func TaskIndexes(spec *job.Spec) (indexes []int) {
	if spec.Sbatch == nil {
		return nil
	}
	for trial := range spec.Sweep.Len() {
		index, ok := parseCount(spec.Sweep.Params(trial)[TaskKey])
		if !ok {
			return nil
		}
		indexes = append(indexes, index)
	}
	return indexes
}

// OwnWarning returns the --signal of a script that runs until it is done. stint sends that signal itself.
func OwnWarning(spec *job.Spec) (Signal, bool) {
	if spec.Sbatch == nil || !spec.UntilDone {
		return Signal{}, false
	}
	value, given := Options(spec.Sbatch.Options).Lookup("signal")
	if !given {
		return Signal{}, false
	}
	return ParseSignal(value), true
}

// BareName returns the name that stint gives to the job of a script that names none.
func BareName(script string) string {
	base := path.Base(script)
	if bare := strings.TrimSuffix(base, path.Ext(base)); bare != "" {
		return bare
	}
	return base
}

// Effective returns the options of a script's job, with those of its name and size
// rewritten where the spec no longer agrees with them. That is how a flag overrides a line.
func Effective(spec *job.Spec) Options {
	o := Options(spec.Sbatch.Options)
	asked := o.Size()
	script := spec.Command.Args[0]
	if !o.Has("job-name") && spec.Name == BareName(script) {
		o = o.With("job-name", path.Base(script))
	} else {
		o = o.With("job-name", spec.Name)
	}
	if spec.Nodes.Min != asked.Nodes {
		o = o.With("nodes", countText(spec.Nodes.Min))
	}
	want := spec.Resources
	if want.GPUs != asked.PerNode.GPUs || want.GPUType != asked.PerNode.GPUType {
		o = o.withGPUs(want)
	}
	if want.CPUs != asked.PerNode.CPUs {
		perTask := divideUp(int(math.Ceil(want.CPUs)), max(o.Size().TasksPerNode, 1))
		o = o.Without("cpus-per-gpu", "mincpus").With("cpus-per-task", countText(perTask))
	}
	if want.Memory != asked.PerNode.Memory {
		o = o.Without("mem-per-cpu", "mem-per-gpu").With("mem", Mebibytes(want.Memory))
	}
	if want.Disk != asked.PerNode.Disk {
		o = o.With("tmp", Mebibytes(want.Disk))
	}
	return o
}

// withGPUs keeps the form in which the script asked, where it can, because each form sets variables of its own.
func (o Options) withGPUs(want job.Resources) Options {
	amount := strconv.Itoa(want.GPUs)
	if want.GPUType != "" {
		amount = want.GPUType + ":" + amount
	}
	_, gres := SplitGres(o.Value("gres"))
	rest := o.Without("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
	size := o.Size()
	tasks := max(size.TasksPerNode, 1)
	share := func(count int) string {
		return strings.TrimSuffix(amount, strconv.Itoa(want.GPUs)) + strconv.Itoa(count)
	}
	switch {
	case want.GPUs == 0:
		rest = rest.Without("cpus-per-gpu", "mem-per-gpu", "ntasks-per-gpu", "gpu-bind", "gpu-freq")
	case o.Has("gpus-per-node"):
		rest = rest.With("gpus-per-node", amount)
	case o.Has("gpus"):
		rest = rest.With("gpus", share(want.GPUs*max(size.Nodes, 1)))
	case o.Has("gpus-per-task") && want.GPUs%tasks == 0:
		rest = rest.With("gpus-per-task", share(want.GPUs/tasks))
	default:
		gres = slices.Insert(gres, 0, "gpu:"+amount)
	}
	return rest.With("gres", strings.Join(gres, ","))
}

func countText(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

// ExportedNames returns the variables that --export limits a job to. all is true if it sets no limit.
func (o Options) ExportedNames() (names []string, all bool) {
	value, given := o.Lookup("export")
	names = strings.Split(value, ",")
	return names, !given || slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, "ALL") })
}
