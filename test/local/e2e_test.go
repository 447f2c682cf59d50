//go:build e2e

package local

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

// keepKillingTheScheduler lets each one run for up to the given milliseconds from when it takes its lock.
// That grows by a hundredth of the time that has passed, so that on a slow machine they still get work done.
func (m *machine) keepKillingTheScheduler(lifetime int) (stop func()) {
	done := make(chan struct{})
	kills := 0
	var killer sync.WaitGroup
	killer.Go(func() {
		for random, began := rand.New(rand.NewPCG(1, 2)), time.Now(); ; {
			id, found := m.Scheduler()
			select {
			case <-done:
				return
			case <-time.After(time.Duration(1+random.IntN(lifetime+int(time.Since(began).Milliseconds()/100))) * time.Millisecond):
			}
			if found && id.Signal(syscall.SIGKILL) == nil {
				kills++
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		killer.Wait()
		if m.Logf("the scheduler was killed %d times", kills); kills < 3 {
			m.Error("that is too few to tell")
		}
	})
}

func TestE2EEveryTrialRunsOnceWhileTheSchedulerIsKilled(t *testing.T) {
	m := newMachine(t, "slots: 4")
	var codes []string
	for code := range 120 {
		codes = append(codes, strconv.Itoa(code))
	}
	stopKilling := m.keepKillingTheScheduler(60)
	defer stopKilling()
	m.submit("sweep", `echo {{code}} >>"$SHARED/ran"; sleep 0.0$(({{code}} % 5)); exit {{code}}`, "--sweep", "code="+strings.Join(codes, ","))
	m.Try("wait", "sweep")
	stopKilling()
	if ran := slices.Sorted(slices.Values(m.lines("ran"))); !slices.Equal(ran, slices.Sorted(slices.Values(codes))) {
		t.Errorf("%d runs of %d trials: %q", len(ran), len(codes), ran)
	}
	for code, trial := range m.trials("sweep") {
		if trial.ExitCode == nil || *trial.ExitCode != code || trial.Attempt != 1 {
			t.Errorf("%s is %s (%s: %s) in attempt %d", trial.ID, trial.State, trial.Reason, trial.Message, trial.Attempt)
		}
	}
}

func TestE2EEveryJobRunsOnceWhileTheSchedulerIsKilled(t *testing.T) {
	const submitters, each = 20, 10
	m := newMachine(t, "slots: 6, gpus: 4")
	// A second job on a GPU would find its folder taken.
	script := `echo "$STINT_JOB_ID" >>"$SHARED/ran"; gpu="$SHARED/gpu$CUDA_VISIBLE_DEVICES"; mkdir "$gpu" || exit 200; sleep 0.02; rmdir "$gpu"; exit "$0"`

	stopKilling := m.keepKillingTheScheduler(60)
	defer stopKilling()
	var submitting sync.WaitGroup
	var ids []string
	for s := range submitters {
		for i := range each {
			ids = append(ids, fmt.Sprint("job", s*each+i))
		}
		submitting.Go(func() {
			for n := s * each; n < (s+1)*each; n++ {
				if r := m.Try("run", "-d", "--id", fmt.Sprint("job", n), "--gpus", "1", "--", "sh", "-c", script, strconv.Itoa(n%100)); r.Code != 0 {
					t.Errorf("submitting job %d: %s", n, r.Stderr)
				}
			}
		})
	}
	submitting.Wait()
	m.Try(append([]string{"wait"}, ids...)...)
	stopKilling()

	if ran := slices.Sorted(slices.Values(m.lines("ran"))); !slices.Equal(ran, slices.Sorted(slices.Values(ids))) {
		t.Errorf("%d runs of %d jobs: %q", len(ran), len(ids), ran)
	}
	jobs := m.List("--limit", "0")
	for _, status := range jobs {
		n, _ := strconv.Atoi(strings.TrimPrefix(status.ID, "job"))
		if status.ExitCode == nil || status.ExitStatus() != n%100 || status.Attempt != 1 {
			t.Errorf("%s is %s (%s: %s) in attempt %d, and exits as %d", status.ID, status.State, status.Reason, status.Message, status.Attempt, status.ExitStatus())
		}
	}
	if left, _ := os.ReadDir(m.LocalState("private")); len(jobs) != len(ids) || len(left) > 0 {
		t.Errorf("%d jobs are listed and %d environments are left", len(jobs), len(left))
	}
}

func TestE2EEachNotificationIsSentOnceWhileTheSchedulerIsKilled(t *testing.T) {
	m := newMachine(t, "slots: 4")
	var ids []string
	for i := range 40 {
		ids = append(ids, fmt.Sprintf("job%02d", i))
		m.submit(ids[i], "true", "--hold", "--notify", `echo "$STINT_JOB_ID" >>"$SHARED/sent"`)
	}
	stop := m.keepKillingTheScheduler(60)
	m.Stint(append([]string{"release"}, ids...)...)
	m.Stint(append([]string{"wait"}, ids...)...)
	stop()
	if sent := slices.Sorted(slices.Values(m.awaitLines("sent", len(ids)))); !slices.Equal(sent, ids) {
		t.Errorf("notifications were sent for %q", sent)
	}
}

func TestE2ETheSchedulerLeavesWhenIdle(t *testing.T) {
	m := newMachine(t, "")
	m.submit("first", "await go")
	scheduler := m.awaitScheduler()
	m.open("go")
	m.Await("the scheduler to leave", func() bool { return !scheduler.Alive() })
	m.Stint("run", "--", "true")
}

// fill takes all the space that is left on the state folder's disk.
func (m *machine) fill(name string) {
	if r := m.Exec("sh", "-c", `cat /dev/zero >>"$0"`, m.LocalState(name)); !strings.Contains(r.Stderr, "No space left") {
		m.Fatalf("filling the disk: %+v", r)
	}
}

func TestE2EAFullDiskRefusesTheSubmitAndDamagesNothing(t *testing.T) {
	m := newMachine(t, "")
	m.onSmallDisk("8m")
	m.Stint("run", "--id", "done", "--", "echo", "kept")
	m.Stint("run", "--id", "spare", "--", "true")
	m.submit("held", "echo released", "--hold")
	want := m.Stint("ls", "-o", "json")

	refuses := func() {
		t.Helper()
		m.refused("is full, so the job was not submitted", "run", "-d", "--", "true")
		m.Write("new.py", "print(1)")
		m.refused("is full, so the job was not submitted", "run", "-d", "--", "true")
		m.Check(os.Remove(filepath.Join(m.Project, "new.py")))
		if got := m.Stint("ls", "-o", "json"); got != want || m.Stint("logs", "done") != "kept\n" {
			t.Fatalf("the jobs or their logs have changed:\n%s", cmp.Diff(want, got))
		}
	}
	// An idle scheduler that left as the last user of the database would delete its log, and so make room.
	db := m.LocalDatabase()
	m.Check(db.QueryRow("SELECT count(*) FROM jobs").Scan(new(int)))
	m.fill("filler")
	refuses()
	m.Check(db.Close())
	m.fill("filler")
	// With no process holding the database open, even reading it needs space.
	if scheduler, found := m.Scheduler(); found {
		m.kill(scheduler)
	}
	m.Stint("ls")
	for range 2 {
		m.fill("filler")
		refuses()
	}
	m.fill("filler")
	m.Stint("rm", "spare")

	m.Check(os.Remove(m.LocalState("filler")))
	m.Stint("release", "held")
	m.Stint("wait", "held")

	// A job that fills the disk itself still ends, and removing it is the way out.
	if r := m.Try("run", "--id", "glutton", "--", "sh", "-c", "cat /dev/zero >model"); r.Code == 0 {
		t.Errorf("got %+v", r)
	}
	m.AwaitState("glutton", job.Failed)
	m.Stint("rm", "glutton")
	m.Stint("run", "--", "true")
}

// withPyTorch has the PyTorch example as the project, and a python3 that can run it.
func (m *machine) withPyTorch() *machine {
	harness.Need(m, "STINT_TESTBED")
	m.CopyIn("examples/pytorch")
	m.OnPath(filepath.Join(harness.Conda("pytorch"), "bin"))
	return m
}

func (m *machine) wantAccuracy(log string) {
	m.Helper()
	var accuracy float64
	if found := regexp.MustCompile(`test_accuracy=([0-9.]+)`).FindStringSubmatch(log); found != nil {
		accuracy, _ = strconv.ParseFloat(found[1], 64)
	}
	if accuracy <= 0.9 {
		m.Errorf("the accuracy is not over 90%%:\n%s", log)
	}
}

func TestE2EThePyTorchExampleLearns(t *testing.T) {
	m := newMachine(t, "").withPyTorch()
	m.wantAccuracy(m.Stint("run", "--id", "digits", "-f", "job.yaml"))
	if info, err := os.Stat(filepath.Join(m.Project, "stint-out", "digits", "model.pt")); err != nil || info.Size() == 0 {
		t.Errorf("no model came back: %v", err)
	}
}

func TestE2EThePyTorchExampleResumesAfterAPreemption(t *testing.T) {
	m := newMachine(t, "slots: 1, preemption: true").withPyTorch()
	// Only the first attempt dawdles, and it cannot finish before it is preempted.
	m.submit("digits", `[ "$STINT_ATTEMPT" = 1 ] && exec python3 train.py --epochs 1000 --pause 2; exec python3 train.py`)
	m.Await("the first epoch", func() bool { return strings.Contains(m.Stint("logs", "digits"), "epoch=1 ") })
	m.Stint("run", "--priority", "1", "--", "true")
	m.Stint("wait", "digits")
	m.WantAttempts("digits", "Preempted", "succeeded")
	first := m.Stint("logs", "digits", "--attempt", "1")
	second := m.Stint("logs", "digits", "--attempt", "2")
	if !strings.Contains(first, "epoch=1 ") || !strings.Contains(second, "resumed from epoch") || strings.Contains(second, "epoch=1 ") {
		t.Errorf("attempt 1 printed\n%s\nand attempt 2\n%s", first, second)
	}
	m.wantAccuracy(second)
}
