//go:build e2e

package kubernetes

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
)

// The tests that use the second node are together, since one of them cuts it off once the others have ended.
func TestTheSecondNode(t *testing.T) {
	t.Parallel()
	if os.Getenv("STINT_TEST_CLUSTER") == "" {
		t.Skip("this needs the testbed's own cluster")
	}
	var others sync.WaitGroup
	defer others.Wait()
	others.Go(func() { t.Run("TakesAJobFromAFaultyNode", testAJobLeavesAFaultyNodeWithNoClient) })
	others.Go(func() { t.Run("HasAReadWriteOnceClaim", testPodsGoToTheNodeThatHasTheClaim) })
	t.Run("IsLost", func(t *testing.T) { testALostNode(t, others.Wait) })
}

const (
	// byHand leaves it to the test to say which rank goes to which node.
	byHand = "kubernetes.schedulerName=test"
	// impatient spares the five minutes for which a pod tolerates a lost node by default.
	impatient = `kubernetes.podPatch={spec: {tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 1}]}}`
	// lost is what the commands say once the cluster has noticed.
	lost = "node " + cluster.SecondNode + " of pod"
	// resumes ends in its second attempt. When it is told to stop it saves, which a copy that was replaced must never do.
	resumes = `state=$STINT_CHECKPOINT_DIR/state-$STINT_RANK; trap 'echo stale >$state; exit 1' TERM
echo "attempt $STINT_ATTEMPT" | tee $state; test $STINT_ATTEMPT = 2 || { sleep 3000 & wait; }`
)

func rankOf(id string, rank int) string {
	return fmt.Sprintf("batch.kubernetes.io/job-name=%s,batch.kubernetes.io/job-completion-index=%d", id, rank)
}

// place puts one rank of a job on the second node, and the others on the first.
func (u *user) place(id string, ranks, remote int) {
	for rank := range ranks {
		node := cluster.FirstNode
		if rank == remote {
			node = cluster.SecondNode
		}
		u.ns.Bind(u.T, rankOf(id, rank), node)
	}
}

