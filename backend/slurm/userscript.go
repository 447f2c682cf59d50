package slurm

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/specfile/sbatch"
	"github.com/stintml/stint/internal/specfile/sbatchfile"
	"github.com/stintml/stint/job"
)

// This file holds what differs for a job that is the user's own sbatch script. Its allocation is as the script's
// lines describe it, and its one agent runs in the batch step, so that the script's srun has all of that to itself.

// doneByAgent are the options of a script that the agent carries out, since stint's batch script needs them for itself.
var doneByAgent = []string{"output", "error", "input", "open-mode", "chdir", "export"}

// heldBySpec are those that stand in the spec, where a flag may have changed them.
var heldBySpec = []string{"array", "partition", "account", "qos", "constraint", "reservation"}

// linesOf returns the options of each component of a script, less those that stint writes itself.
func linesOf(spec *job.Spec) []sbatch.Options {
	options := sbatch.Effective(spec).Without(heldBySpec...)
	if ownTimeLimit(spec) > 0 || spec.Timeout > 0 {
		options = options.Without("time")
	}
	if spec.Priority != nil {
		options = options.Without("nice")
	}
	if len(spec.After) > 0 {
		options = options.Without("kill-on-invalid-dep")
	}
	options = options.With("signal", signalFor(spec, options.Value("signal")))
	components := options.Components()
	for i := range components {
		components[i] = components[i].Without(doneByAgent...).Without("clusters")
	}
	return components
}

// checkOwnCluster refuses a script that names another cluster than the target's, where stint would not find the job again.
func checkOwnCluster(spec *job.Spec, cluster string) error {
	if spec.Sbatch == nil {
		return nil
	}
	asked := sbatch.Options(spec.Sbatch.Options).Value("clusters")
	names := strings.Split(asked, ",")
	if asked == "" || asked == "all" || slices.Contains(names, cluster) {
		return nil
	}
	return job.Errorf(job.ErrInvalid, "%s: the script asks for cluster %s: use a target that has the setting cluster=%s", sbatchfile.PlaceOf(spec, "clusters"), asked, names[0])
}

// signalFor returns the --signal to give to Slurm for a script's own.
func signalFor(spec *job.Spec, asked string) string {
	signal, seconds, timed := strings.Cut(asked, "@")
	// The agent turns this into the signal that the script asked for.
	if flags, _, _ := strings.Cut(signal, ":"); sbatch.ParseSignal(asked).ToScript {
		signal = flags + ":USR1"
	}
	// With no time, Slurm sends it only where the cluster announces a preemption by it.
	if _, sentByStint := sbatch.OwnWarning(spec); sentByStint {
		return signal + "@0"
	} else if timed {
		return signal + "@" + seconds
	}
	return signal
}

// ownTimeLimit returns the limit that the user gave to Slurm, or 0. --timeout overrides the line of a script.
func ownTimeLimit(spec *job.Spec) time.Duration {
	if spec.Slurm == nil {
		return 0
	}
	limit := spec.Slurm.Time.Std()
	if spec.Sbatch != nil && spec.Timeout > 0 {
		if written, _ := sbatch.ParseTime(sbatch.Options(spec.Sbatch.Options).Value("time")); written == limit {
			return 0
		}
	}
	return limit
}

// arrayOption returns the value of --array for a sweep. The tasks of a script keep their indexes.
func arrayOption(spec *job.Spec) string {
	value := fmt.Sprintf("0-%d", spec.Sweep.Len()-1)
	if indexes := sbatch.TaskIndexes(spec); indexes != nil {
		value = naming.Ranges(slices.Sorted(slices.Values(indexes)))
	}
	if spec.Sweep.MaxParallel > 0 {
		value += fmt.Sprintf("%%%d", spec.Sweep.MaxParallel)
	}
	return value
}

// writeLines writes the #SBATCH lines of a user's script, after stint's own so that they win.
func (s *script) writeLines(text *strings.Builder) {
	for i, lines := range s.lines {
		own := sbatch.Options(s.options)
		if i > 0 {
			text.WriteString("#SBATCH hetjob\n")
			own = own.Without("partition", "constraint") // each component has its own
		}
		for _, option := range lines {
			own = own.Add(option)
		}
		if _, others := sbatch.SplitGres(strings.Join(s.gres, ",")); len(others) > 0 {
			own = own.With("gres", strings.TrimPrefix(own.Value("gres")+","+strings.Join(others, ","), ","))
		}
		for _, option := range own {
			text.WriteString(sbatch.Directive(option) + "\n")
		}
	}
}

// withOwnDependency adds what a script's own line waits for to the jobs of --after.
func withOwnDependency(spec *job.Spec, after string) string {
	if spec.Sbatch == nil {
		return after
	}
	return strings.TrimSuffix(after+","+sbatch.Options(spec.Sbatch.Options).Value("dependency"), ",")
}

// exportedBy returns the variables of the submitter's shell that sbatch would give to a script, less those that describe this machine or a job.
func exportedBy(spec *job.Spec, environ []string) map[string]string {
	if spec.Sbatch == nil {
		return nil
	}
	names, all := sbatch.Options(spec.Sbatch.Options).ExportedNames()
	exported := envvars.Parse(environ)
	maps.DeleteFunc(exported, func(name, _ string) bool {
		ofSlurm := strings.HasPrefix(name, "SLURM") || strings.HasPrefix(name, "STINT_")
		ofMachine := slices.Contains([]string{
			"HOSTNAME", "TMPDIR", "XDG_RUNTIME_DIR", "ENVIRONMENT", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "KRB5CCNAME",
		}, name)
		return ofSlurm || ofMachine || !all && !slices.Contains(names, name)
	})
	return exported
}

// optionsOfRefusal maps words in sbatch's refusals to the options that they are about.
var optionsOfRefusal = [][]string{
	{"maxwall", "time"},
	{"feature", "constraint"}, {"reservation", "reservation"}, {"account", "account"}, {"qos", "qos"}, {"time limit", "time"}, {"partition", "partition"},
	{"array", "array"}, {"dependency", "dependency"}, {"license", "licenses"}, {"node name", "nodelist", "exclude"}, {"node count", "nodes"},
	{"generic resource", "gres", "gpus", "gpus-per-node", "gpus-per-task"}, {"memory", "mem", "mem-per-cpu", "mem-per-gpu"},
}

// withLine puts before a refusal of sbatch's the line of the user's script that it is about.
func withLine(spec *job.Spec, err error) error {
	if spec.Sbatch == nil || !strings.HasPrefix(err.Error(), "sbatch: ") {
		return err
	}
	refusal, _, _ := strings.Cut(err.Error(), " (") // the rest is stint's advice
	// Every refusal for a limit has these words.
	refusal, _, _ = strings.Cut(refusal, "Job violates accounting/QOS policy")
	var suspects []string
	for _, option := range spec.Sbatch.Options {
		if name, _ := sbatch.Split(option); strings.Contains(refusal, "--"+name) {
			suspects = append(suspects, name)
		}
	}
	for _, row := range optionsOfRefusal {
		if slurmjob.Mentions(refusal, row[0]) {
			suspects = append(suspects, row[1:]...)
		}
	}
	// A flag may have replaced the line.
	options := sbatch.Options(spec.Sbatch.Options)
	suspects = slices.DeleteFunc(suspects, func(name string) bool {
		return name == "partition" && spec.Queue != options.Value(name) || name == "account" && spec.Share != ""
	})
	return fmt.Errorf("%s: %w", sbatchfile.PlaceOf(spec, suspects...), err)
}
