//go:build e2e

package kubernetes

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/testbed/cluster"
)

func TestLogsAndAttemptsOutliveThePods(t *testing.T) {
	t.Parallel()
	ns := cluster.Restricted(t)
	kept := userIn(t, ns, inBucket(t, ns)...)
	unkept := userIn(t, ns)
	const script = `echo attempt $STINT_ATTEMPT; test $STINT_ATTEMPT = 2; exec sleep 600`
	for id, u := range map[string]*user{"kept": kept, "unkept": unkept} {
		u.submit("--id", id, "--retries", "1", "--", "sh", "-ec", script)
	}
	for id, u := range map[string]*user{"kept": kept, "unkept": unkept} {
		u.says("logs "+id, "attempt 2")
		u.stint("cancel", id)
		u.fails(job.ExitCancelled, "wait", id)
		u.equal(u.stint("logs", id, "--attempt", "1"), "attempt 1\n")
	}
	ns.Kubectl(t, "delete", "pods", "--all")

	kept.equal(kept.outcomes("kept"), "[Error Cancelled]")
	kept.equal(kept.stint("logs", "kept", "--attempt", "1")+kept.stint("logs", "kept", "--attempt", "2"), "attempt 1\nattempt 2\n")
	unkept.equal(unkept.outcomes("unkept"), "[Error Cancelled]")
	unkept.contains(unkept.fails(1, "logs", "unkept", "--attempt", "1"), "went with its pod", "storage")
}

func TestAJobThatNobodyWatchedIsReadFromStorage(t *testing.T) {
	slow(t)
	u := newUser(t, onClaim)
	u.ns.Claim(t, "scratch")
	u.submit("--id", "alone", "--retries", "2", "--", "sh", "-c", "echo try $STINT_ATTEMPT | tee out; exit 4$STINT_ATTEMPT")
	u.ns.Kubectl(t, "wait", "--for=condition=Failed", "job/alone", "--timeout=3m")
	u.ns.Kubectl(t, "delete", "pods", "--all")
	u.fails(43, "wait", "alone")
	u.equal(u.outcomes("alone"), "[Error Error Error]")
	u.stint("pull", "alone", "--to", "got")
	u.equal(u.read("got", "out"), "try 3\n")
}

func TestPreemptionWithNoStorageIsFollowedIntoTheNextAttempt(t *testing.T) {
	u := newUser(t, "queue: team")
	u.ns.Queue(t, "team", 1)
	run := u.start("run", "--id", "low", "--gpus", "1", "--", "sh", "-c", "exec 2>&-; trap 'echo saved; exit 0' TERM; "+untilTold)
	run.prints("ready")
	u.stint("run", "--gpus", "1", "--priority", "5", "--", "true")
	run.prints("ready\nsaved\nready\n")
	u.tell("low")
	u.equal(run.exits(0).stdout.String(), "ready\nsaved\nready\n")
	u.equal(u.elsewhere().outcomes("low"), "[Preempted succeeded]")
	u.contains(run.stderr.String(), "what the job wrote before attempt 2 went with an earlier pod")
}

func TestSeveralNodesRestartAsAWholeWhenAPodIsDeleted(t *testing.T) {
	slow(t)
	t.Parallel()
	ns := cluster.Restricted(t)
	u := userIn(t, ns, inBucket(t, ns)...)
	run := u.start("run", "--id", "pair", "--nodes", "2", "--", "sh", "-c", "echo attempt $STINT_ATTEMPT; test $STINT_ATTEMPT = 3 || exec sleep 600")
	for attempt, index := range []string{"1", "0"} {
		run.prints(fmt.Sprintf("[worker-0] attempt %d", attempt+1))
		run.prints(fmt.Sprintf("[worker-1] attempt %d", attempt+1))
		ns.Kubectl(t, "delete", "pods", "-l", "batch.kubernetes.io/job-completion-index="+index, "--wait=false")
	}
	u.contains(run.exits(0).stdout.String(), "[worker-0] attempt 3", "[worker-1] attempt 3")
	u.equal(u.outcomes("pair"), "[Preempted Preempted succeeded]")
}

