//go:build e2e

package slurm

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

func TestSiteNodeIsCutOff(t *testing.T) {
	needSite(t)
	u := direct(t)
	dir := u.startCluster("apart", "cut")
	u.Export("SLURM_CONF=" + filepath.Join(dir, "slurm.conf"))
	// By default Slurm takes five minutes to give a node up, and two more to start its jobs again.
	u.Shell(`sed -i 's/^SchedulerParameters=/&requeue_delay=2,/; s/^KillWait=.*/KillWait=5/' "$SLURM_CONF"
		printf '%s\n' SlurmdTimeout=9 MessageTimeout=4 >>"$SLURM_CONF"
		scontrol reconfigure`)
	// The controller answers the batch step too late: Slurm kills that step after KillWait.
	u.wrap(`if [ $name = squeue ] && [ "$(hostname)" = n1 ]; then sleep 6; fi`)
	u.Shell(`echo "PATH='$1':\$PATH" >>"$HOME/.bash_profile"`, u.Bin)
	const worksOnce = `[ "$STINT_ATTEMPT" = 1 ] || exec echo resumed; echo "working $STINT_RANK"; exec sleep 600`
	left := u.submit("--nodes", "2", "--grace", "1s", "--", "sh", "-c", worksOnce)
	cancelled := u.submit("--nodes", "2", "--grace", "1s", "--", "sh", "-c", worksOnce)
	for _, id := range []string{left, cancelled} {
		u.awaitOutput(id, "working 0")
		u.awaitOutput(id, "working 1")
	}
	u.Cleanup(func() {
		if u.Failed() {
			u.Logf("the job that was left: %+v\n%s", u.Get(left).Attempts, u.Must("squeue", "--states=all"))
		}
	})

	u.testbed("cut", dir, "n2")
	u.Contains(u.Stint("ls"), left, cancelled)
	u.Stint("cancel", cancelled)
	u.Fails(job.ExitCancelled, "wait", cancelled)
	u.Await("the loss to be told", func() bool { return u.Get(left).Attempts[0].Reason == job.ReasonLost })
	u.Contains(u.Stint("get", left), "one of its nodes failed")
	u.Stint("why", left)

	// Slurm kills what a node that returns still runs by the job's number, which the next attempt has too. So that must wait.
	u.Must("scontrol", "update", "PartitionName=main", "State=DOWN")
	oldSteps := filepath.Join(dir, "spool", "n2", "n2_"+u.Get(left).BackendID+".*")
	u.testbed("mend", dir, "n2")
	u.Await("n2 to end its old steps", func() bool {
		sockets, _ := filepath.Glob(oldSteps)
		return len(sockets) == 0
	})
	u.Must("scontrol", "update", "PartitionName=main", "State=UP")
	u.awaitOutput(left, "resumed")
	u.Stint("wait", left)
	u.WantAttempts(left, "Lost", "succeeded")
}

// With Slurm's default timeout, the agents notice a dead node minutes before Slurm does.
func TestSiteAgentsGiveUpANodeBeforeSlurmDoes(t *testing.T) {
	notInCI(t)
	needSite(t)
	u := direct(t)
	dir := u.startCluster("apart", "silent")
	u.Export("SLURM_CONF=" + filepath.Join(dir, "slurm.conf"))
	const works = `echo "working $STINT_RANK"; exec sleep 600`
	once := u.submit("--nodes", "2", "--", "sh", "-c", works)
	again := u.submit("--nodes", "2", "--retries", "1", "--", "sh", "-c", works)
	for _, id := range []string{once, again} {
		u.awaitOutput(id, "working 1")
	}
	u.testbed("cut", dir, "n2")
	u.Await("the jobs to give up their nodes", func() bool {
		return !slices.Contains(slices.Concat(u.slurmJobs(once), u.slurmJobs(again)), "RUNNING")
	})
	u.WantAttempts(once, "Lost")
	u.Says("why "+again, "node n2 does not answer Slurm")
	u.Equal(strings.TrimSpace(u.Must("squeue", "-h", "-t", "all", "-j", u.Get(once).BackendID, "-O", "RestartCnt")), "0")
	u.testbed("mend", dir, "n2")
}
