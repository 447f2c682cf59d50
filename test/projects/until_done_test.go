//go:build e2e

package projects

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/internal/process/proc"
)

// failsOnItsNode stands in for a GPU that breaks before the fourth attempt, and stays broken.
const failsOnItsNode = `
if [ "$STINT_ATTEMPT" = 4 ]; then touch "$0/$SLURMD_NODENAME"; fi
if [ -e "$0/$SLURMD_NODENAME" ]; then echo "RuntimeError: CUDA error: uncorrectable ECC error encountered" >&2; exit 1; fi
exec "$@"`

// Between the submit and the job's end, the test runs Slurm's commands and never stint.
func TestTrainerRunsUntilDoneOnSlurm(t *testing.T) {
	t.Parallel()
	on := onSlurm(t, "finetune")
	var text strings.Builder
	for n := range 200 {
		fmt.Fprintln(&text, sentence(n))
	}
	on.Write("parcels.txt", text.String())
	r := &run{user: on.user}
	// With this grace period, a limit of two minutes is due at once.
	r.id = on.Submit(slices.Concat(on.flags, []string{"--until-done", "--set", "slurm.time=1h", "--grace", "100s", "--python-path", "src", "--",
		"sh", "-c", failsOnItsNode, scratch(t), "python", "-m", "finetune.train", "parcels.txt",
		"--steps", strconv.Itoa(finetuneSteps), "--workers", "2", "--save-on-sigterm"})...)
	on.Cleanup(func() {
		if on.Failed() {
			on.Logf("%s\n%s", on.Try("get", r.id), on.Try("logs", r.id, "--tail", "20"))
		}
		on.Try("rm", "--force", r.id)
	})
	number := on.Get(r.id).BackendID
	r.process = on.Start("sh", "-c", `while squeue --noheader --jobs "$0" | grep -q .; do sleep 1; done`, number)
	update := func(setting string) { on.Must("scontrol", "update", "JobId="+number, setting) }

	for attempt := 1; attempt <= 2; attempt++ {
		script := r.freezeInTraining(attempt)
		update("TimeLimit=2")
		r.process.Await("the time limit", func() bool { return !script.Alive() })
		update("TimeLimit=60")
	}

	r.freezeInTraining(3)
	on.Must("srun", "--nodes=2", "--gres=gpu:2", "true")
	time.Sleep(2 * time.Second) // slurmd refuses a job that starts in the second that it ended
	update("StartTime=now")     // in place of Slurm's two minutes
	r.process.Exits(0)

	r.WantAttempts(r.id, "TimedOut", "TimedOut", "Preempted", "NodeFault", "succeeded")
	attempts := r.Get(r.id).Attempts
	if !attempts[0].Progress.Made || !attempts[1].Progress.Made {
		t.Errorf("the checkpoints were not taken for progress: %+v", attempts[:2])
	}
	if node := attempts[3].Replicas[0].Node; attempts[4].Replicas[0].Node == node {
		t.Errorf("the last attempt went back to %s", node)
	}
	// Each attempt goes on from the very step at which the one before was stopped, so none is trained twice.
	step, trained := 0, 0
	for _, attempt := range []int{1, 2, 3, 5} {
		if step > 0 {
			r.wantResumed(attempt, step)
		}
		log := r.Stint("logs", r.id, "--attempt", strconv.Itoa(attempt))
		trained += strings.Count(log, "{'loss':")
		if stopped := regexp.MustCompile(`Stopping at step (\d+)`).FindStringSubmatch(log); stopped != nil {
			step, _ = strconv.Atoi(stopped[1])
		}
	}
	r.Equal(trained, finetuneSteps)
	r.Stint("pull", r.id)
	r.wantTrainedModel()
}

// freezeInTraining stops an attempt's script once it has taken a step. Whoever sends it SIGTERM also continues it.
func (r *run) freezeInTraining(attempt int) python {
	r.Helper()
	script := r.awaitPython(attempt, "finetune.train")
	logs := filepath.Join(slurmDir(r.T), "scratch*", "jobs", r.id, "attempts", strconv.Itoa(attempt), "*", "log")
	r.freezeWhen(script, "a step", func() bool {
		found, _ := filepath.Glob(logs)
		return slices.ContainsFunc(found, func(name string) bool {
			log, _ := os.ReadFile(name)
			return strings.Contains(string(log), "{'loss':")
		})
	})
	if workers := proc.Descendants(script.PID); len(workers) < 2 {
		r.Errorf("the script has %d data loader workers", len(workers))
	}
	return script
}
