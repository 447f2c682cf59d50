//go:build e2e

package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/test/testbed/cluster"
)

func onKubernetes(t *testing.T) *sandbox {
	s := newSandbox(t, fmt.Sprintf("default: k\ntargets: {k: {backend: kubernetes, defaults: {image: %q}}}\n", cluster.Image("busybox")))
	s.env = append(s.env, "KUBECONFIG="+cluster.New(t).Kubeconfig)
	return s
}

// addHeldJobs creates copies of the Job that stint renders, numbered from first up to end.
func addHeldJobs(s *sandbox, first, end int) {
	var dryRun struct{ Items []json.RawMessage }
	check(s.t, json.Unmarshal([]byte(s.run("stint", "run", "--id", "original", "--hold", "--dry-run", "-o", "json", "--", "true")), &dryRun))
	var copies strings.Builder
	for i := first; i < end; i++ {
		copies.WriteString(strings.ReplaceAll(string(dryRun.Items[len(dryRun.Items)-1]), "original", fmt.Sprint("copy-", i)))
	}
	file := filepath.Join(s.t.TempDir(), "jobs.json")
	check(s.t, os.WriteFile(file, []byte(copies.String()), 0o600))
	s.run("kubectl", "create", "--validate=false", "-f", file)
}

func TestKubernetes(t *testing.T) {
	t.Run("version", func(t *testing.T) {
		s := newSandbox(t, "")
		times := medians(31, s.runs("stint", "version"), s.runs("kubectl", "version", "--client"))
		atMost(t, 0.2, times[0], "kubectl version --client", times[1])
	})

	t.Run("run", func(t *testing.T) {
		s := onKubernetes(t)
		n := 0
		times := medians(9, s.runs("stint", "run", "--", "true"), func() {
			n++
			s.run("kubectl", "create", "job", fmt.Sprint("plain-", n), "--image", cluster.Image("busybox"), "--", "true")
			s.run("kubectl", "wait", "--for=condition=Complete", "--timeout=2m", fmt.Sprint("job/plain-", n))
		})
		atMost(t, 0.7, times[0], "kubectl create and wait", times[1])
	})

	t.Run("ls", func(t *testing.T) {
		s := onKubernetes(t)
		requests := func() int {
			s.run("stint", "ls") // so that what the cluster serves is known
			debug, err := s.command("stint", "ls", "--limit", "0", "--debug").CombinedOutput()
			check(t, err)
			return strings.Count(string(debug), "method=")
		}
		addHeldJobs(s, 0, 5)
		few := requests()
		addHeldJobs(s, 5, 500)
		eventually(t, "the Job controller to see every job", func() bool {
			return strings.Count(s.run("kubectl", "get", "jobs"), "Suspended") == 500
		})
		many := requests()
		report(t, few > 0 && many <= few, "%d requests for 500 jobs, %d for 5; target: no more", many, few)
		times := medians(15, s.runs("stint", "ls", "--limit", "0"), s.runs("kubectl", "get", "jobs"))
		atMost(t, 1, times[0], "kubectl get jobs", times[1])
	})
}
