//go:build e2e && linux

package aws_test

import (
	"strings"
	"testing"
)

func TestTrialsThatStartTogetherBuildOneEnvironment(t *testing.T) {
	a := newAccount(t)
	// The environment is larger than one part of an upload.
	a.Write("micromamba", `#!/bin/sh
mkdir -p "$5/conda-meta" && cd "$5" && head -c 9000000 /dev/urandom >big && cksum big >sum && sleep 2
`)
	a.Must("chmod", "755", "micromamba")
	a.Write("env.yml", "name: test\n")
	log := a.Stint("run", "--conda", "env.yml", "--env", "MAMBA_EXE=./micromamba", "--sweep", "n=1,2,3,4,5,6", "--",
		"sh", "-c", `cd "$CONDA_PREFIX" && cksum big | cmp - sum && echo intact {{n}}`)
	for text, want := range map[string]int{"making a conda environment": 1, "restoring the environment": 5, "intact": 6} {
		if strings.Count(log, text) != want {
			t.Errorf("want %q %d times in:\n%s", text, want, log)
		}
	}
}
