//go:build e2e

package kubernetes

import (
	"testing"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
)

func TestTheTutorialWorks(t *testing.T) {
	t.Parallel()
	ns := cluster.Restricted(t)
	ns.Claim(t, "scratch")
	u := harness.NewUser(t).With("KUBECONFIG=" + ns.Kubeconfig)
	printed := u.RunTutorial([]string{"Keep the job in a file", "Move to Kubernetes"}, "python:3.12", cluster.Image("pytorch"))
	u.Contains(printed, "model.json")
}
