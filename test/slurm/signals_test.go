//go:build e2e

package slurm

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

// loadsData takes more batches from its workers after SIGTERM, and then saves how many of those signals it got.
// It prints before it saves, and exits with its workers alive, which Python then has to end.
const loadsData = `
import os, signal, sys, time
from torch.utils.data import DataLoader

if __name__ == "__main__":
    signals = []
    signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
    batches = iter(DataLoader(range(10**9), num_workers=2, multiprocessing_context=sys.argv[1]))
    next(batches), next(batches)
    print("working", flush=True)
    while not signals:
        time.sleep(0.1)
    for _ in range(20):
        next(batches)
        time.sleep(0.05)
    print("saving", flush=True)
    with open("saved", "w") as file:
        file.write(f"after {len(signals)} SIGTERM")
`

// The testbed's Slurm finds a job's processes without control groups, and so it signals them all.
func TestAScriptWithDataLoaderWorkersSavesWhenSlurmStopsIt(t *testing.T) {
	t.Parallel()
	u := direct(t)
	dir := u.ownCluster("grace")
	conf, err := os.ReadFile(filepath.Join(dir, "slurm.conf"))
	u.Check(err)
	// Later releases call the first setting PreemptParameters=send_user_signal.
	conf = append(conf, "SlurmctldParameters=preempt_send_user_signal\nPartitionName=graceful PriorityTier=0 PreemptMode=REQUEUE GraceTime=600\n"...)
	// Seven copies of PyTorch on a busy machine may need longer to save and exit than the testbed allows.
	conf = bytes.Replace(conf, []byte("KillWait=20"), []byte("KillWait=200"), 1)
	u.Check(os.WriteFile(filepath.Join(dir, "slurm.conf"), conf, 0o644))
	u.Must("scontrol", "reconfigure")
	u.Write("train.py", loadsData)

	preempt := func(node string) func(string) {
		return func(string) {
			u.Must("sbatch", "--output=/dev/null", "--nodelist="+node, "--gres=gpu:2", "--wrap=true")
		}
	}
	requeue := func(number string) { u.Must("scontrol", "requeue", number) }
	cases := []struct {
		name, start string
		flags       []string
		script      bool
		// pipeline is what the script's output goes through.
		pipeline string
		stop     func(number string)
		// message is how a stop that is no preemption is told.
		message string
		reason  job.Reason
		id      string
	}{
		{name: "a preemption", start: "fork", flags: []string{"--queue", "spot", "--gpus", "1", "--set", "slurm.constraint=isn1"}, stop: preempt("n1")},
		{name: "GraceTime", start: "fork", flags: []string{"--queue", "graceful", "--gpus", "1", "--set", "slurm.constraint=isn2"}, stop: preempt("n2")},
		// Slurm signals only its step, and the script then exits with 0.
		{name: "GraceTime, in an sbatch script", script: true, stop: preempt("n2")},
		{name: "a requeue", start: "spawn", message: "requeued on request", stop: requeue},
		{name: "a requeue, behind tee", start: "fork", pipeline: "2>&1 | tee log", message: "requeued on request", stop: requeue},
		{name: "scancel", start: "fork", stop: func(number string) { u.Must("scancel", number) }},
		// This comes last, since it stops whatever else is on the node.
		{name: "a node set down", start: "fork", message: "failed or was set down", reason: job.ReasonLost, stop: func(number string) {
			node := strings.TrimSpace(u.Must("squeue", "-h", "-j", number, "-o", "%N"))
			u.Must("scontrol", "update", "NodeName="+node, "State=DOWN", "Reason=test")
		}},
	}
	u.Write("job.sbatch", "#SBATCH --partition=graceful --gpus=1 --constraint=isn2\nsrun python train.py fork\n")
	for i, c := range cases {
		if c.script {
			cases[i].id = u.submit("--conda", harness.Conda("pytorch"), "-f", "job.sbatch")
			continue
		}
		command := []string{"python", "train.py", c.start}
		if c.pipeline != "" {
			command = []string{"sh", "-c", strings.Join(append(command, c.pipeline), " ")}
		}
		cases[i].id = u.submit(slices.Concat(c.flags, []string{"--conda", harness.Conda("pytorch"), "--"}, command)...)
	}
	for _, c := range cases {
		u.awaitOutput(c.id, "working")
	}
	for _, c := range cases {
		c.stop(u.Get(c.id).BackendID)
		var first job.Attempt
		u.Await("the attempt to end", func() bool {
			first = u.Get(c.id).Attempts[0]
			// Slurm has a job of a node that is down in the queue again while it still saves.
			return first.State.Final() && first.FinishedAt != nil
		})
		if c.name == "scancel" {
			u.Fails(job.ExitCancelled, "wait", c.id)
		} else {
			u.Await("the requeue", func() bool {
				return strings.TrimSpace(u.Must("squeue", "-h", "-t", "all", "-j", u.Get(c.id).BackendID, "-O", "RestartCnt")) != "0"
			})
			u.Await("the cause of "+c.name, func() bool {
				first := u.Get(c.id).Attempts[0]
				return first.Reason == cmp.Or(c.reason, job.ReasonPreempted) && strings.Contains(first.Message, cmp.Or(c.message, "Slurm preempted"))
			})
		}
		saved := u.Exec("find", u.storage, "-path", "*/"+c.id+"/*", "-name", "saved", "-exec", "cat", "{}", "+").Stdout
		log := u.Stint("logs", c.id, "--attempt", "1")
		// The exit code of a pipeline is its shell's, which the signal ends.
		exitedWell := c.pipeline != "" || first.ExitCode != nil && *first.ExitCode == 0
		if saved != "after 1 SIGTERM" || !exitedWell || strings.Contains(log, "Error") {
			t.Errorf("after %s the script saved %q, and ended as %+v:\n%s", c.name, saved, first, log)
		}
	}
}

