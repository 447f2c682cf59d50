//go:build e2e

package bench

import (
	"os"
	"strings"
	"testing"

	"github.com/stintml/stint/test/testbed/cluster"
)

func TestOperators(t *testing.T) {
	t.Run("ls", func(t *testing.T) {
		const jobs = 500
		resources := map[string]string{
			"job": "jobs.batch", "pytorchjob": "pytorchjobs", "tfjob": "tfjobs", "mpijob": "mpijobs", "trainjob": "trainjobs",
			"spark": "sparkapplications", "hyperpod": "hyperpodpytorchjobs",
		}
		if os.Getenv("STINT_CORPUS") != "" {
			resources["volcano"], resources["etjob"] = "jobs.batch.volcano.sh", "trainingjobs"
		}
		ns := cluster.New(t)
		s := newSandbox(t, "default: kubernetes")
		s.env = append(s.env, "KUBECONFIG="+ns.Kubeconfig)

		// The jobs are stint's own, which are larger than most. None starts a pod: each is held, or has no controller here.
		flags := map[string]string{"mpijob": "--framework mpi --hold", "etjob": "--framework mpi", "volcano": "--framework pytorch"}
		var names []string
		for kind, resource := range resources {
			if flags[kind] == "" {
				flags[kind] = "--hold"
			}
			count := jobs / len(resources)
			if kind == "job" {
				count += jobs % len(resources)
			}
			for range count {
				s.run("stint", strings.Fields("run -d --no-workdir --image train:1 --nodes 2 --kind "+kind+" "+flags[kind]+" -- train.py")...)
			}
			names = append(names, resource)
		}
		ours, theirs := []string{"ls", "--limit", "0"}, []string{"get", strings.Join(names, ",")}
		if rows := strings.Count(s.run("stint", ours...), "\n"); rows != jobs {
			t.Fatalf("ls shows %d jobs, want %d", rows, jobs)
		}
		times := medians(11, s.runs("stint", ours...), s.runs("kubectl", theirs...))
		atMost(t, 1, times[0], "kubectl get", times[1])
	})
}
