//go:build e2e

package kubernetes

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stintml/stint/job"
)

func (u *user) awaitNoRunningPod() {
	u.Helper()
	u.eventually(func() string {
		return "[" + u.ns.Kubectl(u, "get", "pods", "--field-selector", "status.phase=Running", "-o", "name") + "]"
	}, "[]")
}

// detach presses Ctrl-C, and returns what stint said.
func (p *process) detach() string {
	p.Helper()
	p.check(p.cmd.Process.Signal(os.Interrupt))
	return p.exits(job.ExitCancelled).stderr.String()
}

func TestWithNoStorageAnAttachedRunBringsEverythingBack(t *testing.T) {
	u := newUser(t)
	u.write("data.txt", "rows\n")
	out := u.stint("run", "--id", "plain", "--", "sh", "-c",
		`cp data.txt model.txt; echo 1 > $STINT_CHECKPOINT_DIR/step; id -u; touch ~/cache; dd if=/dev/zero of=/dev/shm/batch bs=1M count=100 2>/dev/null`)
	u.equal(out, "1000790000\n")
	u.equal(u.read("stint-out", "plain", "model.txt")+u.read("stint-out", "plain", "checkpoints", "step"), "rows\n1\n")
	u.contains(u.stint("ls"), "succeeded")
	u.ns.Kubectl(t, "wait", "--for=condition=Complete", "job/plain", "--timeout=2m")
	u.contains(u.fails(1, "pull", "plain", "--to", "again"), "went with its pod", "storage")

	u.stint("run", "--id", "shards", "--nodes", "2", "--", "sh", "-c", `echo $STINT_RANK > $STINT_CHECKPOINT_DIR/state`)
	u.equal(u.read("stint-out", "shards", "checkpoints", "state"), "0\n")
	u.equal(u.read("stint-out", "shards", "checkpoints", ".replicas", "worker-1", "state"), "1\n")
	u.awaitNoRunningPod()
}

func TestWithNoStorageADetachedJobMustSayWhereItsFilesGo(t *testing.T) {
	u := newUser(t)
	data := u.ns.Claim(t, "data")
	const script = "echo weights > model; echo 1 > $STINT_CHECKPOINT_DIR/step"
	u.contains(u.fails(job.ExitStint, "run", "-d", "--", "true"), "storage", "--no-results")
	u.contains(u.fails(job.ExitStint, "run", "-d", "--sweep", "n=1,2", "--", "echo", "{{n}}"), "storage", "--no-results")
	u.equal(u.ns.Kubectl(t, "get", "jobs,secrets", "-o", "name"), "")

	u.stint("run", "-d", "--id", "dropped", "--no-results", "--", "sh", "-c", script)
	u.stint("run", "-d", "--id", "copied", "--output-uri", "pvc://data/out", "--", "sh", "-c", script)
	u.ns.Kubectl(t, "wait", "--for=condition=Complete", "job/dropped", "job/copied", "--timeout=3m")
	for name, want := range map[string]string{"model": "weights\n", "checkpoints/step": "1\n"} {
		content, err := os.ReadFile(filepath.Join(data, "out", name))
		u.check(err)
		u.equal(string(content), want)
	}
	u.contains(u.fails(1, "pull", "copied"), "pvc://data/out")
	u.equal(u.get("dropped").Warnings, "[]")
	u.stint("retry", "dropped")

	u.stint("run", "--id", "attached", "--", "true")
	u.contains(u.fails(1, "retry", "attached"), "stint retry --follow")
	u.stint("retry", "--follow", "attached")
}

func TestWithNoStorageAJobThatWasLeftKeepsItsFilesUntilTheyArePulled(t *testing.T) {
	u := newUser(t)
	run := u.start("run", "--id", "left", "--timeout", "1h", "--", "sh", "-c", "echo late > model.txt; echo 1 > $STINT_CHECKPOINT_DIR/step; "+untilTold)
	run.prints("ready")
	u.contains(run.detach(), "once left has ended its pod keeps its files", "until `stint pull --all left` or `stint rm left`")
	u.equal(u.ns.Kubectl(t, "get", "pods", "-o", "jsonpath={.items[*].spec.activeDeadlineSeconds}"), "")
	u.tell("left")
	u.says("ls", "succeeded")
	u.contains(u.stint("get", "left"), "its nodes, until its files are pulled")
	u.contains(u.fails(0, "prune", "--older-than", "0s"), "spared 1 job")
	u.stint("pull", "left")
	u.stint("pull", "left", "--checkpoint")
	u.equal(u.read("stint-out", "left", "model.txt")+u.read("stint-out", "left", "checkpoints", "step"), "late\n1\n")
	u.awaitNoRunningPod()
}

func TestWithNoStorageASweepBringsBackEachTrialAsItEnds(t *testing.T) {
	u := newUser(t)
	run := u.start("run", "--id", "grid", "--sweep", "n=0,1,2,3,4", "--max-parallel", "1", "--", "sh", "-c",
		"echo {{n}} | tee model > $STINT_CHECKPOINT_DIR/step; test {{n}} = 0 && exit; "+untilTold)
	run.prints("[trial-1] ready")
	u.equal(u.read("stint-out", "grid", "trial-0", "model")+u.read("stint-out", "grid", "trial-0", "checkpoints", "step"), "0\n0\n")
	u.contains(run.detach(), "each trial of grid that ends keeps its files", "stint pull --all grid")

	u.tell("grid.1")
	u.says("why grid", "until their files are pulled")
	u.stint("pull", "--all", "grid")
	u.equal(u.read("stint-out", "grid", "trial-1", "model"), "1\n")

	u.says("logs grid.2", "ready")
	u.stint("cancel", "grid")
	u.fails(job.ExitCancelled, "wait", "grid")
	u.equal(u.get("grid").Unpulled, true)
	u.stint("pull", "--all", "grid")
	u.equal(u.read("stint-out", "grid", "trial-2", "model")+u.read("stint-out", "grid", "trial-0", "model"), "2\n0\n")
	u.equal(u.get("grid").Unpulled, false)
	u.awaitNoRunningPod()
	u.contains(u.fails(1, "pull", "grid.0", "--to", "again"), "went with its pod")
	u.contains(u.fails(1, "pull", "grid", "--to", "again"), "went with its pod")
}

func TestWithNoStorageAnAttachedRunGetsAllOfALogThatRotates(t *testing.T) {
	u := newUser(t)
	const lines = 600_000
	var want strings.Builder
	for i := range lines {
		want.WriteString(strconv.Itoa(i+1) + "\n")
	}
	run := u.start("run", "--id", "loud", "--", "sh", "-c", fmt.Sprintf("%s; seq %d", untilTold, lines))
	run.prints("ready")
	// The client sleeps, as on a closed laptop, until the command has ended and the node has rotated the log.
	u.check(run.cmd.Process.Signal(syscall.SIGSTOP))
	u.tell("loud")
	u.says("ls", "succeeded")
	u.eventually(func() string {
		return fmt.Sprint("has its start: ", strings.Contains(u.ns.Kubectl(t, "logs", "job/loud", "--limit-bytes=4000"), "ready"))
	}, "has its start: false")
	u.check(run.cmd.Process.Signal(syscall.SIGCONT))
	if got := run.exits(0).stdout.String(); got != "ready\n"+want.String() {
		t.Errorf("got %d bytes of %d; stint said:\n%s", len(got), want.Len()+len("ready\n"), &run.stderr)
	}
	u.awaitNoRunningPod()
}