// A limit that is lowered into the past gives no time to stop ahead, so Slurm's own SIGTERM is the first sign.
func TestSlurmsOwnTimeLimitIsNoPreemption(t *testing.T) {
	t.Parallel()
	u := direct(t)
	// This squeue keeps the limit from the batch step until Slurm has acted on it.
	u.Program("squeue", fmt.Sprintf(`case $* in *PreemptTime*) %[1]s "$@" | sed '/^RUNNING/s/^\([^|]*|[^|]*\)|[0-9]*|/\1|N\/A|/' ;; *) exec %[1]s "$@" ;; esac`,
		strings.TrimSpace(u.Must("sh", "-c", "command -v squeue"))))
	u.Shell(`echo "PATH='$1':\$PATH" >>"$HOME/.bash_profile"`, u.Bin)
	once := u.submit("--set", "slurm.time=10m", "--", "sh", "-c", savesOnTerm)
	again := u.submit("--set", "slurm.time=10m", "--until-done", "--", "sh", "-c", savesOnTerm)
	for _, id := range []string{once, again} {
		u.awaitOutput(id, "working")
		u.Must("scontrol", "update", "JobId="+u.Get(id).BackendID, "EndTime=now+2")
	}
	u.Contains(u.Fails(job.ExitTimedOut, "wait", once), "Slurm ended the job at its time limit")
	u.WantAttempts(once, "TimedOut")
	u.Stint("wait", again)
	u.WantAttempts(again, "TimedOut", "succeeded")
}

func TestAJobThatRunsUntilDoneAsksForNoMoreThanItsPartitionAllows(t *testing.T) {
	t.Parallel()
	u := direct(t)
	u.Write("long.sbatch", "#SBATCH --time=2-00:00:00\ntrue\n")
	u.Write("endless.sbatch", "#SBATCH --time=UNLIMITED\ntrue\n")
	for _, asks := range [][]string{
		{"--timeout", "12h", "--", "true"}, {"--set", "slurm.time=12h", "--", "true"}, {"-f", "long.sbatch"}, {"-f", "endless.sbatch"},
	} {
		id := u.submit(append([]string{"--queue", "short", "--until-done", "--hold"}, asks...)...)
		u.Equal(strings.TrimSpace(u.Must("squeue", "-h", "-j", u.Get(id).BackendID, "-o", "%l")), "10:00")
		u.Stint("cancel", id)
	}
}
