//go:build e2e

package oci_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/oci/standin"
)

const report = `import os, sys, helper
os.makedirs("output", exist_ok=True)
open("output/model.txt", "w").write("weights")
def main(**kwargs): print("called", kwargs)
print("ran", sys.argv[1:], os.environ["GREETING"], helper.NAME)
`

func TestADSFilesRunOnOCIAndHere(t *testing.T) {
	t.Parallel()
	u := newUser(t, true)
	u.Write("code/pkg/train.py", report)
	u.Write("code/lib/helper.py", "NAME = 'helped'")
	u.Write("say.sh", `echo "ran $# $GREETING"`)
	u.Write("book.ipynb", `{"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [
		{"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": null, "source": "import os; print('ran', os.environ['GREETING'])"},
		{"cell_type": "code", "metadata": {"tags": ["skip"]}, "outputs": [], "execution_count": null, "source": "1/0"}]}`)
	u.Shell("python3 -m zipfile -c code.zip code; cd code; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a")
	const conda = "conda: {type: service, slug: general}, "
	for _, c := range []struct{ name, kind, keys, want string }{
		{"python", "python", conda + "scriptPathURI: code, workingDir: code, entrypoint: pkg/train.py, pythonPath: [lib], args: [a b, 010], " +
			`outputDir: output, outputUri: "oci://data@space/models"`, "ran ['a b', '010'] hi there helped"},
		{"function", "python", "scriptPathURI: code.zip, workingDir: code/pkg, entrypoint: train.py, entryFunction: main, pythonPath: [../lib], args: [--lr, 1e-3]", "called {'lr': "},
		{"script", "script", conda + "scriptPathURI: say.sh, args: [one, two three]", "ran 2 hi there"},
		{"notebook", "notebook", conda + "notebookPathURI: book.ipynb, excludeTags: [skip]", "ran hi there"},
		{"git", "gitPython", conda + `url: "file://` + u.Path("code") + `", entrypoint: pkg/train.py, pythonPath: [lib]`, "ran [] hi there helped"},
		{"container", "container", "image: " + image + `, entrypoint: "sh, -c", cmd: echo ran $GREETING`, "ran hi there"},
	} {
		u.Write(c.name+".yaml", fmt.Sprintf(`kind: job
spec:
  infrastructure: {kind: infrastructure, type: dataScienceJob, spec: {shapeName: VM.Standard2.4}}
  runtime: {kind: runtime, type: %s, spec: {env: {WORD: hi, GREETING: "${WORD} there"}, %s}}
`, c.kind, c.keys))
		log := u.Stint("run", "-f", c.name+".yaml")
		u.Contains(log, c.want)
		if c.name != "container" {
			here := u.Try("run", "-f", c.name+".yaml", "--on", "local").Exits(0)
			u.Contains(here.Stdout, c.want)
			u.Contains(here.Stderr, "only on an OCI target: shape")
		}
	}
	u.Contains(u.Read(filepath.Join(u.cloud.BucketDir(standin.DataBucket), "models/model.txt")), "weights")
}

func TestAnADSDistributedFileTrains(t *testing.T) {
	t.Parallel()
	u := newUser(t, true)
	u.Write("train.py", `import os, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print(os.environ["OCI__MODE"], os.environ["RANK"], os.environ["PART"], total.item(), sys.argv[1:])
dist.destroy_process_group()
`)
	u.Write("train.yaml", `kind: distributed
spec:
  cluster:
    kind: PYTORCH
    spec:
      image: `+image+`
      config: {env: [{name: PART, value: all}]}
      main: {replicas: 1}
      worker: {replicas: 1, config: {env: [{name: PART, value: own}]}}
  runtime: {kind: python, spec: {entryPoint: /code/train.py, args: [--epochs 2]}}
`)
	log := u.Stint("run", "-f", "train.yaml")
	u.Contains(log, "MAIN 0 all 3 ['--epochs', '2']", "WORKER 1 own 3")
}

// intended explains each way in which stint's job may differ from the one that ADS makes of the same file.
var intended = map[string]string{
	`^(id|timeCreated)$`:                                                      "it is another job",
	`^freeformTags\.stint-`:                                                   "stint finds its jobs by tag",
	`^jobStorageMountConfigurationDetailsList\.`:                              "the agent, code, results and outputUri are reached through mounts",
	`^jobEnvironmentConfigurationDetails\.(entrypoint|cmd)\.`:                 "the container starts stint's agent",
	`^jobConfigurationDetails\.commandLineArguments$`:                         "arguments travel in the plan",
	`^jobConfigurationDetails\.environmentVariables\.([^C]|CODE_ENTRYPOINT$)`: "variables travel in the plan, and ADS's drivers are not used",
	`^jobNodeConfigurationDetails\.`:                                          "one run has all the nodes, where ADS starts a run for each",
}

// forADSDrivers matches the variables that only ADS's own code in the job reads.
var forADSDrivers = regexp.MustCompile(`^(CONDA_ENV_|JOB_RUN_|NOTEBOOK_|GIT_|OUTPUT_|OCI__(ENTRY_SCRIPT|START_ARGS|EPHEMERAL)|(CODE_ENTRYPOINT|PYTHON_PATH|WORKING_DIR|RANK)$)`)

