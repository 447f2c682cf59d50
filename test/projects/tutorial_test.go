//go:build e2e

package projects

import (
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
	"github.com/stintml/stint/test/harness/mirror"
)

const tutorialProject = "examples/digits"

func TestTheTutorialWorksLocally(t *testing.T) {
	t.Parallel()
	b := newBare(t, tutorialProject)
	printed := b.RunTutorial([]string{"Bring your packages"})
	b.Equal(strings.Count(printed, building+"uv.lock"), 1)
	b.Equal(len(b.pulled("*", "model.joblib")), 2)
}

func TestTheTutorialWorksOnSlurm(t *testing.T) {
	t.Parallel()
	b := newBare(t, tutorialProject)
	b.online("uv lock")
	printed := b.RunTutorial([]string{"Move to Slurm"},
		"login.example.org", "login keepConnection=5s 'ssh="+sshSetting(t)+"'",
		"/scratch/me", scratch(t),
	)
	b.Contains(printed, "runs Slurm", building+"uv.lock", "succeeded")
	b.Equal(len(b.pulled("*", "model.joblib")), 1)
}

func TestTheTutorialWorksOnKubernetes(t *testing.T) {
	t.Parallel()
	b := newBare(t, tutorialProject)
	ns := cluster.Restricted(t)
	ns.Claim(t, "scratch")
	b.Export("KUBECONFIG=" + ns.Kubeconfig)
	index := mirror.Start(t, harness.Need(t, "STINT_TEST_HOST"), "").Index
	b.online("uv lock")
	b.RunTutorial([]string{"Move to Kubernetes"},
		"python:3.12", cluster.Image("python"),
		"--deps auto", "--deps auto --package-index "+index,
	)
	b.Equal(len(b.pulled("*", "model.joblib")), 2)
}
