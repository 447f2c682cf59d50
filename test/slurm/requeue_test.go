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
	"github.com/stintml/stint/test/harness/testbin"
)

// savesOnTerm takes some seconds to save when it is told to stop, and exits 0. It ends at once if it finds that save.
const savesOnTerm = `
if [ -f "$STINT_CHECKPOINT_DIR/saved" ]; then echo resumed; exit; fi
trap 'trap "" TERM; sleep 3; touch "$STINT_CHECKPOINT_DIR/saved"; exit 0' TERM
echo working; while :; do sleep 0.2; done`

func TestTimeLimitRequeuesWithNoClient(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	args := []string{"--set", "slurm.time=10m", "--grace", "100s", "--", "sh", "-c", savesOnTerm}
	again := u.submit(append([]string{"--retries", "1"}, args...)...)
	once := u.submit(args...)
	for _, id := range []string{again, once} {
		u.awaitOutput(id, "working")
		u.slurm("scontrol", "update", "JobId="+u.get(id).BackendID, "TimeLimit=2") // so that the warning is due
	}
	u.awaitOutput(again, "resumed")
	u.stint("wait", again)
	u.wantAttempts(again, job.ReasonTimedOut, "")
	u.exits(job.ExitTimedOut, "wait", once)
	u.wantAttempts(once, job.ReasonTimedOut)
	u.stint("pull", once, "--checkpoint", "--to", "kept")
	u.read("kept/saved")
}

func TestPreemptionRequeues(t *testing.T) {
	t.Parallel()
	gpus.Lock()
	defer gpus.Unlock()
	u := overSSH(t)
	id := u.submit("--queue", "spot", "--nodes", "2", "--gpus", "2", "--", "sh", "-c", savesOnTerm)
	u.awaitOutput(id, "working")
	slurmID := u.get(id).BackendID
	u.stint("run", "--gpus", "1", "--", "true")
	if status := u.get(id); status.State != job.Queued || status.Attempt != 1 {
		t.Errorf("after its preemption the job is %s in attempt %d", status.State, status.Attempt)
	}
	u.slurm("scontrol", "update", "JobId="+slurmID, "StartTime=now") // in place of Slurm's two minutes
	u.stint("wait", id)
	u.wantAttempts(id, job.ReasonPreempted, "")
	wantAll(t, u.stint("logs", id, "--attempt", "2"), "resumed")
}

func TestPyTorchResumesOnTwoNodes(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	id := u.submit("--workdir", filepath.Join(testbin.Root(t), "examples", "pytorch"), "--nodes", "2", "--framework", "pytorch",
		"--conda", condaPrefix("pytorch"), "-e", "GLOO_SOCKET_IFNAME=lo",
		"--setup", `export PAUSE=$([ "$STINT_ATTEMPT" = 1 ] && echo 3 || echo 0)`, "--", "sh", "-c", `exec python train.py --pause "$PAUSE"`)
	u.awaitOutput(id, "epoch=1 ")
	slurmID := u.get(id).BackendID
	u.slurm("scontrol", "requeue", slurmID)
	eventually(t, "the requeue", func() bool { return slices.Equal(u.slurmJobs(id), []string{"PENDING"}) })
	time.Sleep(2 * time.Second) // slurmd refuses a job that starts in the second that it ended
	u.slurm("scontrol", "update", "JobId="+slurmID, "StartTime=now")

	wantAll(t, u.stint("logs", "-f", id), "resumed from epoch", "epoch=12 ", "world=2", "test_accuracy=0.9")
	u.stint("wait", id)
	u.wantAttempts(id, job.ReasonPreempted, "")
	if replicas := u.get(id).Replicas; len(replicas) != 2 || replicas[0].Node == replicas[1].Node {
		t.Errorf("the replicas are %+v", replicas)
	}
	u.stint("pull", id, "--to", "out")
	if model := u.read("out/model.pt"); len(model) < 30_000 {
		t.Errorf("the model has %d bytes", len(model))
	}
}

func TestScancelIsNotTakenForAPreemption(t *testing.T) {
	t.Parallel()
	u := direct(t)
	u.env = append(u.env, "TOKEN=hush")
	id := u.submit("--secret", "TOKEN", "--", "sh", "-c", savesOnTerm)
	u.awaitOutput(id, "working")
	u.slurm("scancel", u.get(id).BackendID)
	u.exits(job.ExitCancelled, "wait", id)
	if states := u.slurmJobs(id); !slices.Equal(states, []string{"CANCELLED"}) {
		t.Errorf("Slurm has the job as %q", states)
	}
	if _, err := os.Stat(filepath.Join(u.storage, "jobs", id, "private.json")); err == nil {
		t.Error("the secrets were kept")
	}
}

