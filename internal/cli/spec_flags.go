package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/specfile/jobfile"
	"github.com/stintml/stint/job"
)

func newSpecFlags() *specFlags {
	s := &specFlags{}
	s.group("Job")
	s.add("name", "a `name` for the job (default: the name of its script or program)", set(asText, func(j *job.Spec) *string { return &j.Name }))
	s.add("id", "the job's `ID`; an ID that is in use is refused", set(asText, func(j *job.Spec) *string { return &j.ID }))
	s.add("label", "a label, as `K=V`", pair("", func(j *job.Spec) *map[string]string { return &j.Labels }))
	s.addSwitch("hold", "submit the job held, until stint release", func(j *job.Spec) *bool { return &j.Hold })
	s.addSwitch("interactive,i", "give rank 0 a terminal, for pdb; Ctrl-C goes to the job", func(j *job.Spec) *bool { return &j.Interactive })
	s.add("set", "set any field of a job file, as `PATH=VALUE`", jobfile.Set)

	s.group("Code")
	s.add("workdir", "the `folder` to snapshot and run in (default .)", set(asText, func(j *job.Spec) *string { return &j.Workdir }))
	s.addSwitch("no-workdir", "run in an empty folder", func(j *job.Spec) *bool { return &j.NoWorkdir })
	s.addSwitch("in-place", "run in the folder itself, with no snapshot", func(j *job.Spec) *bool { return &j.InPlace })
	s.add("git", "run in a clone of `URL[@REF]`", func(j *job.Spec, text string) error {
		git, err := job.ParseGit(text)
		git.Secret = section(&j.Git).Secret
		j.Git = &git
		return err
	})
	s.add("git-secret", "the `variable` that holds a token or SSH key for --git", set(asText, func(j *job.Spec) *string { return &section(&j.Git).Secret }))
	s.add("input", "data to place in the working directory, as `SRC[:DEST]`", extend(job.ParseInput, func(j *job.Spec) *[]job.Input { return &j.Inputs }))
	s.add("keep", "keep only the results that match this `glob`", extend(asText, func(j *job.Spec) *[]string { return &j.Keep }))
	s.addSwitch("no-results", "keep none of the files that the job writes", func(j *job.Spec) *bool { return &j.NoResults })
	s.add("output-uri", "also copy the results to this folder or `URI`", set(asText, func(j *job.Spec) *string { return &j.Output }))
	s.add("resume", "start from a copy of the results and checkpoints of `JOB`", set(asText, func(j *job.Spec) *string { return &j.Resume }))
	s.add("module,m", "run this Python `module`; CMD is its arguments", set(asText, func(j *job.Spec) *string { return &section(&j.Python).Module }))
	s.add("python-path", "a `folder` to add to Python's import path", extend(asText, func(j *job.Spec) *[]string { return &section(&j.Python).Path }))

	s.group("Environment")
	s.add("image", "the container `image`", set(asText, func(j *job.Spec) *string { return &j.Image }))
	s.add("entrypoint", "a `wrapper` to put before CMD, split into words as a shell would", set(shell.Split, func(j *job.Spec) *[]string { return &j.Entrypoint }))
	s.add("conda", "a conda `environment`: a name, a prefix or a file", set(asText, func(j *job.Spec) *string { return &j.Conda }))
	s.add("deps", "build the Python environment from this `file`, such as uv.lock; auto finds it, none turns the default off", set(asText, func(j *job.Spec) *string { return &j.Deps }))
	s.add("deps-group", "also install this dependency `group`", extend(asText, func(j *job.Spec) *[]string { return &j.DepsGroups }))
	s.add("deps-extra", "also install this `extra`", extend(asText, func(j *job.Spec) *[]string { return &j.DepsExtras }))
	s.add("deps-package", "install this `member` of a uv workspace", set(asText, func(j *job.Spec) *string { return &j.DepsPackage }))
	s.add("deps-env", "use this pixi `environment`", set(asText, func(j *job.Spec) *string { return &j.DepsEnv }))
	s.add("package-index", "the `URL` of a mirror of PyPI that the target can reach", set(asText, func(j *job.Spec) *string { return &j.PackageIndex }))
	s.add("conda-mirror", "the `URL` that stands for conda.anaconda.org on the target", set(asText, func(j *job.Spec) *string { return &j.CondaMirror }))
	s.add("setup", "a shell `command` to run first, on every node", extend(asText, func(j *job.Spec) *[]string { return &j.Setup }))
	s.add("env,e", "an environment variable, as `K=V`", pair("; to pass a value from your environment, use --secret", func(j *job.Spec) *map[string]string { return &j.Env }))
	s.add("env-file", "a `file` of K=V lines", extend(asText, func(j *job.Spec) *[]string { return &j.EnvFiles }))
	s.add("secret", "pass the variable `NAME` from your environment, and show it nowhere", extend(asText, func(j *job.Spec) *[]string { return &j.Secrets }))
	s.add("secret-file", "a `file` of K=V lines whose values are secrets", extend(asText, func(j *job.Spec) *[]string { return &j.SecretFiles }))

	s.group("Size, for each node")
	s.add("cpus", "the `number` of cores", set(asCPUs, func(j *job.Spec) *float64 { return &j.Resources.CPUs }))
	s.add("memory", "the memory, a `size` such as 16Gi", set(job.ParseBytes, func(j *job.Spec) *job.Bytes { return &j.Resources.Memory }))
	s.add("disk", "the scratch space, a `size` such as 100Gi", set(job.ParseBytes, func(j *job.Spec) *job.Bytes { return &j.Resources.Disk }))
	s.add("gpus", "the `number` of GPUs; without it the job sees none", set(asInt, func(j *job.Spec) *int { return &j.Resources.GPUs }))
	s.add("gpu-type", "a `type` of GPU that the target knows", set(asText, func(j *job.Spec) *string { return &j.Resources.GPUType }))
	s.add("instance-type", "a cloud's instance `type` or shape", set(asText, func(j *job.Spec) *string { return &j.Resources.InstanceType }))
	s.add("nodes", "the number of nodes, `N`, or MIN:MAX for an elastic job", set(job.ParseNodes, func(j *job.Spec) *job.Nodes { return &j.Nodes }))
	s.add("procs-per-node", "the `number` of processes on each node (default: one for each GPU)", set(asInt, func(j *job.Spec) *int { return &j.ProcsPerNode }))
	s.add("framework", "the `framework`: pytorch, tensorflow, mpi, horovod, deepspeed, spark, dask or jax", func(j *job.Spec, text string) error {
		j.Framework = job.Framework(text)
		return nil
	})
	s.add("role", "a group of replicas, as `NAME=COUNT`", setRole)

	s.group("Policy")
	s.add("queue", "the `queue` or partition to wait in", set(asText, func(j *job.Spec) *string { return &j.Queue }))
	s.add("priority", "the priority, a `number`; higher goes first", set(pointer(asInt), func(j *job.Spec) **int { return &j.Priority }))
	s.add("share", "the fair-share `account`", set(asText, func(j *job.Spec) *string { return &j.Share }))
	s.add("timeout", "the `time` limit of each attempt", set(job.ParseDuration, func(j *job.Spec) *job.Duration { return &j.Timeout }))
	s.add("grace", "the `time` between SIGTERM and SIGKILL (default 30s)", set(pointer(job.ParseDuration), func(j *job.Spec) **job.Duration { return &j.Grace }))
	s.add("start-timeout", "the `time` that replicas wait for each other (default 10m)", set(job.ParseDuration, func(j *job.Spec) *job.Duration { return &j.StartTimeout }))
	s.add("retries", "the `number` of times to run a failed job again", set(asInt, func(j *job.Spec) *int { return &j.Retries }))
	s.addSwitch("until-done", "at the time limit, save and go on in a new attempt, while the job makes progress", func(j *job.Spec) *bool { return &j.UntilDone })
	s.add("hang-timeout", "fail an attempt that prints nothing for this `time`", set(job.ParseDuration, func(j *job.Spec) *job.Duration { return &j.HangTimeout }))
	s.add("after", "start only once `JOB` has succeeded", extend(asText, func(j *job.Spec) *[]string { return &j.After }))
	s.add("sweep", "run once for each of `K=V1,V2`; {{K}} in arguments and env is replaced", setAxis)
	s.add("trials", "run once for each row of this YAML, JSON or CSV `file`", set(jobfile.LoadTrials, func(j *job.Spec) *[]map[string]string { return &section(&j.Sweep).Trials }))
	s.add("max-parallel", "the `number` of trials that may run at once", set(asInt, func(j *job.Spec) *int { return &section(&j.Sweep).MaxParallel }))

	s.group("Reporting")
	s.add("metric", "a `regexp` whose named groups are training curves", extend(asText, func(j *job.Spec) *[]string { return &j.Metrics }))
	s.add("tensorboard", "serve TensorBoard while the job runs; --tensorboard=`DIR` names its log folder",
		set(asText, func(j *job.Spec) *string { return &j.TensorBoard })).NoOptDefVal = "."
	s.add("model-name", "register the results with MLflow as a version of this `model`", set(asText, func(j *job.Spec) *string { return &section(&j.Model).Name }))
	s.add("model-path", "the `path` of the model among the results", set(asText, func(j *job.Spec) *string { return &section(&j.Model).Path }))
	s.add("notify", "a shell `command` to run when the job ends", set(asText, func(j *job.Spec) *string { return &section(&j.Notify).Command }))
	s.add("notify-webhook", "a Slack-style webhook `URL` to post to when the job ends", set(asText, func(j *job.Spec) *string {
		section(&j.Notify).WebhookSecret = ""
		return &j.Notify.Webhook
	}))

	s.group("Kubernetes")
	s.add("kind", "the `kind` of resource: "+strings.Join(kinds, ", "), set(asText, func(j *job.Spec) *string { return &section(&j.Kubernetes).Kind }))
	return s
}

