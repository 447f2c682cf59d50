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

	"github.com/stintml/stint"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

const timedOut = `echo "$name: error: Socket timed out on send/recv operation" >&2; exit 1`

func TestBusyControllerIsWaitedFor(t *testing.T) {
	t.Parallel()
	u := direct(t)
	calls := u.wrap(`if [ $name = sbatch ] && [ $n -le 6 ]; then ` + timedOut + `; fi`)
	started := time.Now()
	id := u.submit("--hold", "--", "true")
	if took := time.Since(started); took < 5*time.Second {
		t.Errorf("%q took %v, so it did not back off", calls(), took)
	}
	if states := u.slurmJobs(id); len(states) != 1 {
		t.Errorf("Slurm has %q", states)
	}
}

func TestLostReplyMakesOneJob(t *testing.T) {
	t.Parallel()
	u := direct(t)
	u.wrap(`if [ $name = sbatch ]; then $real "$@" >/dev/null; ` + timedOut + `; fi`)
	held := u.submit("--hold", "--", "true")
	ran := u.submit("--", "echo", "once")
	u.WantState(held, job.Held, "")
	if out := u.Stint("logs", "-f", ran); out != "once\n" || len(u.slurmJobs(held)) != 1 || len(u.slurmJobs(ran)) != 1 {
		t.Errorf("the output is %q, and Slurm has %q and %q", out, u.slurmJobs(held), u.slurmJobs(ran))
	}
}

func TestSecondCopyOfAJobDoesNothing(t *testing.T) {
	t.Parallel()
	u := direct(t)
	id := u.submit("--hold", "--", "echo", "once")
	agents, err := os.ReadDir(filepath.Join(u.storage, "agents"))
	harness.Check(t, err)
	// As when a request that had timed out reaches the controller after all.
	late := u.Must("sh", "-c", `cd "$0" && sbatch --parsable "jobs/$1/batch.sh" "$PWD/agents/$2"`, u.storage, id, agents[0].Name())
	u.Must("scontrol", "release", late)
	u.Await("the copy to end", func() bool { return slices.Contains(u.slurmJobs(id), "FAILED") })
	u.WantState(id, job.Held, "")
}

func TestHistoryOutlastsSlurmsMemory(t *testing.T) {
	t.Parallel()
	u := direct(t)
	// A cluster of its own, since the controller loses every job.
	dir := u.ownCluster("second")

	waiting := u.submit("--hold", "--", "true")
	failed := u.submit("--", "sh", "-c", "echo kept; exit 7")
	outside := u.submit("--hold", "--", "true")
	u.Fails(7, "wait", failed)
	u.Must("scancel", u.Get(outside).BackendID)
	u.WantState(outside, job.Cancelled, job.ReasonCancelled)
	number := u.Get(waiting).BackendID
	u.Await("Slurm to finish", func() bool { return slices.Equal(u.slurmJobs(failed), []string{"FAILED"}) })
	u.testbed("forget", dir)
	if other := u.Must("sbatch", "--parsable", "--hold", "--wrap", "true"); other != number {
		t.Fatalf("the next job is %s, and was to take %s again", other, number)
	}

	u.WantState(waiting, job.Unknown, "")
	u.Fails(job.ExitStint, "wait", waiting)
	u.WantState(outside, job.Cancelled, job.ReasonCancelled)
	u.Fails(7, "wait", failed)
	u.Contains(u.Stint("logs", failed), "kept")
	u.Stint("cancel", waiting)
	u.Stint("rm", waiting)
	if state := u.Must("squeue", "-h", "-t", "all", "-j", number, "-o", "%T"); state != "PENDING" {
		t.Errorf("the job that took its number is %s", state)
	}
}

func TestSubmittingFromInsideAJob(t *testing.T) {
	t.Parallel()
	u := direct(t)
	u.Export("SBATCH_TIMELIMIT=1", "SQUEUE_STATES=PD", "CALLERS=own")
	inner := `echo "$SLURM_JOB_NAME $SLURM_JOB_NUM_NODES [$SLURM_CPUS_PER_TASK$SBATCH_TIMELIMIT$CALLERS] $SLURM_CONF"`
	outer := u.Exec("srun", "--job-name=outer", "--nodes=2", "--cpus-per-task=2", "sh", "-c", `[ $SLURM_PROCID != 0 ] || "$@"`, "sh",
		u.StintPath(), "run", "--name", "inner", "--", "sh", "-c", inner)
	outer.Exits(0).Prints("inner 1 [] " + os.Getenv("SLURM_CONF") + "\n")
}

