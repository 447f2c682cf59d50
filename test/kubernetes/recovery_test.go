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
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/cluster"
)

func TestLogsAndAttemptsOutliveThePods(t *testing.T) {
	t.Parallel()
	ns := cluster.Restricted(t)
	kept := userIn(t, ns, ns.Bucket(t)...)
	unkept := userIn(t, ns)
	const script = `echo attempt $STINT_ATTEMPT; test $STINT_ATTEMPT = 2; exec sleep 600`
	for id, u := range map[string]*user{"kept": kept, "unkept": unkept} {
		u.submit("--id", id, "--retries", "1", "--", "sh", "-ec", script)
	}
	for id, u := range map[string]*user{"kept": kept, "unkept": unkept} {
		u.Says("logs "+id, "attempt 2")
		u.Stint("cancel", id)
		u.Fails(job.ExitCancelled, "wait", id)
		u.Equal(u.Stint("logs", id, "--attempt", "1"), "attempt 1\n")
	}
	ns.Kubectl(t, "delete", "pods", "--all")

	kept.WantAttempts("kept", "Error", "Cancelled")
	kept.Equal(kept.Stint("logs", "kept", "--attempt", "1")+kept.Stint("logs", "kept", "--attempt", "2"), "attempt 1\nattempt 2\n")
	unkept.WantAttempts("unkept", "Error", "Cancelled")
	unkept.Contains(unkept.Fails(1, "logs", "unkept", "--attempt", "1"), "went with its pod", "storage")
}

func TestPreemptionWithNoStorageIsFollowedIntoTheNextAttempt(t *testing.T) {
	u := newUser(t, "queue: team")
	u.ns.Queue(t, "team", 1)
	run := u.Background("run", "--id", "low", "--gpus", "1", "--", "sh", "-c", "exec 2>&-; trap 'echo saved; exit 0' TERM; "+untilTold)
	run.AwaitOutput("ready")
	u.Stint("run", "--gpus", "1", "--priority", "5", "--", "true")
	run.AwaitOutput("ready\nsaved\nready\n")
	u.tell("low")
	u.Equal(run.Exits(0).Stdout, "ready\nsaved\nready\n")
	u.elsewhere().WantAttempts("low", "Preempted", "succeeded")
	u.Contains(run.Stderr.String(), "what the job wrote before attempt 2 went with an earlier pod")
}

func TestSeveralNodesRestartAsAWholeWhenAPodIsDeleted(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	ns := cluster.Restricted(t)
	u := userIn(t, ns, ns.Bucket(t)...)
	run := u.Background("run", "--id", "pair", "--nodes", "2", "--", "sh", "-c", "echo attempt $STINT_ATTEMPT; test $STINT_ATTEMPT = 3 || exec sleep 600")
	for attempt, index := range []string{"1", "0"} {
		run.AwaitOutput(fmt.Sprintf("[worker-0] attempt %d", attempt+1))
		run.AwaitOutput(fmt.Sprintf("[worker-1] attempt %d", attempt+1))
		ns.Kubectl(t, "delete", "pods", "-l", "batch.kubernetes.io/job-completion-index="+index, "--wait=false")
	}
	u.Contains(run.Exits(0).Stdout, "[worker-0] attempt 3", "[worker-1] attempt 3")
	u.WantAttempts("pair", "Preempted", "Preempted", "succeeded")
}

func TestThePodSendsTheNotification(t *testing.T) {
	u := newUser(t)
	posts := make(chan string, 10)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		posts <- string(body)
	}))
	listener, err := net.Listen("tcp", net.JoinHostPort(os.Getenv("STINT_TEST_HOST"), "0"))
	u.Check(err)
	server.Listener.Close()
	server.Listener = listener
	server.Start()
	defer server.Close()

	u.Write("job.yaml", "name: told\ncommand: exit 3\nnotify: {webhook: "+server.URL+"/hook}\n")
	id := u.submit("-f", "job.yaml")
	select {
	case post := <-posts:
		u.Contains(post, "told", "failed")
	case <-time.After(harness.Patience):
		t.Fatal("no notification came")
	}
	u.Contains(u.ns.Kubectl(t, "get", "secrets"), "-private")
	u.Fails(3, "wait", id)
	if secrets := u.ns.Kubectl(t, "get", "secrets"); strings.Contains(secrets, "-private") {
		t.Errorf("the job's secrets are still there:\n%s", secrets)
	}
}

func TestASweepUnderKueueShrinksToItsQuota(t *testing.T) {
	harness.Slow(t)
	u := newUser(t, "queue: team")
	u.ns.Queue(t, "team", 1)
	u.Contains(u.Stint("run", "--gpus", "1", "--sweep", "n=a,b,c", "--", "echo", "{{n}}"), "[trial-0] a", "[trial-1] b", "[trial-2] c")

	u.Write("wait.py", "import time\ntime.sleep(600)\n")
	id := u.submit("--image", cluster.Image("pytorch"), "--framework", "pytorch", "--nodes", "1:2", "--", "wait.py")
	u.Says("get -o json "+id, `"state": "running"`)
	u.Contains(u.Fails(1, "scale", id, "2"), "Kueue admitted", "--resume")
}
