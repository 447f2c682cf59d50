//go:build e2e

package kubernetes

import (
	"path"
	"slices"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/kubernetes"
	"github.com/stintml/stint/driver/drivertest"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
)

// conforms runs the conformance suite. With -short, it runs only the cases named in short, if there are any.
func (u *user) conforms(skip map[string]string, short ...string) {
	drivertest.Run(u.T, drivertest.Harness{
		NewClient: func(t *testing.T) *stint.Client {
			if len(short) > 0 && !slices.Contains(short, path.Base(t.Name())) {
				harness.Slow(t)
			}
			return u.NewClient(t, kubernetes.Backend())
		},
		Skip:    skip,
		Timeout: 2 * harness.Patience,
		Records: func(t *testing.T, _ string) string {
			return u.ns.Kubectl(t, "get", "jobs,pods,configmaps,events", "-l", "stintml.github.io/submission", "-o", "json")
		},
	})
}

func TestConformanceThroughKueueWithABucket(t *testing.T) {
	t.Parallel()
	ns := cluster.Restricted(t)
	ns.Queue(t, "team", 0)
	userIn(t, ns, append(ns.Bucket(t), "queue: team")...).conforms(nil,
		"SubmitToDelete", "LogBytes", "Secrets", "SnapshotEdits", "ResultsOfAFailure", "PullWhileRunning", "ResumeAndRetry", "ReplicasResumeAlike", "CachedEnvironment", "Sweep", "Prune")
}

func TestConformanceWithNoStorage(t *testing.T) {
	harness.Slow(t)
	newUser(t).conforms(map[string]string{
		"ResumeAndRetry":      "checkpoints go with the pod",
		"ResumeFromResults":   "results go with the pod",
		"ReplicasResumeAlike": "replicas that share no storage all start afresh",
		"CachedEnvironment":   "the cache goes with the pod",
		"Sweep":               "a trial waits to be pulled before the next one starts",
	})
}
