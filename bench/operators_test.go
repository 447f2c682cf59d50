//go:build e2e

package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
)

func TestOperators(t *testing.T) {
	t.Run("ls", func(t *testing.T) {
		const jobs = 500
		resources := map[string]string{
			"job": "jobs.batch", "pytorchjob": "pytorchjobs", "tfjob": "tfjobs", "mpijob": "mpijobs", "trainjob": "trainjobs",
			"spark": "sparkapplications", "hyperpod": "hyperpodpytorchjobs",
		}
		if os.Getenv("STINT_CORPUS") != "" {
			resources["volcano"] = "jobs.batch.volcano.sh"
			resources["etjob"] = "trainingjobs"
		}
		ns := cluster.New(t)
		u := harness.NewUser(t)
		u.Configure("default: kubernetes")
		u.Export("KUBECONFIG=" + ns.Kubeconfig)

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
			rendered := u.Must("stint", strings.Fields("run --dry-run -o json --id original --no-workdir --image train:1 --nodes 2 --kind "+kind+" "+flags[kind]+" -- train.py")...)
			createCopies(t, ns, rendered, kind, count)
			names = append(names, resource)
		}
		ours := []string{"ls", "--limit", "0"}
		theirs := []string{"get", strings.Join(names, ",")}
		if rows := strings.Count(u.Must("stint", ours...), "\n"); rows != jobs {
			t.Fatalf("ls shows %d jobs, want %d", rows, jobs)
		}
		times := medians(11, runs(u, "stint", ours...), runs(u, "kubectl", theirs...))
		atMost(t, 1, times[0], "kubectl get", times[1])
	})
}

// createCopies creates the job in a dry run under many IDs, which is quicker than as many submits.
func createCopies(t *testing.T, ns *cluster.Namespace, rendered, kind string, count int) {
	var list struct{ Items []json.RawMessage }
	harness.Check(t, json.Unmarshal([]byte(rendered), &list))
	var copies strings.Builder
	for _, item := range list.Items {
		if !strings.Contains(string(item), `\"id\":\"original\"`) {
			ns.Apply(t, string(item))
			continue
		}
		for i := range count {
			id := fmt.Sprintf("%s-%d", kind, i)
			copies.WriteString(strings.NewReplacer(`"original"`, `"`+id+`"`, `\"original\"`, `\"`+id+`\"`).Replace(string(item)) + "\n")
		}
	}
	// A webhook may not know yet of a TrainJob's runtime.
	harness.Eventually(t, func() error {
		_, err := ns.Try(copies.String(), "apply", "--server-side", "-f", "-")
		return err
	})
}
