//go:build e2e

package kubernetes

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

// detach presses Ctrl-C, and returns what stint said.
func (u *user) detach(run *harness.Process) string {
	u.Helper()
	u.Check(run.Cmd.Process.Signal(os.Interrupt))
	return run.Exits(job.ExitCancelled).Stderr
}

func TestWithNoStorageAJobThatWasLeftKeepsItsFilesUntilTheyArePulled(t *testing.T) {
	u := newUser(t)
	run := u.Background("run", "--id", "left", "--timeout", "1h", "--", "sh", "-c", "echo late > model.txt; echo 1 > $STINT_CHECKPOINT_DIR/step; "+untilTold)
	run.AwaitOutput("ready")
	u.Contains(u.detach(run), "once left has ended its pod keeps its files", "until `stint pull --all left` or `stint rm left`")
	u.Equal(u.ns.Kubectl(t, "get", "pods", "-o", "jsonpath={.items[*].spec.activeDeadlineSeconds}"), "")
	u.tell("left")
	u.Says("ls", "succeeded")
	u.Contains(u.Stint("get", "left"), "its nodes, until its files are pulled")
	u.Contains(u.Fails(0, "prune", "--older-than", "0s"), "spared 1 job")
	u.Stint("pull", "left")
	u.Stint("pull", "left", "--checkpoint")
	u.Equal(u.Read("stint-out", "left", "model.txt")+u.Read("stint-out", "left", "checkpoints", "step"), "late\n1\n")
	u.ns.AwaitNoRunningPod(t)
}

func TestWithNoStorageASweepBringsBackEachTrialAsItEnds(t *testing.T) {
	u := newUser(t)
	run := u.Background("run", "--id", "grid", "--sweep", "n=0,1,2,3,4", "--max-parallel", "1", "--", "sh", "-c",
		"echo {{n}} | tee model > $STINT_CHECKPOINT_DIR/step; test {{n}} = 0 && exit; "+untilTold)
	run.AwaitOutput("[trial-1] ready")
	u.Equal(u.Read("stint-out", "grid", "trial-0", "model")+u.Read("stint-out", "grid", "trial-0", "checkpoints", "step"), "0\n0\n")
	u.Contains(u.detach(run), "each trial of grid that ends keeps its files", "stint pull --all grid")

	u.tell("grid.1")
	u.Says("why grid", "until their files are pulled")
	u.Stint("pull", "--all", "grid")
	u.Equal(u.Read("stint-out", "grid", "trial-1", "model"), "1\n")

	u.Says("logs grid.2", "ready")
	u.Stint("cancel", "grid")
	u.Fails(job.ExitCancelled, "wait", "grid")
	u.Equal(u.Get("grid").Unpulled, true)
	u.Stint("pull", "--all", "grid")
	u.Equal(u.Read("stint-out", "grid", "trial-2", "model")+u.Read("stint-out", "grid", "trial-0", "model"), "2\n0\n")
	u.Equal(u.Get("grid").Unpulled, false)
	u.ns.AwaitNoRunningPod(t)
	u.Contains(u.Fails(1, "pull", "grid.0", "--to", "again"), "went with its pod")
	u.Contains(u.Fails(1, "pull", "grid", "--to", "again"), "went with its pod")
}

func TestWithNoStorageAnAttachedRunGetsAllOfALogThatRotates(t *testing.T) {
	u := newUser(t)
	const lines = 600_000
	var want strings.Builder
	for i := range lines {
		want.WriteString(strconv.Itoa(i+1) + "\n")
	}
	run := u.Background("run", "--id", "loud", "--", "sh", "-c", fmt.Sprintf("%s; seq %d", untilTold, lines))
	run.AwaitOutput("ready")
	// The client sleeps, as on a closed laptop, until the command has ended and the node has rotated the log.
	u.Check(run.Cmd.Process.Signal(syscall.SIGSTOP))
	u.tell("loud")
	u.Says("ls", "succeeded")
	u.Await("the node to rotate the log", func() bool {
		return !strings.Contains(u.ns.Kubectl(t, "logs", "job/loud", "--limit-bytes=4000"), "ready")
	})
	u.Check(run.Cmd.Process.Signal(syscall.SIGCONT))
	if got := run.Exits(0).Stdout; got != "ready\n"+want.String() {
		t.Errorf("got %d bytes of %d; stint said:\n%s", len(got), want.Len()+len("ready\n"), &run.Stderr)
	}
	u.ns.AwaitNoRunningPod(t)
}

func TestWithNoStorageAJobRunsWithoutARepositoryThatDoesNotFit(t *testing.T) {
	u := newUser(t)
	commit := u.Shell(`git init -q; head -c 5000000 /dev/urandom > old.bin; git add old.bin
git -c user.name=a -c user.email=a@example.org commit -qm first; rm old.bin; git rev-parse HEAD`)
	u.Try("run", "--", "sh", "-c", "test ! -e .git && echo $STINT_GIT_COMMIT").Exits(0).Prints(commit, "git will not work in the job")
}
