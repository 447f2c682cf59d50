//go:build e2e

package kubernetes

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/testbed/cluster"
)

// withEachStorage runs a test for a user with a claim, and for one with a bucket.
func withEachStorage(t *testing.T, test func(*user)) {
	t.Parallel()
	t.Run("claim", func(t *testing.T) {
		u := newUser(t, onClaim)
		u.ns.Claim(t, "scratch")
		test(u)
	})
	t.Run("bucket", func(t *testing.T) {
		t.Parallel()
		ns := cluster.Restricted(t)
		test(userIn(t, ns, inBucket(t, ns)...))
	})
}

func (u *user) awaitNoJobs() {
	u.Helper()
	u.eventually(func() string { return "[" + u.ns.Kubectl(u, "get", "jobs", "-o", "name") + "]" }, "[]")
}

func (u *user) receipts() string {
	return u.ns.Kubectl(u, "get", "configmaps", "-l", "stintml.github.io/part=receipt", "-o", "name")
}

func TestJobsThatTheClusterDeletedAreOrdinaryEndedJobs(t *testing.T) {
	withEachStorage(t, func(u *user) {
		u.submit("--id", "one", "--name", "Fine tune", "--label", "team=a", "--set", "kubernetes.ttl=0s", "--",
			"sh", "-c", "echo trained; echo weights > model; echo step > $STINT_CHECKPOINT_DIR/last; exit 3")
		u.submit("--id", "grid", "--name", "search", "--sweep", "n=1,2", "--set", "kubernetes.ttl=0s", "--", "sh", "-c", "echo loss={{n}} | tee out")
		u.awaitNoJobs()

		u = u.elsewhere()
		u.contains(u.stint("ls"), "Fine tune", "failed", "search", "succeeded")
		status := u.get("Fine tune")
		u.equal(fmt.Sprintln(status.ID, status.State, *status.ExitCode, status.Labels, status.Unpulled, status.Spec.Name), "one failed 3 map[team:a] true Fine tune\n")
		u.equal(u.stint("logs", "-f", "Fine tune"), "trained\n")
		u.equal(u.stint("logs", "search"), "[trial-0] loss=1\n[trial-1] loss=2\n")
		u.equal(u.get("search.1").Params, "map[n:2]")
		u.contains(u.fails(1, "retry", "one"), "submit it anew")
		u.contains(u.fails(job.ExitStint, "run", "--id", "one", "--", "true"), "holds an earlier job", "stint rm")
		u.contains(u.fails(0, "prune", "--older-than", "0s"), "deleted 0 jobs", "spared 2 jobs")
		u.equal(u.stint("run", "--rm", "--resume", "one", "--", "sh", "-c", "cat $STINT_CHECKPOINT_DIR/last"), "step\n")

		u.stint("pull", "one")
		u.equal(u.read("stint-out", "one", "model"), "weights\n")
		u.stint("pull", "search", "--all")
		u.equal(u.read("stint-out", "grid", "trial-1", "out"), "loss=2\n")
		u.equal(u.stint("prune", "--older-than", "1h"), "")
		u.equal(u.stint("prune", "--older-than", "0s"), "grid\n")
		u.stint("pull", "one", "--checkpoint")
		u.equal(u.read("stint-out", "one", "checkpoints", "last"), "step\n")
		u.equal(u.get("one").Unpulled, false)
		u.stint("rm", "Fine tune")
		u.contains(u.fails(1, "get", "one"), "no job")
		u.equal(u.receipts(), "")
	})
}

func TestAJobIsFollowedThroughItsDeletion(t *testing.T) {
	withEachStorage(t, func(u *user) {
		run := u.start("run", "--id", "cut", "--", "sh", "-c", "exec 2>&-; trap 'sleep 2; echo saved | tee model; exit 0' TERM; "+untilTold)
		run.prints("ready")
		u.ns.Kubectl(u, "delete", "job", "cut", "--wait=false")
		u.contains(run.exits(job.ExitCancelled).stderr.String(), "deleted from the cluster before it had ended")
		u.equal(run.stdout.String(), "ready\nsaved\n")
		u.equal(u.read("stint-out", "cut", "model"), "saved\n")
	})
}

func TestTheReceiptOfAnEarlierReleaseStillLeadsToItsJob(t *testing.T) {
	slow(t)
	u := newUser(t, onClaim)
	jobs := filepath.Join(u.ns.Claim(t, "scratch"), "stint", "jobs")
	// Another cluster may share the storage.
	u.check(os.MkdirAll(filepath.Join(jobs, "theirs", "attempts"), 0o777))
	u.check(os.Chmod(jobs, 0o777))
	u.check(os.Chmod(filepath.Dir(jobs), 0o777))
	u.submit("--id", "old", "--set", "kubernetes.ttl=0s", "--", "sh", "-c", "echo trained | tee model")
	u.awaitNoJobs()
	receipt := u.ns.Kubectl(t, "get", "configmaps", "-l", "stintml.github.io/part=receipt", "-o", "jsonpath={.items[0].metadata.name}")
	u.ns.Kubectl(t, "patch", "configmap", receipt, "--type=merge", "-p", `{"metadata": {"annotations": null}, "data": {"plan.json": null}}`)

	u.equal(u.stint("logs", "old"), "trained\n")
	u.contains(u.fails(0, "prune", "--older-than", "0s"), "spared 1 job")
	u.stint("pull", "old")
	u.equal(u.read("stint-out", "old", "model"), "trained\n")
	u.equal(u.stint("prune", "--older-than", "0s"), "old\n")
	left, err := filepath.Glob(filepath.Join(jobs, "*"))
	u.check(err)
	u.equal(left, []string{filepath.Join(jobs, "theirs")})
	u.equal(u.receipts(), "")
}
