//go:build e2e

package kubernetes

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
	"github.com/stintml/stint/test/harness/testbin"
)

// governedUser has a claim in a governed namespace, and the queue and label that the site demands.
func governedUser(t *testing.T) *user {
	t.Parallel()
	ns := cluster.Governed(t)
	ns.Claim(t, "scratch")
	return userIn(t, ns, onClaim, "queue: team", "defaults: {image: "+cluster.Image("busybox")+", kubernetes: {labels: {team: vision}}}")
}

func TestConformanceInAGovernedNamespaceWithAClaim(t *testing.T) {
	governedUser(t).conforms(nil)
}

func TestGovernedTranscripts(t *testing.T) {
	t.Parallel()
	harness.Transcripts(t, "testdata/governed", func(t *testing.T) *harness.User { return governedUser(t).User })
}

func TestAMarkerGetsIntoAGovernedNamespace(t *testing.T) {
	for maker, account := range map[string]string{"client": "default", "agent": "stint-healing"} {
		t.Run(maker, func(t *testing.T) {
			harness.Slow(t)
			u := governedUser(t)
			u.ns.Kubectl(t, "apply", "-f", filepath.Join(testbin.Root(t), "deploy", "healing.yaml"))
			id := u.submit("--set", "kubernetes.serviceAccount="+account, "--", "sh", "-c", eccError)
			if maker == "client" {
				u.Says("get "+id, "NodeFault")
			}
			u.ns.AwaitCount(t, 1, "pods", markers, "--field-selector=status.phase=Running")
			// The sidecar must not keep the pod that left the node from being replaced.
			u.ns.AwaitCount(t, 1, "pods", "--selector=stintml.github.io/submission", "--field-selector=status.phase=Pending")
			u.Says("why "+id, "The job is kept off")
			u.Equal(u.ns.Kubectl(t, "get", "pods", markers, "-o", "jsonpath={.items[0].metadata.deletionTimestamp}"), "")
		})
	}
}

func TestTheNextCommandClearsUpAKilledSubmit(t *testing.T) {
	u := newUser(t, onClaim)
	u.ns.Claim(t, "scratch")
	var reached atomic.Bool
	u.throughProxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/jobs") && !r.URL.Query().Has("dryRun") {
			reached.Store(true)
			<-t.Context().Done()
			return
		}
		server.ServeHTTP(w, r)
	})
	const made = "--selector=stintml.github.io/submission"
	run := u.With("TOKEN=hunter2").Background("run", "-d", "--secret", "TOKEN", "--", "true")
	run.Await("the job's creation", reached.Load)
	u.Stint("ls")
	u.Contains(u.ns.Kubectl(t, "get", "secrets", made), "-private")

	u.Check(run.Cmd.Process.Kill())
	run.Wait()
	u.Stint("ls")
	u.Equal(u.ns.Kubectl(t, "get", "secrets,configmaps", made), "")
}

func TestARootOwnedClaimNamesFSGroup(t *testing.T) {
	harness.Slow(t)
	u := newUser(t, onClaim)
	u.Check(os.Chmod(u.ns.Claim(t, "scratch"), 0o755))
	u.Try("doctor", "--on", "cluster").Exits(1).Prints("cannot write to pvc://scratch/stint", "fsGroup")
	u.Try("run", "--", "true").Prints("permission denied", "fsGroup")
	u.Equal(u.List()[0].State, job.Failed)
	u.Write("data/rows.csv", "1,2\n")
	u.Try("run", "--input", "data", "--", "true").Prints("permission denied", "fsGroup")
}