func TestStoppingTrials(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	id := u.submit("--sweep", "n=0,1,2,3,4", "--max-parallel", "2", "--", "sh", "-c", savesOnTerm+" # {{n}}")
	counts := func() string { return fmt.Sprint(u.get(id).Sweep.Counts) }
	u.awaitOutput(job.TrialID(id, 0), "working")
	u.awaitOutput(job.TrialID(id, 1), "working")
	u.stint("cancel", job.TrialID(id, 3), job.TrialID(id, 0))
	u.awaitOutput(job.TrialID(id, 2), "working")
	eventually(t, "one to wait and two to run", func() bool { return counts() == "map[cancelled:2 queued:1 running:2]" })
	u.stint("cancel", id)
	u.exits(job.ExitCancelled, "wait", id)
	if saved, _ := filepath.Glob(filepath.Join(filepath.Dir(u.storage), "*", "jobs", "*", "checkpoints", "saved")); len(saved) != 3 {
		t.Errorf("these trials had time to save: %q", saved)
	}

	id = u.submit("--sweep", "n=0,1,2", "--hold", "--", "echo", "{{n}}")
	u.slurm("scancel", u.get(id).BackendID)
	if got := counts(); got != "map[cancelled:3]" {
		t.Errorf("after scancel the trials are %s", got)
	}
}

// killsItsAgents ends both of the agent's processes, which are the task's, in its first attempt.
const killsItsAgents = `echo made >result; [ "$STINT_ATTEMPT" = 1 ] && kill -9 $SLURM_TASK_PID $PPID; true`

func TestKilledAgent(t *testing.T) {
	t.Parallel()
	u := direct(t)
	lost := u.submit("--", "sh", "-c", killsItsAgents)
	retried := u.submit("--retries", "1", "--", "sh", "-c", killsItsAgents)
	u.exits(job.ExitStint, "wait", lost)
	if status := u.wantState(lost, job.Failed, job.ReasonLost); !status.Unpulled {
		t.Error("its results are not marked as waiting")
	}
	u.stint("pull", lost, "--to", "out")
	u.read("out/result")
	u.stint("wait", retried)
	u.wantAttempts(retried, job.ReasonLost, "")
}

// This cluster does not track processes with cgroups, so Slurm loses sight of those whose parent has died.
func TestAKilledAgentLeavesNothingBesideTheNextAttempt(t *testing.T) {
	t.Parallel()
	u := direct(t)
	const script = `[ "$STINT_ATTEMPT" = 1 ] || exec flock --nonblock held true
		exec 9>held; flock 9; kill -STOP $SLURM_TASK_PID $PPID; kill -9 $PPID $SLURM_TASK_PID; exec sleep 120`
	id := u.submit("--retries", "1", "--", "sh", "-c", script)
	u.stint("wait", id)
	u.wantAttempts(id, job.ReasonLost, "")
}

func TestSuspendedAgentIsCancelled(t *testing.T) {
	t.Parallel()
	u := direct(t)
	mark := filepath.Join(sharedFolder(t), "suspended")
	id := u.submit("--", "sh", "-c", `kill -STOP $SLURM_TASK_PID $PPID; : >"$0"; sleep 600`, mark)
	eventually(t, "the suspension", func() bool {
		_, err := os.Stat(mark)
		return err == nil
	})
	u.stint("cancel", id)
	u.exits(job.ExitCancelled, "wait", "--timeout", "2m", id)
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
		eventually(t, "it to die", func() bool { return slices.Equal(u.slurmJobs(id), []string{"FAILED"}) })
		number, err := os.ReadFile(filepath.Join(u.storage, "jobs", id, "slurm-id"))
		check(t, err)
		time.Sleep(2 * time.Second) // slurmd refuses a job that starts in the second that it ended
		u.slurm("sh", "-ec", `scontrol requeue $0; scontrol update JobId=$0 StartTime=now`, strings.TrimSpace(string(number)))
		eventually(t, "it to end", func() bool { return slices.Equal(u.slurmJobs(id), []string{state}) })
	}
	u.wantAttempts(once, job.ReasonLost)
	u.wantAttempts(again, job.ReasonLost, "")
}

func TestSweepIsOneArrayAndAnnouncedOnce(t *testing.T) {
	t.Parallel()
	u := direct(t)
	u.env = append(u.env, "TOKEN=hush")
	told := filepath.Join(u.project, "told")
	id := u.submit("--sweep", "n=0,1,2", "--retries", "1", "--secret", "TOKEN", "--notify", "cat >>"+told+"; echo >>"+told,
		"--", "sh", "-c", `echo "trial {{n}} attempt $STINT_ATTEMPT"; [ {{n}} != 2 ] || [ "$STINT_ATTEMPT" = 2 ]`)
	eventually(t, "the notification", func() bool {
		_, err := os.Stat(told)
		return err == nil
	})
	if _, err := os.Stat(filepath.Join(u.storage, "jobs", id, "private.json")); err == nil {
		t.Error("the secrets outlived the sweep")
	}
	eventually(t, "Slurm to finish", func() bool { return slices.Equal(u.slurmJobs(id), []string{"COMPLETED", "COMPLETED", "COMPLETED"}) })
	if text := u.read("told"); strings.Count(text, `"sweep"`) != 1 || !strings.Contains(text, `"succeeded"`) {
		t.Errorf("the notification is %s", text)
	}
	// Requeueing the last task, which has the array's own number, must leave the others alone.
	u.wantAttempts(job.TrialID(id, 0), "")
	u.wantAttempts(job.TrialID(id, 2), job.ReasonError, "")
}
