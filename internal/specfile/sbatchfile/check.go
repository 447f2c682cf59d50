package sbatchfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/specfile/sbatch"
	"github.com/stintml/stint/job"
)

// Check refuses the job of a script if the target cannot run it. It comes after the flags, which may have changed the job.
func Check(spec *job.Spec, target Target) error {
	name := spec.Command.Args[0]
	options := sbatch.Options(spec.Sbatch.Options)
	indexes := sbatch.TaskIndexes(spec)
	distinct := len(slices.Compact(slices.Sorted(slices.Values(indexes))))
	isArray := options.Has("array") || spec.Sweep.Len() > 0 && spec.Sweep.Params(0)[sbatch.TaskKey] != ""
	switch {
	case isArray && distinct != spec.Sweep.Len():
		return job.Errorf(job.ErrInvalid, "%s: the script is an array, so each trial needs an index of its own: to run some tasks only, give --sweep %s=3,5 and no other key",
			PlaceOf(spec, "array"), sbatch.TaskKey)
	case spec.UntilDone && submitsItself(name, spec.Sbatch.Text):
		return job.Errorf(job.ErrInvalid, "%s submits itself again with sbatch, so with --until-done two copies would go on: remove that line, or leave out --until-done", name)
	case target.Has(driver.Sbatch) && spec.Image != "":
		return job.Errorf(job.ErrUnsupported, "on Slurm %s runs outside any image, where srun works: leave out --image, and start the container in the script", name)
	case !target.Has(driver.Sbatch) && spec.Nodes.Min > 1:
		return job.Errorf(job.ErrUnsupported, "%s: a script for %d nodes needs Slurm, and target %q is not. Add --nodes 1, or have stint start the nodes:\n  %s",
			PlaceOf(spec, "nodes", "ntasks"), spec.Nodes.Min, target.Name, equivalent(spec, target.Name))
	}
	return nil
}

// PlaceOf returns FILE:LINE for the first of some options that a script has and nothing overrode, or else the file alone.
func PlaceOf(spec *job.Spec, names ...string) string {
	words, _ := sbatch.ReadDirectives(spec.Sbatch.Text) // they have been read before
	for _, wanted := range names {
		for _, word := range slices.Backward(words) {
			if name, _ := sbatch.Split(word.Text); name == wanted && slices.Contains(spec.Sbatch.Options, word.Text) {
				return spec.Command.Args[0] + ":" + strconv.Itoa(word.Line)
			}
		}
	}
	return spec.Command.Args[0]
}

// equivalent returns the stint command that runs the job of a script for several nodes.
func equivalent(spec *job.Spec, target string) string {
	command := fmt.Sprintf("stint run --on %s --nodes %d", target, spec.Nodes.Min)
	add := func(given bool, flag string, value any) {
		if given {
			command += fmt.Sprintf(" --%s %v", flag, value)
		}
	}
	size := spec.Resources
	add(size.GPUs > 0, "gpus", size.GPUs)
	add(size.CPUs > 1, "cpus", size.CPUs)
	add(size.Memory > 0, "memory", size.Memory)
	add(spec.Timeout > 0, "timeout", spec.Timeout)

	step := findStep(spec.Sbatch.Text)
	tasks := sbatch.Options(spec.Sbatch.Options).Size().TasksPerNode
	add(step.framework != "", "framework", step.framework)
	add(step.framework != "" && tasks > 1 && tasks != size.GPUs, "procs-per-node", tasks)
	return command + " -- " + step.command
}

// step is the command that a script starts on all its nodes.
type step struct {
	framework job.Framework
	command   string
}

// findStep takes the last launcher of a script, since the earlier ones often only look up an address.
func findStep(text string) step {
	found := step{command: "COMMAND"}
	joined := strings.ReplaceAll(strings.Join(Commands(text), ""), "\\\n", " ")
	for line := range strings.Lines(joined) {
		line, _, _ = strings.Cut(line, " #")
		words := strings.Fields(line)
		start := slices.IndexFunc(words, func(word string) bool { return word != "time" && word != "exec" && !strings.Contains(word, "=") })
		if start < 0 || !slices.Contains([]string{"srun", "mpirun", "mpiexec", "torchrun"}, words[start]) {
			continue
		}
		if s := readStep(words[start:]); s.command != "" {
			found = s
		}
	}
	return found
}

func readStep(words []string) step {
	mentions := func(text string) bool { return strings.Contains(strings.Join(words, " "), text) }
	script := slices.IndexFunc(words, func(word string) bool { return strings.HasSuffix(word, ".py") })
	isMPI := strings.HasPrefix(words[0], "mpi") || mentions("--mpi=pmi")
	switch {
	case script >= 0 && isMPI:
		return step{job.MPI, strings.Join(words[script:], " ")}
	case script >= 0:
		return step{job.PyTorch, strings.Join(words[script:], " ")}
	case words[0] == "srun":
		_, rest, _ := sbatch.Srun.Parse(sbatch.Words(words[1:])) // the rest is still the best guess
		s := step{command: strings.Join(words[len(words)-len(rest):], " ")}
		if isMPI {
			s.framework = job.MPI
		}
		return s
	}
	program := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "./") })
	if isMPI && program >= 0 {
		return step{job.MPI, strings.Join(words[program:], " ")}
	}
	return step{}
}
