//go:build e2e

package kubernetes

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

func TestSoakWithTheAPIServerRestartedAndConnectionsCut(t *testing.T) {
	crash := os.Getenv("STINT_TEST_CRASH_APISERVER")
	if crash == "" {
		t.Skip("it disturbs the whole cluster: `make e2e-soak` runs it")
	}
	const submitters, total, crashes = 5, 100, 3
	u := newUser(t, onClaim)
	volume := u.ns.Claim(t, "scratch")
	var mu sync.Mutex
	var cuts atomic.Int32
	var calm atomic.Bool
	random := rand.New(rand.NewPCG(1, 2))
	u.throughProxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		mu.Lock()
		doomed := random.IntN(12) == 0
		room := random.IntN(3000)
		mu.Unlock()
		if doomed && !calm.Load() && r.Header.Get("Upgrade") == "" {
			w = &cutter{w, room, &cuts}
		}
		server.ServeHTTP(w, r)
	})

	runs := make([]*harness.Process, total)
	var submitting sync.WaitGroup
	for s := range submitters {
		submitting.Go(func() {
			for n := s; n < total; n += submitters {
				runs[n] = u.Background("run", "--id", fmt.Sprint("job", n), "--", "sh", "-c",
					`echo ran >>"$STINT_CHECKPOINT_DIR/runs"; seq 200; sleep 1; echo "$0" | tee result; exit "$0"`, fmt.Sprint(n))
				if n%(total/crashes) == total/crashes/2 {
					if out, err := exec.Command(crash, "crash").CombinedOutput(); err != nil {
						t.Errorf("killing the API server: %v: %s", err, out)
					}
				}
				runs[n].Wait()
				if !strings.Contains(runs[n].Stderr.String(), "submitted") {
					time.Sleep(5 * time.Second) // as a person would, before the next
				}
			}
		})
	}
	submitting.Wait()
	calm.Store(true)

	var jobs []job.Status
	u.Says("ls --state queued,starting,running -o json", "[]\n")
	u.Decode(&jobs, "ls", "--limit", "0")
	listed := map[string]job.Status{}
	refused := 0
	for _, status := range jobs {
		listed[status.ID] = status
	}
	var lines strings.Builder
	for i := range 200 {
		fmt.Fprintln(&lines, i+1)
	}
	for n, run := range runs {
		id := fmt.Sprint("job", n)
		status, exists := listed[id]
		ran, _ := os.ReadFile(filepath.Join(volume, "stint", "jobs", id, "checkpoints", "runs"))
		result, _ := os.ReadFile(filepath.Join(u.Project, "stint-out", id, "result"))
		code := run.Wait().Code
		acknowledged := strings.Contains(run.Stderr.String(), "submitted")
		switch {
		case !acknowledged && code == job.ExitStint && !exists && len(ran) == 0:
			refused++
		case string(ran) != "ran\n" || !exists || status.ExitStatus() != n:
			t.Errorf("%s ran %q and is %s (%s), exiting as %d\n%s", id, ran, status.State, status.Message, status.ExitStatus(), &run.Stderr)
		case strings.Contains(run.Stderr.String(), ".go:"):
			t.Errorf("the run of %s showed a library's log:\n%s", id, &run.Stderr)
		case !acknowledged:
			t.Logf("%s exists although its submit was not acknowledged: %s", id, &run.Stderr)
		case code != n || run.Stdout.String() != fmt.Sprintln(lines.String()+fmt.Sprint(n)) || string(result) != fmt.Sprintln(n):
			t.Errorf("the run of %s exited with %d, %d bytes of log and the result %q\n%s", id, code, len(run.Stdout.String()), result, &run.Stderr)
		}
	}
	t.Logf("%d jobs ran, %d submits were refused while the server was down, %d connections were cut", len(jobs), refused, cuts.Load())
	if refused > total/4 || cuts.Load() < total {
		t.Error("those figures do not make a soak")
	}

	u.Stint("prune", "--older-than", "0", "--force")
	u.ns.AwaitCount(t, 0, "jobs,secrets,services,configmaps,pods", "-l", "stintml.github.io/submission")
	if left, _ := os.ReadDir(filepath.Join(volume, "stint", "jobs")); len(left) > 0 {
		t.Errorf("%d folders are left on the volume, such as %s", len(left), left[0].Name())
	}
}