func TestFollowingManyJobsCostsNoMoreCalls(t *testing.T) {
	t.Parallel()
	u := direct(t)
	var ids []string
	client := u.client()
	for range 20 {
		j, err := client.Submit(t.Context(), job.Spec{Command: job.Args("true"), NoWorkdir: true, Hold: true}, stint.SubmitOptions{})
		harness.Check(t, err)
		ids = append(ids, j.ID())
	}
	calls := u.wrap("")
	started := time.Now()
	u.Try(append([]string{"wait", "--timeout", "6s"}, ids...)...) // it times out
	n := len(calls())
	most := 1 + int(time.Since(started)/time.Second)
	if n == 0 || n > most {
		t.Errorf("%d calls in %v", n, time.Since(started))
	}
	before := len(calls())
	if listed := u.Stint("ls"); strings.Count(listed, "held") != len(ids) || len(calls()) != before+1 {
		t.Errorf("%q listed:\n%s", calls()[before:], listed)
	}
}

func TestWhyAndWhoHoldsTheGPUs(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	long := u.submit("--queue", "short", "--timeout", "1h", "--", "true")
	after := u.submit("--after", long, "--", "true")
	u.Says("why "+long, "more time than its partition allows")
	u.Contains(u.Stint("why", long, "-o", "json"), "PartitionTimeLimit", `"permanent": true`, "allows 10m")
	u.Contains(u.Stint("why", after), "waits for "+long)
	wide := u.submit("--nodes", "5", "--", "true")
	u.Says("why "+wide, "cannot fit: it asks for 5 nodes")
	u.Stint("cancel", long, wide)
	u.WantState(after, job.Skipped, job.ReasonDependencyFailed)

	gpus.Lock()
	defer gpus.Unlock()
	holder := u.submit("--nodes", "2", "--gpus", "2", "--", "sh", "-c", `echo "sees $CUDA_VISIBLE_DEVICES"; sleep 600`)
	u.awaitOutput(holder, "sees 0,1")
	waiter := u.submit("--sweep", "n=1,2,3", "--gpus", "1", "--", "echo", "{{n}}")
	u.Says("why "+waiter, "4 of 4 GPUs")
	u.Contains(u.Stint("queues"), "gpus 4/4")
	client := u.client()
	nodes, err := client.Nodes(t.Context())
	harness.Check(t, err)
	for _, node := range nodes {
		if node.GPUs != 2 || *node.GPUsBusy != 2 || node.GPUType != "fake" || len(node.Holders) != 1 || node.Holders[0].Job != holder || node.Holders[0].GPUs != 2 {
			t.Errorf("node: %+v", node)
		}
	}

	u.Stint("hold", job.TrialID(waiter, 1))
	u.Stint("cancel", job.TrialID(waiter, 2))
	u.Stint("cancel", holder)
	u.Stint("wait", job.TrialID(waiter, 0))
	if counts := fmt.Sprint(u.Get(waiter).Sweep.Counts); len(nodes) != 2 || counts != "map[cancelled:1 held:1 succeeded:1]" {
		t.Errorf("%d nodes, and the trials are %s", len(nodes), counts)
	}
	u.Stint("release", waiter)
	u.Stint("wait", job.TrialID(waiter, 1))
}

func TestFailedStepIsExplained(t *testing.T) {
	t.Parallel()
	u := newUser(t, map[string]any{"container": "pyxis"}) // which this cluster does not have
	out := u.Try("doctor").Exits(1).Stdout
	u.Contains(out, "runs Slurm", "Pyxis is not installed")
	id := u.submit("--image", "example.org/team/image:1", "--", "true")
	u.Fails(job.ExitStint, "wait", id)
	u.Contains(u.WantState(id, job.Failed, job.ReasonSetupFailed).Message, "--container-image=example.org#team/image:1")
}