var kinds = []string{"job", "pytorchjob", "tfjob", "mpijob", "trainjob", "volcano", "etjob", "spark", "hyperpod"}

func setRole(spec *job.Spec, text string) error {
	name, number, _ := strings.Cut(text, "=")
	count, err := strconv.Atoi(number)
	if err != nil || count < 1 {
		return fmt.Errorf("%q is not NAME=COUNT with a count from 1", text)
	}
	spec.Roles = slices.Clone(spec.Roles)
	if i := slices.IndexFunc(spec.Roles, func(r job.Role) bool { return r.Name == name }); i >= 0 {
		spec.Roles[i].Count = count
	} else {
		spec.Roles = append(spec.Roles, job.Role{Name: name, Count: count})
	}
	return nil
}

func setAxis(spec *job.Spec, text string) error {
	key, list, ok := strings.Cut(text, "=")
	if !ok || list == "" {
		return fmt.Errorf("%q is not KEY=V1,V2", text)
	}
	values, err := splitValues(list)
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	sweep := section(&spec.Sweep)
	sweep.Grid = slices.DeleteFunc(slices.Clone(sweep.Grid), func(a job.Axis) bool { return a.Key == key })
	sweep.Grid = append(sweep.Grid, job.Axis{Key: key, Values: withoutProtectingQuotes(values)})
	return nil
}

