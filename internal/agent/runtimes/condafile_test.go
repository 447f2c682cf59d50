package runtimes

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// fakeConda records the variables that it was given.
const fakeConda = "#!/bin/sh\nmkdir -p \"$5/conda-meta\" && env >\"$5/variables\""

// condaNode describes a job with a conda file, and the node that it runs on.
type condaNode struct {
	spec     job.Spec
	platform plan.Platform
	driver   string
	env      map[string]string
}

func (n condaNode) start(t *testing.T, cache string) (*launch.Replica, map[string]string) {
	n.spec.Command = job.Args("true")
	n.spec.Conda = "env.yml"
	replica, env := newNode(t, n.spec, map[string]string{"env.yml": "dependencies: [pytorch]\n", "bin/micromamba": fakeConda, "driver": n.driver})
	replica.CacheDir = cache
	replica.Plan.Site.Platform = n.platform
	maps.Copy(env, n.env)
	previous := nvidiaVersionFile
	nvidiaVersionFile = replica.Abs("driver")
	t.Cleanup(func() { nvidiaVersionFile = previous })
	return replica, env
}

// run returns the job's prefix, and whether the job built it.
func (n condaNode) run(t *testing.T, cache string) (prefix string, built bool) {
	replica, env := n.start(t, cache)
	prefix, err := condaPrefix(t.Context(), replica, env)
	if err != nil {
		t.Fatal(err)
	}
	return prefix, strings.Contains(fmt.Sprint(replica.Log), "making a conda environment")
}

func TestCondaFileIsSharedOnlyWhenItsTextSaysItAll(t *testing.T) {
	for text, shared := range map[string]bool{
		"dependencies:\n  - python=3.12\n":                      true,
		"dependencies:\n  - pip:\n    - -r requirements.txt\n":  false,
		"dependencies:\r\n  - pip:\r\n    - \"-e ./local\"\r\n": false,
	} {
		replica, env := newNode(t, job.Spec{Command: job.Args("true"), Conda: "env.yml"}, map[string]string{"env.yml": text, "bin/micromamba": fakeConda})
		p, err := Prepare(t.Context(), replica, env)
		if err != nil || strings.HasPrefix(p.Env["CONDA_PREFIX"], replica.CacheDir) != shared {
			t.Errorf("%q is at %s (%v)", text, p.Env["CONDA_PREFIX"], err)
		}
	}
}

func TestCondaSolvesAgainForAnotherDriverOrImage(t *testing.T) {
	cache := filepath.Join(t.TempDir(), "cache")
	nodes := []condaNode{
		{}, {driver: "550.54"}, {driver: "580.65"}, {spec: job.Spec{Image: "ubuntu"}},
		{env: map[string]string{overrideCUDA: "12.4"}}, {env: map[string]string{overrideCUDA: "13.0"}},
	}
	for _, want := range []bool{true, false} {
		for _, node := range nodes {
			if _, built := node.run(t, cache); built != want {
				t.Errorf("%+v built: %t, want %t", node, built, want)
			}
		}
	}
}

func TestTheLoginNodeBuildsOnlyWhatTheJobWillUse(t *testing.T) {
	withGPU := job.Spec{Resources: job.Resources{GPUs: 1}}
	for name, c := range map[string]struct {
		login    condaNode
		prebuilt bool
	}{
		"no GPUs":             {condaNode{}, true},
		"GPUs":                {condaNode{spec: withGPU}, false},
		"GPUs, and a version": {condaNode{spec: withGPU, env: map[string]string{overrideCUDA: "12.4"}}, true},
		"setup steps":         {condaNode{spec: job.Spec{Setup: []string{"true"}}}, false},
	} {
		cache := filepath.Join(t.TempDir(), "cache")
		c.login.platform = plan.Slurm
		replica, env := c.login.start(t, cache)
		if _, err := prebuildConda(t.Context(), replica, env); err != nil {
			t.Fatal(err)
		}
		log := fmt.Sprint(replica.Log)
		compute := c.login
		compute.driver = "580.65"
		if _, built := compute.run(t, cache); built == c.prebuilt || strings.Contains(log, "making") != c.prebuilt {
			t.Errorf("%s: the job built: %t, after the login node said %q", name, built, log)
		}
	}
}

func TestCondaIsToldOfTheMirrors(t *testing.T) {
	node := condaNode{spec: job.Spec{CondaMirror: "https://mirror/conda", PackageIndex: "https://mirror/simple"}}
	prefix, _ := node.run(t, filepath.Join(t.TempDir(), "cache"))
	variables, err := os.ReadFile(filepath.Join(prefix, "variables"))
	for _, want := range []string{"CONDA_CHANNEL_ALIAS=https://mirror/conda", "MAMBA_CHANNEL_ALIAS=https://mirror/conda", "PIP_INDEX_URL=https://mirror/simple"} {
		if !strings.Contains(string(variables), want+"\n") {
			t.Errorf("no %s in %s (%v)", want, variables, err)
		}
	}
}
