//go:build e2e

package kubernetes

import (
	"testing"

	"github.com/stintml/stint/test/testbed/cluster"
	"github.com/stintml/stint/test/testbed/manual"
)

func TestTheTutorialWorks(t *testing.T) {
	u := newUser(t)
	u.ns.Claim(t, "scratch")
	u.contains(manual.RunTutorial(t, manual.Tutorial{
		Sections: []string{"Keep the job in a file", "Move to Kubernetes"},
		Replace:  []string{"python:3.12", cluster.Image("pytorch")},
		Env:      []string{"KUBECONFIG=" + u.ns.Kubeconfig},
	}), "model.json")
}