// splitValues splits a list at the commas that are outside brackets and quotes.
func splitValues(list string) ([]string, error) {
	const openers = "([{"
	const closers = ")]}"
	var values []string
	// awaited holds what closes each open bracket or quote, the innermost last.
	var awaited []byte
	start := 0
	for i := 0; i < len(list); i++ {
		c := list[i]
		var innermost byte
		if len(awaited) > 0 {
			innermost = awaited[len(awaited)-1]
		}
		// A quote that follows a letter or a digit is an apostrophe, or stands for inches.
		startsWord := i == 0 || strings.IndexByte(openers+",=: ", list[i-1]) >= 0
		switch {
		case len(awaited) > 0 && c == innermost:
			awaited = awaited[:len(awaited)-1]
		case isQuote(innermost):
			if c == '\\' && innermost == '"' {
				i++
			}
		case isQuote(c) && startsWord:
			awaited = append(awaited, c)
		case strings.IndexByte(openers, c) >= 0:
			awaited = append(awaited, closers[strings.IndexByte(openers, c)])
		case c == ',' && len(awaited) == 0:
			values = append(values, list[start:i])
			start = i + 1
		}
	}
	if len(awaited) > 0 && strings.Contains(list[start:], ",") {
		return nil, fmt.Errorf("%s lacks a closing %c, so it is unclear which commas part the values: add it, or list the values in a file for --trials",
			list[start:], awaited[len(awaited)-1])
	}
	return append(values, list[start:]), nil
}

func isQuote(c byte) bool { return c == '"' || c == '\'' }

// withoutProtectingQuotes drops the quotes around values if they are there to protect a
// comma. In any other list they are meant for the job, and stay.
func withoutProtectingQuotes(values []string) []string {
	quoted := func(value string) bool {
		return len(value) > 1 && isQuote(value[0]) && strings.IndexByte(value[1:], value[0]) == len(value)-2
	}
	if !slices.ContainsFunc(values, func(value string) bool { return quoted(strings.TrimSpace(value)) && strings.Contains(value, ",") }) {
		return values
	}
	for i, value := range values {
		value = strings.TrimSpace(value)
		if quoted(value) {
			values[i] = value[1 : len(value)-1]
		}
	}
	return values
}
