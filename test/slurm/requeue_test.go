//go:build e2e

package slurm

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
)

// savesOnTerm takes some seconds to save when it is told to stop, and exits 0. It ends at once if it finds that save.
const savesOnTerm = `
if [ -f "$STINT_CHECKPOINT_DIR/saved" ]; then echo resumed; exit; fi
trap 'trap "" TERM; sleep 3; touch "$STINT_CHECKPOINT_DIR/saved"; exit 0' TERM
echo working; while :; do sleep 0.2; done`

func TestPyTorchResumesOnTwoNodes(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	id := u.submit("--workdir", filepath.Join(testbin.Root(t), "examples", "pytorch"), "--nodes", "2", "--framework", "pytorch",
		"--conda", harness.Conda("pytorch"),
		"--setup", `export PAUSE=$([ "$STINT_ATTEMPT" = 1 ] && echo 3 || echo 0)`, "--", "sh", "-c", `exec python train.py --pause "$PAUSE"`)
	u.awaitOutput(id, "epoch=1 ")
	slurmID := u.Get(id).BackendID
	u.Must("scontrol", "requeue", slurmID)
	u.Await("the requeue", func() bool { return slices.Equal(u.slurmJobs(id), []string{"PENDING"}) })
	time.Sleep(2 * time.Second) // slurmd refuses a job that starts in the second that it ended
	u.Must("scontrol", "update", "JobId="+slurmID, "StartTime=now")

	u.Contains(u.Stint("logs", "-f", id), "resumed from epoch", "epoch=12 ", "world=2", "test_accuracy=0.9")
	u.Stint("wait", id)
	u.WantAttempts(id, "Preempted", "succeeded")
	if replicas := u.Get(id).Replicas; len(replicas) != 2 || replicas[0].Node == replicas[1].Node {
		t.Errorf("the replicas are %+v", replicas)
	}
	u.Stint("pull", id, "--to", "out")
	if model := u.Read("out/model.pt"); len(model) < 30_000 {
		t.Errorf("the model has %d bytes", len(model))
	}
}

func TestStoppingTrials(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	id := u.submit("--sweep", "n=0,1,2,3,4", "--max-parallel", "2", "--", "sh", "-c", savesOnTerm+" # {{n}}")
	counts := func() string { return fmt.Sprint(u.Get(id).Sweep.Counts) }
	u.awaitOutput(job.TrialID(id, 0), "working")
	u.awaitOutput(job.TrialID(id, 1), "working")
	u.Stint("cancel", job.TrialID(id, 3), job.TrialID(id, 0))
	u.awaitOutput(job.TrialID(id, 2), "working")
	u.Await("one to wait and two to run", func() bool { return counts() == "map[cancelled:2 queued:1 running:2]" })
	u.Stint("cancel", id)
	u.Fails(job.ExitCancelled, "wait", id)
	if saved, _ := filepath.Glob(filepath.Join(filepath.Dir(u.storage), "*", "jobs", "*", "checkpoints", "saved")); len(saved) != 3 {
		t.Errorf("these trials had time to save: %q", saved)
	}

	id = u.submit("--sweep", "n=0,1,2", "--hold", "--", "echo", "{{n}}")
	u.Must("scancel", u.Get(id).BackendID)
	if got := counts(); got != "map[cancelled:3]" {
		t.Errorf("after scancel the trials are %s", got)
	}
}

func TestSuspendedAgentIsCancelled(t *testing.T) {
	t.Parallel()
	u := direct(t)
	mark := filepath.Join(sharedFolder(t), "suspended")
	id := u.submit("--", "sh", "-c", `kill -STOP $SLURM_TASK_PID $PPID; : >"$0"; sleep 600`, mark)
	u.Await("the suspension", func() bool { return u.Exists(mark) })
	u.Stint("cancel", id)
	u.Fails(job.ExitCancelled, "wait", "--timeout", "2m", id)
}

// When a node dies, nothing of the job can leave a record, and Slurm requeues it whatever its policy.
func TestRequeueAfterALostNodeFollowsThePolicy(t *testing.T) {
	t.Parallel()
	u := direct(t)
	const dies = `[ "$STINT_ATTEMPT" = 1 ] || exit 0
		batch=$(grep -lsz "^slurm-batch$" /proc/[0-9]*/cmdline | xargs grep -lsF "/jobs/$STINT_JOB_ID/" | cut -d/ -f3)
		kill -STOP $batch $SLURM_TASK_PID $PPID; kill -9 $batch $SLURM_TASK_PID $PPID`
	once := u.submit("--", "sh", "-c", dies)
	again := u.submit("--retries", "1", "--", "sh", "-c", dies)
	for id, state := range map[string]string{once: "FAILED", again: "COMPLETED"} {
		u.Await("it to die", func() bool { return slices.Equal(u.slurmJobs(id), []string{"FAILED"}) })
		number, err := os.ReadFile(filepath.Join(u.storage, "jobs", id, "slurm-id"))
		harness.Check(t, err)
		time.Sleep(2 * time.Second) // slurmd refuses a job that starts in the second that it ended
		u.Must("sh", "-ec", `scontrol requeue $0; scontrol update JobId=$0 StartTime=now`, strings.TrimSpace(string(number)))
		u.Await("it to end", func() bool { return slices.Equal(u.slurmJobs(id), []string{state}) })
	}
	u.WantAttempts(once, "Lost")
	u.WantAttempts(again, "Lost", "succeeded")
}

func TestSweepIsOneArrayAndAnnouncedOnce(t *testing.T) {
	t.Parallel()
	u := direct(t)
	u.Export("TOKEN=hush")
	told := filepath.Join(u.Project, "told")
	id := u.submit("--sweep", "n=0,1,2", "--retries", "1", "--secret", "TOKEN", "--notify", "cat >>"+told+"; echo >>"+told,
		"--", "sh", "-c", `echo "trial {{n}} attempt $STINT_ATTEMPT"; [ {{n}} != 2 ] || [ "$STINT_ATTEMPT" = 2 ]`)
	u.Await("the notification", func() bool { return u.Exists(told) })
	if _, err := os.Stat(filepath.Join(u.storage, "jobs", id, "private.json")); err == nil {
		t.Error("the secrets outlived the sweep")
	}
	u.Await("Slurm to finish", func() bool { return slices.Equal(u.slurmJobs(id), []string{"COMPLETED", "COMPLETED", "COMPLETED"}) })
	if text := u.Read("told"); strings.Count(text, `"sweep"`) != 1 || !strings.Contains(text, `"succeeded"`) {
		t.Errorf("the notification is %s", text)
	}
	// Requeueing the last task, which has the array's own number, must leave the others alone.
	u.WantAttempts(job.TrialID(id, 0), "succeeded")
	u.WantAttempts(job.TrialID(id, 2), "Error", "succeeded")
}
