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
	"github.com/stintml/stint/test/harness/testbin"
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
	u.wantState(held, job.Held, "")
	if out := u.stint("logs", "-f", ran); out != "once\n" || len(u.slurmJobs(held)) != 1 || len(u.slurmJobs(ran)) != 1 {
		t.Errorf("the output is %q, and Slurm has %q and %q", out, u.slurmJobs(held), u.slurmJobs(ran))
	}
}

func TestSecondCopyOfAJobDoesNothing(t *testing.T) {
	t.Parallel()
	u := direct(t)
	id := u.submit("--hold", "--", "echo", "once")
	agents, err := os.ReadDir(filepath.Join(u.storage, "agents"))
	check(t, err)
	// As when a request that had timed out reaches the controller after all.
	late := u.slurm("sh", "-c", `cd "$0" && sbatch --parsable "jobs/$1/batch.sh" "$PWD/agents/$2"`, u.storage, id, agents[0].Name())
	u.slurm("scontrol", "release", late)
	eventually(t, "the copy to end", func() bool { return slices.Contains(u.slurmJobs(id), "FAILED") })
	u.wantState(id, job.Held, "")
}

func TestRefusedJobLeavesNothing(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	wantAll(t, u.refused("--gpus", "3", "--", "true"), "Requested node configuration is not available", "never fit", "2 GPUs of type fake")
	wantAll(t, u.refused("--queue", "nope", "--", "true"), "nope", "one of main, short, spot")
	wantAll(t, u.refused("--priority", "5", "--", "true"), "negative")
	if left, err := os.ReadDir(filepath.Join(u.storage, "jobs")); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestHistoryOutlastsSlurmsMemory(t *testing.T) {
	t.Parallel()
	u := direct(t)
	// A cluster of its own, since the controller loses every job.
	dir := u.ownCluster("second")

	waiting := u.submit("--hold", "--", "true")
	failed := u.submit("--", "sh", "-c", "echo kept; exit 7")
	outside := u.submit("--hold", "--", "true")
	u.exits(7, "wait", failed)
	u.slurm("scancel", u.get(outside).BackendID)
	u.wantState(outside, job.Cancelled, job.ReasonCancelled)
	number := u.get(waiting).BackendID
	eventually(t, "Slurm to finish", func() bool { return slices.Equal(u.slurmJobs(failed), []string{"FAILED"}) })
	u.testbed("forget", dir)
	if other := u.slurm("sbatch", "--parsable", "--hold", "--wrap", "true"); other != number {
		t.Fatalf("the next job is %s, and was to take %s again", other, number)
	}

	u.wantState(waiting, job.Unknown, "")
	u.exits(job.ExitStint, "wait", waiting)
	u.wantState(outside, job.Cancelled, job.ReasonCancelled)
	u.exits(7, "wait", failed)
	wantAll(t, u.stint("logs", failed), "kept")
	u.stint("cancel", waiting)
	u.stint("rm", waiting)
	if state := u.slurm("squeue", "-h", "-t", "all", "-j", number, "-o", "%T"); state != "PENDING" {
		t.Errorf("the job that took its number is %s", state)
	}
}

func TestSubmittingFromInsideAJob(t *testing.T) {
	t.Parallel()
	u := direct(t)
	u.env = append(u.env, "SBATCH_TIMELIMIT=1", "SQUEUE_STATES=PD", "CALLERS=own")
	inner := `echo "$SLURM_JOB_NAME $SLURM_JOB_NUM_NODES [$SLURM_CPUS_PER_TASK$SBATCH_TIMELIMIT$CALLERS] $SLURM_CONF"`
	out := u.slurm("srun", "--job-name=outer", "--nodes=2", "--cpus-per-task=2", "sh", "-c", `[ $SLURM_PROCID != 0 ] || "$@"`, "sh",
		filepath.Join(testbin.Dir(t), "stint"), "run", "--name", "inner", "--", "sh", "-c", inner)
	wantAll(t, out, "inner 1 [] "+os.Getenv("SLURM_CONF")+"\n")
}

func TestFollowingManyJobsCostsNoMoreCalls(t *testing.T) {
	t.Parallel()
	u := direct(t)
	var ids []string
	client := u.client()
	for range 20 {
		j, err := client.Submit(t.Context(), job.Spec{Command: job.Args("true"), NoWorkdir: true, Hold: true}, stint.SubmitOptions{})
		check(t, err)
		ids = append(ids, j.ID())
	}
	calls := u.wrap("")
	started := time.Now()
	wait := u.command("stint", append([]string{"wait", "--timeout", "6s"}, ids...)...)
	_ = wait.Run() // it times out
	if n, most := len(calls()), 1+int(time.Since(started)/time.Second); n == 0 || n > most {
		t.Errorf("%d calls in %v", n, time.Since(started))
	}
	before := len(calls())
	if listed := u.stint("ls"); strings.Count(listed, "held") != len(ids) || len(calls()) != before+1 {
		t.Errorf("%q listed:\n%s", calls()[before:], listed)
	}
}

func TestOptionsReachSlurm(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	u.write("job.yaml", `
command: [true]
queue: short
timeout: 10m
priority: -5
hold: true
resources: {cpus: 1.5, memory: 1Gi, disk: 100Mi, gpus: 1, gpuType: fake}
slurm: {account: lab, options: [--mail-type=END]}`)
	id := u.submit("-f", "job.yaml")
	show := func() string { return u.slurm("scontrol", "show", "job", u.get(id).BackendID) }
	// The margin on the timeout would have taken it over the partition's limit.
	wantAll(t, show(), "Partition=short", "TimeLimit=00:10:00", "Nice=5", "CPUs/Task=2", "MinMemoryNode=1G", "MinTmpDiskNode=100M",
		"gpu:fake:1", "Account=lab", "MailType=END", "Reason=JobHeldUser")
	u.stint("priority", id, "--", "-9")
	if wantAll(t, show(), "Nice=9"); u.get(id).Priority != -9 {
		t.Errorf("the priority is %d", u.get(id).Priority)
	}
}

func TestConstraintAndReservationChooseTheNode(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	node := func(setting string) string {
		return u.stint("run", "--no-workdir", "--set", setting, "--", "sh", "-c", "echo $SLURMD_NODENAME $SLURM_JOB_RESERVATION")
	}
	if got := node("slurm.constraint=any&isn2") + node("slurm.constraint=isn1"); got != "n2\nn1\n" {
		t.Errorf("the jobs ran on %q", got)
	}
	wantAll(t, u.refused("--set", "slurm.constraint=absent", "--", "true"), "Invalid feature", "slurm.constraint")
	wantAll(t, u.refused("--set", "slurm.reservation=absent", "--", "true"), "reservation is invalid", "slurm.reservation")

	// A few cores, so that the other tests keep the rest.
	u.slurm("scontrol", "create", "reservation", "ReservationName=ours", "Users=stint-test", "StartTime=now", "Duration=60", "Nodes=n2", "CoreCnt=2", "Flags=IGNORE_JOBS")
	if got := node("slurm.reservation=ours"); got != "n2 ours\n" {
		t.Errorf("the job ran on %q", got)
	}
	eventually(t, "the job to leave the reservation", func() bool { return u.command("scontrol", "delete", "ReservationName=ours").Run() == nil })
}

func TestRolesThatDifferInResources(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	u.write("job.yaml", `
command: |
  echo "$STINT_ATTEMPT $STINT_ROLE $STINT_RANK gpus=[$CUDA_VISIBLE_DEVICES]"
  [ $STINT_ATTEMPT = 2 ] || [ $STINT_ROLE != ps ] || { sleep 1; exit 3; }
  sleep 600
retries: 1
retry: {backoff: 0s}
hold: true
roles:
  worker: {resources: {cpus: 2, gpus: 1}}
  ps: {resources: {cpus: 3}}`)
	gpus.Lock()
	defer gpus.Unlock()
	id := u.submit("-f", "job.yaml")
	u.wantState(id, job.Held, "")
	u.stint("release", id)
	for _, line := range []string{"2 worker 0 gpus=[0]", "2 ps 1 gpus=[]"} {
		u.awaitOutput(id, line)
	}
	wantAll(t, u.slurm("squeue", "-h", "-j", u.get(id).BackendID, "-o", "%i has %C"), "+0 has 2", "+1 has 3")
	wantAll(t, u.stint("exec", id, "--replica", "ps-0", "--", "printenv", "STINT_ROLE"), "ps")
	u.stint("cancel", id)
	u.exits(130, "wait", id)
	u.wantAttempts(id, job.ReasonError, job.ReasonCancelled)
	eventually(t, "both components to end", func() bool { return !slices.Contains(u.slurmJobs(id), "RUNNING") })
}

func TestWhyAndWhoHoldsTheGPUs(t *testing.T) {
	t.Parallel()
	u := overSSH(t)
	long := u.submit("--queue", "short", "--timeout", "1h", "--", "true")
	after := u.submit("--after", long, "--", "true")
	eventually(t, "the reason", func() bool { return strings.Contains(u.stint("why", long), "more time than its partition allows") })
	wantAll(t, u.stint("why", long, "-o", "json"), "PartitionTimeLimit", `"permanent": true`, "allows 10m")
	wantAll(t, u.stint("why", after), "waits for "+long)
	wide := u.submit("--nodes", "5", "--", "true")
	eventually(t, "the reason", func() bool { return strings.Contains(u.stint("why", wide), "cannot fit: it asks for 5 nodes") })
	u.stint("cancel", long, wide)
	u.wantState(after, job.Skipped, job.ReasonDependencyFailed)

	gpus.Lock()
	defer gpus.Unlock()
	holder := u.submit("--nodes", "2", "--gpus", "2", "--", "sh", "-c", `echo "sees $CUDA_VISIBLE_DEVICES"; sleep 600`)
	u.awaitOutput(holder, "sees 0,1")
	waiter := u.submit("--sweep", "n=1,2,3", "--gpus", "1", "--", "echo", "{{n}}")
	eventually(t, "the reason", func() bool { return strings.Contains(u.stint("why", waiter), "4 of 4 GPUs") })
	wantAll(t, u.stint("queues"), "gpus 4/4")
	client := u.client()
	nodes, err := client.Nodes(t.Context())
	check(t, err)
	for _, node := range nodes {
		if node.GPUs != 2 || *node.GPUsBusy != 2 || node.GPUType != "fake" || len(node.Holders) != 1 || node.Holders[0].Job != holder || node.Holders[0].GPUs != 2 {
			t.Errorf("node: %+v", node)
		}
	}

	u.stint("hold", job.TrialID(waiter, 1))
	u.stint("cancel", job.TrialID(waiter, 2))
	u.stint("cancel", holder)
	u.stint("wait", job.TrialID(waiter, 0))
	if counts := fmt.Sprint(u.get(waiter).Sweep.Counts); len(nodes) != 2 || counts != "map[cancelled:1 held:1 succeeded:1]" {
		t.Errorf("%d nodes, and the trials are %s", len(nodes), counts)
	}
	u.stint("release", waiter)
	u.stint("wait", job.TrialID(waiter, 1))
}

func TestLoginProfileGivesModules(t *testing.T) {
	t.Parallel()
	u := direct(t)
	u.env = append(u.env, "HOME="+u.project)
	u.write(".bash_profile", "echo Welcome; cd /; PATH=/usr/bin:/bin\nmodule() { export LOADED=$2; }; export -f module\n")
	if out := u.stint("run", "--no-workdir", "--setup", "module load cuda", "--", "printenv", "LOADED"); out != "cuda\n" {
		t.Errorf("the output is %q", out)
	}
}

func TestFailedStepIsExplained(t *testing.T) {
	t.Parallel()
	u := newUser(t, map[string]any{"container": "pyxis"}) // which this cluster does not have
	out, _ := u.exits(1, "doctor")
	wantAll(t, out, "runs Slurm", "Pyxis is not installed")
	id := u.submit("--image", "example.org/team/image:1", "--", "true")
	u.exits(job.ExitStint, "wait", id)
	wantAll(t, u.wantState(id, job.Failed, job.ReasonSetupFailed).Message, "--container-image=example.org#team/image:1")
}

func TestPruneRemovesWhatNoJobUses(t *testing.T) {
	t.Parallel()
	u := direct(t)
	u.write("code", "old")
	u.stint("run", "--", "true")
	u.write("code", "new")
	kept := u.submit("--hold", "--", "cat", "code")
	u.slurm("find", u.storage, "-mindepth", "2", "-maxdepth", "2", "-exec", "touch", "-d", "2 hours ago", "{}", "+")
	u.stint("prune", "--older-than", "0s")
	if bundles, err := os.ReadDir(filepath.Join(u.storage, "bundles")); len(bundles) != 2 {
		t.Errorf("the bundles are %v (%v), want the held job's code and its times", bundles, err)
	}
	u.stint("release", kept)
	wantAll(t, u.stint("logs", "-f", kept), "new")
}
