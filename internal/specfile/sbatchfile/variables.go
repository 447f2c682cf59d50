package sbatchfile

import (
	"maps"
	"slices"
	"strings"

	"github.com/stintml/stint/driver"
)

// This file reads the variables that bear on a script: those that sbatch takes as options, and those that --export names.

// optionVariables maps each variable, without its SBATCH_, to its option.
var optionVariables = map[string]string{
	"ACCOUNT": "account", "ARRAY_INX": "array", "CONSTRAINT": "constraint", "CPUS_PER_GPU": "cpus-per-gpu", "DISTRIBUTION": "distribution",
	"ERROR": "error", "EXPORT": "export", "GPU_BIND": "gpu-bind", "GPUS": "gpus", "GPUS_PER_NODE": "gpus-per-node", "GPUS_PER_TASK": "gpus-per-task",
	"GRES": "gres", "GRES_FLAGS": "gres-flags", "HINT": "hint", "INPUT": "input", "JOB_NAME": "job-name", "MEM_PER_CPU": "mem-per-cpu",
	"MEM_PER_GPU": "mem-per-gpu", "MEM_PER_NODE": "mem", "NETWORK": "network", "OPEN_MODE": "open-mode", "OUTPUT": "output", "PARTITION": "partition",
	"QOS": "qos", "RESERVATION": "reservation", "SIGNAL": "signal", "THREADS_PER_CORE": "threads-per-core", "TIMELIMIT": "time", "WCKEY": "wckey",
}

// onLoginNode reports whether the job is submitted where sbatch would be run.
func (t Target) onLoginNode() bool { return t.Has(driver.Sbatch) && t.Has(driver.InPlace) }

// optionsOfShell returns the options that sbatch would read from the submitter's shell. They override a script's lines.
func (r *reader) optionsOfShell() (options []string) {
	for _, name := range slices.Sorted(maps.Keys(optionVariables)) {
		if value := r.target.Env["SBATCH_"+name]; value != "" && r.target.onLoginNode() {
			options = append(options, "--"+optionVariables[name]+"="+value)
		}
	}
	return options
}

// ofMachine are the variables that a script means to have from the cluster, and not from a laptop.
var ofMachine = []string{"PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "MODULEPATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "TMPDIR", "LANG"}

// applyExport moves the values that --export gives into the job's variables, and leaves only their names in the option.
func (r *reader) applyExport() {
	if !r.options.Has("export") {
		return
	}
	inherits := r.target.onLoginNode() || r.target.Has(driver.SameMachine)
	env := map[string]string{}
	var names []string
	for item := range strings.SplitSeq(r.options.Value("export"), ",") {
		name, value, assigns := strings.Cut(item, "=")
		names = append(names, name)
		_, given := r.spec.Env[name]
		switch {
		case assigns:
			env[name] = value
		case !inherits && !given && r.target.Env[name] != "" && !slices.Contains(ofMachine, name) && !slices.Contains(r.spec.Secrets, name):
			// Nothing says that the value may be shown.
			r.spec.Secrets = append(slices.Clip(r.spec.Secrets), name)
		}
	}
	for name, value := range r.spec.Env {
		if _, exported := env[name]; !exported || value != r.target.Defaults.Env[name] {
			env[name] = value
		}
	}
	if len(env) > 0 {
		r.spec.Env = env
	}
	r.options = r.options.With("export", strings.Join(names, ","))
	if _, all := r.options.ExportedNames(); !all && r.target.Has(driver.SameMachine) {
		r.leftOut = append(r.leftOut, "--export's limit on the shell's variables")
	}
}
