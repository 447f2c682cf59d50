//go:build e2e

package local

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

// processes returns this machine's own processes whose file in /proc (cmdline or environ) holds all the texts.
func (m *machine) processes(file string, texts ...string) (found []proc.ID) {
	names, _ := filepath.Glob("/proc/[0-9]*/" + file)
next:
	for _, name := range names {
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(name)))
		id, err := proc.Identify(pid)
		content, _ := os.ReadFile(name)
		for _, text := range texts {
			if err != nil || !bytes.Contains(content, []byte(text)) {
				continue next
			}
		}
		found = append(found, id)
	}
	return found
}

func (m *machine) agents() []proc.ID {
	return m.processes("cmdline", "\x00run\x00", "--plan", m.LocalState())
}

func TestSoakWithEverythingKilledAtRandom(t *testing.T) {
	const submitters, total = 8, 2000
	m := newMachine(t, "slots: 6, gpus: 4")
	// The lock is held for as long as any process of the job lives, so a stray on a GPU that was given out again shows as 200.
	const script = `echo "$STINT_JOB_ID" >>"$SHARED/ran"; exec 9>"$SHARED/gpu$CUDA_VISIBLE_DEVICES"; flock -n 9 || exit 200
sleep 600 & sleep 0.02; exit "$0"`

	stopKillingTheScheduler := m.keepKillingTheScheduler(600)
	defer stopKillingTheScheduler()
	var done atomic.Bool
	var agentKills int
	var killer, submitting sync.WaitGroup
	stopKillingAgents := func() {
		done.Store(true)
		killer.Wait()
	}
	defer stopKillingAgents()
	killer.Go(func() {
		for random := rand.New(rand.NewPCG(3, 4)); !done.Load(); time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond) {
			if agents := m.agents(); len(agents) > 0 && agents[random.IntN(len(agents))].Signal(syscall.SIGKILL) == nil {
				agentKills++
			}
		}
	})
	acknowledged := make([]bool, total)
	for s := range submitters {
		submitting.Go(func() {
			random := rand.New(rand.NewPCG(5, uint64(s)))
			took := 50 * time.Millisecond
			for n := s; n < total; n += submitters {
				submit := m.Background("run", "-d", "--id", fmt.Sprint("job", n), "--gpus", "1", "--", "sh", "-c", script, strconv.Itoa(n%100))
				began := time.Now()
				doomed := random.IntN(5) == 0
				if moment := random.Float64(); doomed {
					time.Sleep(time.Duration(moment * float64(took)))
					_ = submit.Cmd.Process.Kill()
				}
				result := submit.Wait()
				acknowledged[n] = result.Code == 0
				if !doomed {
					took = time.Since(began)
				}
				if result.Code > 0 {
					t.Errorf("submitting job %d: %s", n, result.Stderr)
				}
			}
		})
	}
	submitting.Wait()
	m.Patience = 15 * time.Minute
	m.Eventually(func() error {
		if stuck := m.List("--state", "queued,starting,running"); len(stuck) > 0 {
			return fmt.Errorf("jobs are stuck: %+v", stuck)
		}
		return nil
	})
	m.Patience = harness.Patience
	stopKillingAgents()
	stopKillingTheScheduler()

	runs := map[string]int{}
	jobs := map[string]job.Status{}
	lost := 0
	for _, id := range m.lines("ran") {
		runs[id]++
	}
	for _, status := range m.List("--limit", "0") {
		jobs[status.ID] = status
	}
	for n := range total {
		id := fmt.Sprint("job", n)
		switch status, listed := jobs[id]; {
		case !listed && (acknowledged[n] || runs[id] > 0):
			t.Errorf("%s is lost: acknowledged %v, run %d times", id, acknowledged[n], runs[id])
		case !listed:
		case status.State == job.Failed && status.Reason == job.ReasonLost && runs[id] <= 1:
			lost++
		case runs[id] != 1 || status.ExitCode == nil || status.ExitStatus() != n%100:
			t.Errorf("%s ran %d times and is %s (%s: %s), exiting as %d", id, runs[id], status.State, status.Reason, status.Message, status.ExitStatus())
		}
	}
	t.Logf("%d of %d submits were recorded; %d agents were killed, and %d jobs ended as Lost", len(jobs), total, agentKills, lost)
	if lost > agentKills || lost == 0 || len(jobs) == total {
		t.Error("those figures do not fit together")
	}
	m.Await("every agent and job process to be gone", func() bool {
		return len(m.agents())+len(m.processes("environ", "SHARED="+m.shared, "STINT_JOB_ID=")) == 0
	})
	// What a killed submit was packing is collected only when it is too old to be a living one's.
	drafts, _ := filepath.Glob(m.LocalState("bundles", "draft-*"))
	for _, draft := range drafts {
		m.Check(os.Chtimes(draft, time.Time{}, time.Now().Add(-2*time.Hour)))
	}
	m.Stint("prune", "--older-than", "0", "--force")
	for _, folder := range []string{"private", "jobs", "bundles"} {
		if left, _ := os.ReadDir(m.LocalState(folder)); len(left) > 0 {
			t.Errorf("%d entries are left in %s, such as %s", len(left), folder, left[0].Name())
		}
	}
}
