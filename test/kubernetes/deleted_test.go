//go:build e2e

package kubernetes

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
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
		test(userIn(t, ns, ns.Bucket(t)...))
	})
}

func (u *user) receipts() string {
	return u.ns.Kubectl(u, "get", "configmaps", "-l", "stintml.github.io/part=receipt", "-o", "name")
}

func TestJobsThatTheClusterDeletedAreOrdinaryEndedJobs(t *testing.T) {
	withEachStorage(t, func(u *user) {
		u.submit("--id", "one", "--name", "Fine tune", "--label", "team=a", "--set", "kubernetes.ttl=0s", "--",
			"sh", "-c", "echo trained; echo weights > model; echo step > $STINT_CHECKPOINT_DIR/last; exit 3")
		u.submit("--id", "grid", "--name", "search", "--sweep", "n=1,2", "--set", "kubernetes.ttl=0s", "--", "sh", "-c", "echo loss={{n}} | tee out")
		u.ns.AwaitCount(u, 0, "jobs")

		u.elsewhere().RunTranscript("testdata/deleted.txtar")
	})
}

func TestAListSaysWhyItCannotTellHowADeletedJobEnded(t *testing.T) {
	u := newUser(t, onClaim)
	u.ns.Claim(t, "scratch")
	u.submit("--set", "kubernetes.ttl=0s", "--name", "gone", "--", "true")
	u.ns.AwaitCount(t, 0, "jobs")
	u.RunTranscript("testdata/deleted-unread.txtar")
}

func TestAJobIsFollowedThroughItsDeletion(t *testing.T) {
	withEachStorage(t, func(u *user) {
		run := u.Background("run", "--id", "cut", "--", "sh", "-c", "exec 2>&-; trap 'sleep 2; echo saved | tee model; exit 0' TERM; "+untilTold)
		run.AwaitOutput("ready")
		u.ns.Kubectl(u, "delete", "job", "cut", "--wait=false")
		u.Contains(run.Exits(job.ExitCancelled).Stderr, "deleted from the cluster before it had ended")
		u.Equal(run.Stdout.String(), "ready\nsaved\n")
		u.Equal(u.Read("stint-out", "cut", "model"), "saved\n")
	})
}

func TestTheReceiptOfAnEarlierReleaseStillLeadsToItsJob(t *testing.T) {
	harness.Slow(t)
	u := newUser(t, onClaim)
	jobs := filepath.Join(u.ns.Claim(t, "scratch"), "stint", "jobs")
	// Another cluster may share the storage.
	u.Check(os.MkdirAll(filepath.Join(jobs, "theirs", "attempts"), 0o777))
	u.Check(os.Chmod(jobs, 0o777))
	u.Check(os.Chmod(filepath.Dir(jobs), 0o777))
	u.submit("--id", "old", "--set", "kubernetes.ttl=0s", "--", "sh", "-c", "echo trained | tee model")
	u.ns.AwaitCount(u, 0, "jobs")
	receipt := u.ns.Kubectl(t, "get", "configmaps", "-l", "stintml.github.io/part=receipt", "-o", "jsonpath={.items[0].metadata.name}")
	u.ns.Kubectl(t, "patch", "configmap", receipt, "--type=merge", "-p", `{"metadata": {"annotations": null}, "data": {"plan.json": null}}`)

	u.Equal(u.Stint("logs", "old"), "trained\n")
	u.Contains(u.Fails(0, "prune", "--older-than", "0s"), "spared 1 job")
	u.Stint("pull", "old")
	u.Equal(u.Read("stint-out", "old", "model"), "trained\n")
	u.Equal(u.Stint("prune", "--older-than", "0s"), "old\n")
	left, err := filepath.Glob(filepath.Join(jobs, "*"))
	u.Check(err)
	u.Equal(left, []string{filepath.Join(jobs, "theirs")})
	u.Equal(u.receipts(), "")
}
