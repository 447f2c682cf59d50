//go:build e2e

package bench

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
)

func onKubernetes(t *testing.T) *harness.User {
	u := harness.NewUser(t)
	u.Configure(fmt.Sprintf("default: k\ntargets: {k: {backend: kubernetes, defaults: {image: %q}}}\n", cluster.Image("busybox")))
	u.Export("KUBECONFIG=" + cluster.New(t).Kubeconfig)
	return u
}

// addHeldJobs creates copies of the Job that stint renders, numbered from first up to end.
func addHeldJobs(u *harness.User, first, end int) {
	var dryRun struct{ Items []json.RawMessage }
	u.Check(json.Unmarshal([]byte(u.Stint("run", "--id", "original", "--hold", "--dry-run", "-o", "json", "--", "true")), &dryRun))
	var copies strings.Builder
	for i := first; i < end; i++ {
		copies.WriteString(strings.ReplaceAll(string(dryRun.Items[len(dryRun.Items)-1]), "original", fmt.Sprint("copy-", i)))
	}
	file := u.Write(filepath.Join(u.Home, "jobs.json"), copies.String())
	u.Must("kubectl", "create", "--validate=false", "-f", file)
}

func TestKubernetes(t *testing.T) {
	t.Run("version", func(t *testing.T) {
		u := harness.NewUser(t)
		times := medians(31, runs(u, "stint", "version"), runs(u, "kubectl", "version", "--client"))
		atMost(t, 0.25, times[0], "kubectl version --client", times[1])
	})

	t.Run("run", func(t *testing.T) {
		u := onKubernetes(t)
		n := 0
		times := medians(9, runs(u, "stint", "run", "--", "true"), func() {
			n++
			u.Must("kubectl", "create", "job", fmt.Sprint("plain-", n), "--image", cluster.Image("busybox"), "--", "true")
			u.Must("kubectl", "wait", "--for=condition=Complete", "--timeout=2m", fmt.Sprint("job/plain-", n))
		})
		atMost(t, 0.7, times[0], "kubectl create and wait", times[1])
	})

	t.Run("ls", func(t *testing.T) {
		u := onKubernetes(t)
		requests := func() int {
			u.Must("stint", "ls") // so that what the cluster serves is known
			return strings.Count(u.Try("ls", "--limit", "0", "--debug").Exits(0).Stderr, "method=")
		}
		addHeldJobs(u, 0, 5)
		few := requests()
		addHeldJobs(u, 5, 500)
		u.Await("the Job controller to see every job", func() bool {
			return strings.Count(u.Must("kubectl", "get", "jobs"), "Suspended") == 500
		})
		many := requests()
		report(t, few > 0 && many <= few, "%d requests for 500 jobs, %d for 5; target: no more", many, few)
		times := medians(15, runs(u, "stint", "ls", "--limit", "0"), runs(u, "kubectl", "get", "jobs"))
		atMost(t, 1, times[0], "kubectl get jobs", times[1])
	})
}