func TestRequestsAgreeWithADS(t *testing.T) {
	t.Parallel()
	samples, _ := filepath.Glob(filepath.Join(os.Getenv("STINT_CORPUS"), "oci", "*.yaml"))
	if len(samples) == 0 {
		t.Skip("STINT_CORPUS does not name a folder with ADS files in oci/")
	}
	u := newUser(t, false)
	for _, name := range []string{"local/path/to/code_dir/my_package/my_script.py", "local/path/to/code_dir/my_package/my_script.sh", "path/to/artifact", "basics.ipynb"} {
		u.Write(name, "{}")
	}
	u.Write("config.ini", "[main]\nregistry = iad.ocir.io/space/train\ntag = 1\n")
	var files []string
	for _, sample := range samples {
		files = append(files, filepath.Base(sample))
		u.Write(filepath.Base(sample), fillIn(u.Read(sample)))
	}
	created := json.NewDecoder(strings.NewReader(u.python("ads_create.py", files...)))
	for _, file := range files {
		var theirs struct {
			Job  string
			Runs []map[string]string
		}
		u.Check(created.Decode(&theirs))
		status := u.Get(u.Submit("-f", file))
		jobs, _ := u.cloud.Live()
		want := u.flatJob(theirs.Job)
		got := u.flatJob(jobs[len(jobs)-1])
		t.Run(file, func(t *testing.T) {
			compareJobs(t, want, got)
			compareNodes(t, want, theirs.Runs, status.Spec)
		})
	}
}

// fillIn replaces the placeholders of a published example.
func fillIn(text string) string {
	for pattern, value := range map[string]string{
		`\S*<project_ocid>`: standin.Project, `\S*<compartment_ocid>`: standin.Compartment, `\S*<subnet.ocid>`: standin.Subnet,
		`\S*<log_group_ocid>`: standin.LogGroup, `\S*<log_ocid>`: standin.Log, `<region\S*`: image, `https://\S*/basics.ipynb`: "basics.ipynb",
	} {
		text = regexp.MustCompile(pattern).ReplaceAllString(text, value)
	}
	return text
}

// flatJob returns each value of a job by its dotted path.
func (u *user) flatJob(id string) map[string]string {
	var whole any
	u.Check(json.Unmarshal(u.cloud.Describe(id), &whole))
	flat := map[string]string{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, inner := range value {
				walk(path+"."+key, inner)
			}
		case []any:
			for i, inner := range value {
				walk(fmt.Sprint(path, ".", i), inner)
			}
		default:
			flat[path[1:]] = fmt.Sprint(value)
		}
	}
	walk("", whole)
	return flat
}

func compareJobs(t *testing.T, want, got map[string]string) {
	// A node group is compared with the job whose runs are ADS's nodes.
	if subnet, ok := got["jobNodeConfigurationDetails.jobNetworkConfiguration.subnetId"]; ok {
		for path, value := range maps.Clone(got) {
			if inner, ok := strings.CutPrefix(path, "jobNodeConfigurationDetails.jobNodeGroupConfigurationDetailsList.0.job"); ok {
				got["job"+inner] = value
			}
		}
		got["jobInfrastructureConfigurationDetails.subnetId"] = subnet
		got["jobInfrastructureConfigurationDetails.jobInfrastructureType"] = "STANDALONE"
	}
	both := maps.Clone(want)
	maps.Copy(both, got)
	for path := range both {
		explained := slices.ContainsFunc(slices.Collect(maps.Keys(intended)), func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(path) })
		if want[path] != got[path] && !explained {
			t.Errorf("%s: ADS sends %q, and stint %q", path, want[path], got[path])
		}
	}
}

// compareNodes checks that what ADS would give each node is in the spec.
func compareNodes(t *testing.T, theirs map[string]string, runs []map[string]string, spec *job.Spec) {
	const variables = "jobConfigurationDetails.environmentVariables."
	slots := spec.Slots()
	if len(slots) != max(len(runs), 1) {
		t.Fatalf("%d nodes, and ADS starts %d", len(slots), len(runs))
	}
	for rank, slot := range slots {
		env := map[string]string{}
		for path, value := range theirs {
			if name, ok := strings.CutPrefix(path, variables); ok {
				env[name] = value
			}
		}
		if runs != nil {
			maps.Copy(env, runs[rank])
		}
		for name, value := range env {
			if !forADSDrivers.MatchString(name) && slot.Role.Env[name] != value {
				t.Errorf("%s has %s=%q, and under ADS %q", slot.Name(), name, slot.Role.Env[name], value)
			}
		}
	}
	var words []string
	for _, word := range spec.Command.Args {
		words = append(words, shell.Quote(word))
	}
	if spec.Notebook != nil {
		words = append(words, spec.Notebook.Path)
	}
	command := strings.ReplaceAll(strings.Join(words, " "), "'", "")
	for path, value := range theirs {
		if regexp.MustCompile(`Arguments$|\.(entrypoint|cmd)\.|(CODE|GIT)_ENTRYPOINT|ENTRY_SCRIPT|JOB_RUN_NOTEBOOK`).MatchString(path) &&
			!strings.Contains(command, strings.ReplaceAll(value, "'", "")) {
			t.Errorf("%s is %q, which is not in the command %q", path, value, command)
		}
	}
}
