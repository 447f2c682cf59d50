//go:build e2e

// Package kubernetes tests the Kubernetes backend on a real cluster, mostly as a user who
// has only deploy/role.yaml, in a namespace that enforces the restricted Pod Security level.
package kubernetes

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
)

func TestTranscripts(t *testing.T) {
	t.Parallel()
	harness.Transcripts(t, "testdata/restricted", func(t *testing.T) *harness.User { return newUser(t).User })
	harness.Transcripts(t, "testdata/administrator", func(t *testing.T) *harness.User {
		t.Parallel()
		return userIn(t, cluster.New(t)).User
	})
}

// user has a default target named cluster. In a transcript, `target LINE` adds a line to its settings.
type user struct {
	*harness.User
	ns       *cluster.Namespace
	settings []string
}

// newUser makes a restricted namespace. settings are lines of the target's configuration.
func newUser(t *testing.T, settings ...string) *user {
	t.Parallel()
	return userIn(t, cluster.Restricted(t), settings...)
}

func userIn(t *testing.T, ns *cluster.Namespace, settings ...string) *user {
	u := &user{User: harness.NewUser(t), ns: ns, settings: settings}
	u.configure(ns.Kubeconfig)
	if os.Getenv("STINT_TEST_S3_ENDPOINT") != "" {
		u.AllowBucket()
	}
	ns.AddCommands(u.User)
	u.Commands["target"] = func(lines ...string) {
		u.settings = append(u.settings, lines...)
		u.configure(ns.Kubeconfig)
	}
	return u
}

func (u *user) configure(kubeconfig string) {
	config := fmt.Sprintf("default: cluster\ntargets:\n  cluster:\n    backend: kubernetes\n    kubeconfig: %s\n    runAsUser: 1000790000\n", kubeconfig)
	// A later line replaces an earlier one of the same setting.
	lines := map[string]string{"defaults": fmt.Sprintf("defaults: {image: %q}", cluster.Image("busybox"))}
	for _, line := range u.settings {
		name, _, _ := strings.Cut(line, ":")
		lines[name] = line
	}
	for _, line := range lines {
		config += "    " + line + "\n"
	}
	u.Configure(config)
}

// elsewhere returns the same person on another laptop.
func (u *user) elsewhere() *user { return userIn(u.T, u.ns, u.settings...) }

const onClaim = `storage: "pvc://scratch/stint"`

// submit starts a job and returns its ID. With no storage, the job keeps no files.
func (u *user) submit(args ...string) string {
	u.Helper()
	if !slices.ContainsFunc(u.settings, func(line string) bool { return strings.HasPrefix(line, "storage:") }) {
		args = append([]string{"--no-results"}, args...)
	}
	return u.Submit(args...)
}

// untilTold is a script that runs until [user.tell] ends it.
const untilTold = "echo ready; until test -e /tmp/go; do sleep 0.2; done"

func (u *user) tell(id string) {
	u.Helper()
	u.Says("logs "+id, "ready")
	// The job may end before the command's exit code gets back.
	u.Try("exec", id, "--", "touch", "/tmp/go")
}