func TestRunningOutOfMemoryIsNamed(t *testing.T) {
	u := newUser(t)
	u.fails(137, "run", "--id", "hungry", "--memory", "64Mi", "--", "sh", "-c", "exec tail /dev/zero")
	u.equal(u.outcomes("hungry"), "[OutOfMemory]")
}

func TestTheClusterPacesASweepAndStopsItOnCancel(t *testing.T) {
	u := newUser(t)
	id := u.submit("--sweep", "n=0,1,2,3,4,5,6,7", "--max-parallel", "2", "--", "sh", "-c", "echo trial {{n}}; exec sleep 600")
	u.says("logs "+id, "trial 0", "trial 1")
	u.stint("cancel", id+".2", id+".0")
	log := u.says("logs "+id, "trial 3")
	if strings.Contains(log, "trial 2") || strings.Contains(log, "trial 4") {
		t.Errorf("a trial ran that was cancelled or had no room:\n%s", log)
	}
	u.stint("cancel", id)
	u.fails(job.ExitCancelled, "wait", id)
	u.equal(u.get(id).Sweep.Counts, "map[cancelled:8]")
	u.equal(u.stint("logs", id+".3"), "trial 3\n")
}

func TestThePodSendsTheNotification(t *testing.T) {
	u := newUser(t)
	posts := make(chan string, 10)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		posts <- string(body)
	}))
	listener, err := net.Listen("tcp", net.JoinHostPort(os.Getenv("STINT_TEST_HOST"), "0"))
	u.check(err)
	server.Listener.Close()
	server.Listener = listener
	server.Start()
	defer server.Close()

	u.write("job.yaml", "name: told\ncommand: exit 3\nnotify: {webhook: "+server.URL+"/hook}\n")
	id := u.submit("-f", "job.yaml")
	select {
	case post := <-posts:
		u.contains(post, "told", "failed")
	case <-time.After(cluster.Patience):
		t.Fatal("no notification came")
	}
	u.contains(u.ns.Kubectl(t, "get", "secrets"), "-private")
	u.fails(3, "wait", id)
	if secrets := u.ns.Kubectl(t, "get", "secrets"); strings.Contains(secrets, "-private") {
		t.Errorf("the job's secrets are still there:\n%s", secrets)
	}
}

func TestASweepUnderKueueShrinksToItsQuota(t *testing.T) {
	slow(t)
	u := newUser(t, "queue: team")
	u.ns.Queue(t, "team", 1)
	u.contains(u.stint("run", "--gpus", "1", "--sweep", "n=a,b,c", "--", "echo", "{{n}}"), "[trial-0] a", "[trial-1] b", "[trial-2] c")

	u.write("wait.py", "import time\ntime.sleep(600)\n")
	id := u.submit("--image", cluster.Image("pytorch"), "--framework", "pytorch", "--nodes", "1:2", "--", "wait.py")
	u.says("get -o json "+id, `"state": "running"`)
	u.contains(u.fails(1, "scale", id, "2"), "Kueue admitted", "--resume")
}

func TestTrialsOnSeveralNodesMeetTheirOwnPeers(t *testing.T) {
	slow(t)
	u := newUser(t)
	run := u.start("run", "--id", "pairs", "--nodes", "2", "--sweep", "n=a,b", "--max-parallel", "1", "--", "sh", "-c", "echo {{n}} $STINT_RANK of $STINT_NODES | tee out").exits(0)
	u.equal(u.read("stint-out", "pairs", "trial-0", "out")+u.read("stint-out", "pairs", "trial-1", ".replicas", "worker-1", "out"), "a 0 of 2\nb 1 of 2\n")
	u.contains(run.stdout.String(), "a 0 of 2", "a 1 of 2", "b 0 of 2", "b 1 of 2")
}
