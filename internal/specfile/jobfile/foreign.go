package jobfile

import (
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// This file recognises the files of other tools, to say what they are and what to use in their place.

// explainForeign replaces the error of a file that is no job file at all. Any other error it returns as it is.
func explainForeign(name string, text []byte, err error) error {
	what, instead := foreignByName(name, string(text))
	docs, _ := strictyaml.ParseAll(name, text) // err already tells of a file that is not YAML
	for _, doc := range docs {
		if what == "" {
			what, instead = foreignByKeys(doc.Root)
		}
	}
	if what == "" {
		return err
	}
	return job.Errorf(job.ErrInvalid, "%s is %s, not a job file: %s", name, what, strings.ReplaceAll(instead, "FILE", shell.Join([]string{name})))
}

func foreignByName(name, text string) (what, instead string) {
	base := strings.ToLower(filepath.Base(name))
	extension := filepath.Ext(base)
	firstLine, _, _ := strings.Cut(text, "\n")
	hasInterpreter := strings.HasPrefix(firstLine, "#!")
	switch {
	case extension == ".yaml" || extension == ".yml" || extension == ".json":
		return "", ""
	case extension == ".py" || hasInterpreter && strings.Contains(firstLine, "python"):
		return "a Python script", "run it with `stint run -- python FILE`"
	case extension == ".sh" || extension == ".bash" || hasInterpreter && strings.Contains(firstLine, "sh"):
		return "a shell script with no #SBATCH lines", "run it with `stint run -- bash FILE`"
	case extension == ".ipynb":
		return "a notebook", "run it with `stint run -- FILE`"
	case slices.Contains([]string{"pyproject.toml", "uv.lock", "pixi.toml", "pixi.lock"}, base), strings.HasPrefix(base, "requirements") && extension == ".txt":
		return "a list of packages", "build the job's environment from it with `stint run --deps FILE -- CMD`"
	case strings.HasPrefix(base, "dockerfile") || base == "containerfile" || extension == ".dockerfile":
		return "a recipe for an image", "build and push the image, and name it with --image"
	case extension == ".env" || strings.HasPrefix(base, ".env."):
		return "a list of variables", "pass it with --env-file FILE, or --secret-file FILE"
	}
	return "", ""
}

// skyPilotKeys are the keys of a SkyPilot task that users write.
var skyPilotKeys = []string{
	"name", "workdir", "num_nodes", "resources", "file_mounts", "volumes", "setup", "run", "envs", "secrets", "config", "service", "pool", "job",
}

func foreignByKeys(root *yaml.Node) (what, instead string) {
	var keys []string
	for key := range strictyaml.Pairs(root) {
		keys = append(keys, key.Value)
	}
	has := func(names ...string) bool {
		return slices.ContainsFunc(names, func(key string) bool { return slices.Contains(keys, key) })
	}
	only := func(known []string) bool {
		return !slices.ContainsFunc(keys, func(key string) bool { return !slices.Contains(known, key) })
	}
	kind := strictyaml.Lookup(root, "type")
	switch {
	case has("program") && has("method") && has("parameters"):
		return "a Weights & Biases sweep", "write its grid with --sweep, or run its agent with `stint run -- wandb agent SWEEP_ID`"
	case has("command"):
		// This is a job file with a mistake in it.
	case only(skyPilotKeys) && has("run", "num_nodes", "file_mounts", "envs"):
		return "a SkyPilot task", "write one with command for run, env for envs, nodes for num_nodes, and resources.gpus for accelerators; docs/migrating.md has the rest"
	case kind != nil && slices.Contains([]string{"task", "service", "dev-environment", "fleet"}, kind.Value):
		return "a dstack " + kind.Value, "write one with setup and command for commands, and resources.gpus for resources.gpu; `stint init` writes one to start from"
	case has("dependencies") && only([]string{"name", "channels", "dependencies", "prefix", "variables"}):
		return "a conda environment", "run in it with `stint run --conda FILE -- CMD`"
	case has("services"):
		return "a Docker Compose file", "run one of its services with `stint run --image IMAGE -- CMD`"
	case has("compute_environment", "distributed_type"):
		return "an Accelerate config", "use it with `stint run -- accelerate launch --config_file FILE train.py`"
	case has("zero_optimization", "train_micro_batch_size_per_gpu"):
		return "a DeepSpeed config", "give it to your program, as in `stint run --framework deepspeed -- train.py --deepspeed FILE`"
	case has("defaults", "hydra", "_target_"):
		return "a Hydra config", "run the program that reads it, as in `stint run -- python train.py`"
	case has("jobs") && has("on"):
		return "a GitHub Actions workflow", "call `stint run` from one of its steps"
	case mostlyUnknown(keys):
		return "another program's config", "give it to your program, as in `stint run -- python train.py --config FILE`"
	}
	return "", ""
}

// mostlyUnknown reports whether a file's keys are too far from a job file's to be mistakes.
func mostlyUnknown(keys []string) bool {
	known := []string{"version", "targets"}
	// A resource at the top is a common mistake.
	for _, field := range slices.Concat(strictyaml.Fields(reflect.TypeFor[job.Spec]()), strictyaml.Fields(reflect.TypeFor[job.Resources]())) {
		known = append(known, field.Key)
	}
	unknown := 0
	for _, key := range keys {
		if !slices.Contains(known, key) && !strings.HasPrefix(key, "x-") && strictyaml.Suggest(key, known) == "" {
			unknown++
		}
	}
	return unknown >= 3 && unknown*3 >= len(keys)*2
}

// otherWorkloads gives advice for the kinds of Kubernetes workload that stint does not run.
var otherWorkloads = map[string]string{
	"RayJob":          "run a script that needs one node with `stint run -- python train.py`; for a Ray cluster, use kubectl",
	"RayCluster":      "create it with kubectl",
	"JobSet":          "use --nodes with --framework, or --role for each of its replicatedJobs, which needs no operator",
	"LeaderWorkerSet": "use --nodes with --framework, which needs no operator",
	"JAXJob":          "use --nodes with --framework jax, which needs no operator",
	"XGBoostJob":      "use --nodes, which gives each node STINT_RANK and STINT_HOSTS",
	"PaddleJob":       "use --nodes, which gives each node STINT_RANK and STINT_HOSTS",
	"Workflow":        "submit each step as a job, and order them with --after",
	"CronJob":         "submit its jobTemplate as a Job, or create it with kubectl",
	"Pod":             "run its container with `stint run --image IMAGE -- CMD`",
	"Deployment":      "run its container with `stint run --image IMAGE -- CMD`",
	"StatefulSet":     "run its container with `stint run --nodes N --image IMAGE -- CMD`",
}

// refuseOtherWorkload refuses a manifest that has such a workload in place of a job. Beside a job, it is a companion.
func refuseOtherWorkload(name string, docs []strictyaml.Document) (err error) {
	for _, doc := range slices.Backward(docs) {
		kind := strictyaml.Lookup(doc.Root, "kind")
		if kind == nil {
			continue
		}
		if instead, ok := otherWorkloads[kind.Value]; ok {
			err = job.Errorf(job.ErrInvalid, "%s:%d: this is a Kubernetes %s, which stint does not run: %s", name, kind.Line, kind.Value, instead)
		} else if strings.HasSuffix(kind.Value, "Job") || kind.Value == "SparkApplication" || kind.Value == "List" {
			return nil
		}
	}
	return err
}