// One cut serves all the cases, because Kubernetes and the agents each take a minute to notice it.
func testALostNode(t *testing.T, awaitOthers func()) {
	labelled := fmt.Sprintf("defaults: {image: %q, kubernetes: {labels: {team: vision}}}", cluster.Image("busybox"))
	withClaim := userIn(t, cluster.Governed(t), onClaim, "queue: team", labelled)
	volume := withClaim.ns.Claim(t, "scratch")
	bucketSpace := cluster.Restricted(t)
	withBucket := userIn(t, bucketSpace, bucketSpace.Bucket(t)...)
	// An administrator who has not applied deploy/role.yaml.
	bare := userIn(t, cluster.New(t))
	// The commands are tried in a namespace of their own, so that they cannot help the jobs that are left alone.
	watchedSpace := cluster.Restricted(t)
	watched := userIn(t, watchedSpace, watchedSpace.Bucket(t)...)
	attached := userIn(t, watchedSpace)

	// The lone job's first copy can reach the claim throughout, as when only the control plane loses a node.
	const ticks = `trap 'echo stale >>ticks; exit 1' TERM; echo attempt $STINT_ATTEMPT; n=0
until test $STINT_ATTEMPT = 2 -a $n = 10; do echo $STINT_ATTEMPT >>ticks; n=$((n+1)); sleep 0.2; done`
	leftAlone := []struct {
		*user
		id, script    string
		ranks, remote int
	}{
		{withClaim, "worker", resumes, 2, 1},
		{withClaim, "lone", ticks, 1, 0},
		{withBucket, "chief", resumes, 2, 0},
		{bare, "chief", resumes, 2, 0},
	}
	// These have no retries, and lose rank 1. No command looks at the first, so the keeper of other jobs must release it.
	for _, u := range []*user{withBucket, watched} {
		u.submit("--id", "brittle", "--nodes", "2", "--set", byHand, "--", "sh", "-c", resumes)
		u.place("brittle", 2, 1)
	}
	// This one waits for the node for longer than the test lasts, and so does its keeper.
	withBucket.submit("--id", "patient", "--nodes", "2", "--retries", "1", "--set", byHand, "--", "sh", "-c", resumes)
	withBucket.place("patient", 2, 1)
	for _, j := range leftAlone {
		j.submit("--id", j.id, "--nodes", fmt.Sprint(j.ranks), "--retries", "1", "--set", byHand, "--set", impatient, "--", "sh", "-c", j.script)
		j.place(j.id, j.ranks, j.remote)
	}
	watched.submit("--id", "pair", "--nodes", "2", "--set", byHand, "--", "sh", "-c", resumes)
	watched.place("pair", 2, 0)
	watched.submit("--id", "once", "--set", byHand, "--set", impatient, "--", "sh", "-c", resumes)
	watched.place("once", 1, 0)
	run := attached.Background("run", "--id", "followed", "--nodes", "2", "--retries", "1", "--set", byHand, "--set", impatient, "--", "sh", "-c", resumes)
	attached.place("followed", 2, 0)

	for _, j := range leftAlone {
		j.AwaitLog(j.id, "attempt 1", j.ranks)
	}
	withBucket.AwaitLog("brittle", "attempt 1", 2)
	withBucket.AwaitLog("patient", "attempt 1", 2)
	watched.AwaitLog("brittle", "attempt 1", 2)
	watched.AwaitLog("once", "attempt 1", 1)
	run.AwaitOutput("[worker-0] attempt 1")
	bucket, err := s3.New("s3://"+os.Getenv("STINT_TEST_S3_BUCKET")+"/"+watchedSpace.Name, s3.Options{Endpoint: os.Getenv("STINT_TEST_S3_ENDPOINT"), Region: "us-east-1"})
	watched.Check(err)
	watched.AwaitText(func() string {
		log, _ := storage.ReadFile(t.Context(), bucket, path.Join(jobdir.Replica("pair", 1, "worker-0"), jobdir.LogFile)) // it is sent every ten seconds
		return string(log)
	}, "attempt 1")
	awaitOthers()
	mend := cluster.CutOff(t)

	// Kubernetes has not noticed yet, or only just.
	watched.Contains(watched.Stint("get", "pair"), "running", lost)
	watched.Try("logs", "pair").Exits(0).Prints("[worker-0] attempt 1", "[worker-1] attempt 1", lost)
	watched.Await("ls to name the node", func() bool { return strings.Contains(watched.Try("ls").Exits(0).Stderr, "pair: "+lost) })
	watched.Contains(watched.Stint("why", "pair"), lost, "is lost", "--retries")
	watched.Says("doctor", "lost touch with "+cluster.SecondNode)
	watched.Stint("cancel", "pair")
	watched.Stint("rm", "--force", "pair")
	watched.Try("wait", "once").Prints("Lost", lost)
	watched.WantAttempts("once", "Lost")
	watched.Try("wait", "brittle").Prints("Lost")
	for _, u := range []*user{withBucket, watched} {
		u.ns.AwaitCount(t, 0, "pods", "--selector=job-name=brittle", "--field-selector=status.phase=Running")
		u.AwaitText(func() string { return u.ns.Kubectl(t, "get", "job", "brittle") }, "Failed")
	}

	for _, j := range leftAlone {
		j.ns.Bind(t, rankOf(j.id, j.remote), cluster.FirstNode)
	}
	attached.ns.Bind(t, rankOf("followed", 0), cluster.FirstNode)
	for _, j := range leftAlone {
		// A sidecar makes even a job that succeeds a failed Job.
		j.Await("the Job to end", func() bool {
			return j.ns.Kubectl(t, "get", "job", j.id, "-o", `jsonpath={.status.conditions[?(@.type=="Complete")]}{.status.conditions[?(@.type=="Failed")]}`) != ""
		})
	}
	for _, j := range leftAlone {
		j.WantAttempts(j.id, "Lost", "succeeded")
	}
	// Rank 0 of this job stayed, and waited for the new pod. That was not setting up.
	created := withClaim.ns.Kubectl(t, "get", "pods", "--selector="+rankOf("worker", 1), "--field-selector=spec.nodeName="+cluster.FirstNode, "-o", "jsonpath={.items[0].status.startTime}")
	if placed := withClaim.Get("worker").Attempts[1].Timing.PlacedAt.UTC().Format(time.RFC3339); placed < created {
		t.Errorf("the second attempt has its nodes from %s, but its new pod started at %s", placed, created)
	}
	run.Exits(0).Prints("[worker-0] attempt 2", "[worker-1] attempt 2", lost)

	withBucket.AwaitState("patient", job.Queued)
	withBucket.Contains(withBucket.Stint("ls"), "queued (NodeLost)")
	withBucket.Stint("cancel", "patient")

	mend()
	for _, u := range []*user{withClaim, withBucket, bare, watched} {
		// The pods of brittle were released before they were evicted, so they stay as ended pods. So does that of patient if the
		// cancel released it: a Job keeps a failed pod until it has replaced it, which a suspended one never does.
		u.ns.AwaitCount(t, 0, "pods", "--selector=job-name notin (brittle,patient)", "--field-selector=spec.nodeName="+cluster.SecondNode)
		u.ns.AwaitCount(t, 0, "pods", "--selector=job-name=patient", "--field-selector=status.phase!=Failed")
		u.ns.AwaitCount(t, 0, "jobs,pods", "--selector=stintml.github.io/part=keeper")
	}
	bare.ns.AwaitCount(t, 0, "serviceaccounts,roles,rolebindings", "--selector=stintml.github.io/part=keeper")
	withBucket.WantAttempts("chief", "Lost", "succeeded")
	withBucket.Stint("pull", "--all", "chief")
	withBucket.Equal(withBucket.Shell("find . -name state-0 -exec cat {} +"), "attempt 2")
	written := withClaim.Shell(`find "$1" -name ticks -exec cat {} +`, volume)
	withClaim.Equal(slices.Compact(strings.Fields(written)), []string{"1", "2"})
	leftOver, err := bucket.List(t.Context(), jobdir.Job("pair"))
	watched.Check(err)
	watched.Equal(len(leftOver), 0)
	watched.WantState("once", job.Failed, job.ReasonLost)
}

func TestTheKeeperMakesWayForAJobThatNeedsItsQuota(t *testing.T) {
	harness.Slow(t)
	u := newUser(t)
	u.ns.Apply(t, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: one}, spec: {hard: {pods: 1}}}`)
	u.submit("--id", "tight", "--hold", "--retries", "1", "--", "true")
	u.ns.AwaitCount(t, 1, "pods", "--selector=stintml.github.io/part=keeper")
	u.Stint("release", "tight")
	u.Stint("wait", "tight")
}
