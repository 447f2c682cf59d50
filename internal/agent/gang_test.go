package agent_test

import (
	"errors"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

func nodes(n int) job.Nodes { return job.Nodes{Min: n, Max: n} }

func TestReplicasStartTogetherAndAreAllAwaited(t *testing.T) {
	t.Parallel()
	s := newSite(t, `ls "$GATES" | grep -c ready; echo $STINT_NODES $STINT_HOSTS; [ $STINT_RANK = 2 ] && await go; mark done$STINT_RANK`, job.Spec{
		Nodes: nodes(3), Grace: duration(0), Setup: []string{prelude + `sleep 0.$STINT_RANK; mark ready$STINT_RANK`},
	})
	agents := s.startAll()
	s.awaitRecord(1, "worker-1", isFinal)
	s.awaitMark("done0")
	s.open("go")
	allExit(agents, 0)
	wantVerdict(t, s.record(1, "worker-0"), "succeeded//0", false)
	for _, name := range []string{"worker-0", "worker-1", "worker-2"} {
		wantReplica(t, s.record(1, name), "succeeded//0")
		wantEqual(t, "the log of "+name, s.log(1, name), "3\n3 127.0.0.1,127.0.0.1,127.0.0.1\n")
	}
}

func TestFirstFailureWins(t *testing.T) {
	t.Parallel()
	s := newSite(t, `if [ $STINT_RANK = 1 ]; then await up0; await up2; exit 7; fi
trap 'exit 9' TERM; mark up$STINT_RANK; sleep 600 & wait`, job.Spec{Nodes: nodes(3)})
	allExit(s.startAll("--attempt", "1"), 7)
	chief := s.record(1, "worker-0")
	wantVerdict(t, chief, "failed/Error/7", false)
	wantEqual(t, "the first failure", chief.Verdict.FirstFailure, "worker-1")
	wantReplica(t, chief, "cancelled/Stopped/9")
	wantReplica(t, s.record(1, "worker-1"), "failed/Error/7")
	wantReplica(t, s.record(1, "worker-2"), "cancelled/Stopped/9")
}

func TestFailureAfterTheChiefHasFinishedCounts(t *testing.T) {
	t.Parallel()
	s := newSite(t, `if [ $STINT_RANK = 0 ]; then mark done; else await done; sleep 0.2; exit 4; fi`, job.Spec{Nodes: nodes(2)})
	allExit(s.startAll(), 4)
	wantVerdict(t, s.record(1, "worker-0"), "failed/Error/4", false)
}

func TestFailedSetupStartsNoOne(t *testing.T) {
	t.Parallel()
	s := newSite(t, "mark ran", job.Spec{Nodes: nodes(2), Setup: []string{`[ $STINT_RANK = 0 ] || exit 6`}})
	allExit(s.startAll(), 6)
	wantVerdict(t, s.record(1, "worker-0"), "failed/SetupFailed/6", false)
	wantEqual(t, "that it ran", exists(filepath.Join(s.gates, "ran")), false)
}

func TestChiefDecidesSuccess(t *testing.T) {
	t.Parallel()
	s := newSite(t, `case $STINT_ROLE in
main) await ps; await worker ;;
ps) trap 'mark stopped; exit 1' TERM; mark ps; sleep 600 & wait ;;
worker) mark worker; await stopped; echo finished ;;
esac`, job.Spec{Grace: duration(time.Hour), Roles: []job.Role{{Name: "ps"}, {Name: "main"}, {Name: "worker"}}})
	allExit(s.startAll(), 0)
	wantVerdict(t, s.record(1, "main-0"), "succeeded//0", false)
	wantReplica(t, s.record(1, "worker-0"), "succeeded//0")
	wantReplica(t, s.record(1, "ps-0"), "cancelled/Stopped/1")
}

func TestWorkersHaveOnlyTheGracePeriod(t *testing.T) {
	t.Parallel()
	s := newSite(t, `[ $STINT_ROLE = main ] || sleep 600`,
		job.Spec{Grace: duration(100 * time.Millisecond), Roles: []job.Role{{Name: "main"}, {Name: "worker"}}})
	allExit(s.startAll(), 0)
	wantReplica(t, s.record(1, "worker-0"), "cancelled/Stopped/*")
}

func TestMissingReplicaEndsTheWait(t *testing.T) {
	t.Parallel()
	for rank, message := range []string{"worker-1 did not start within 200ms", "could not reach rank 0 within 200ms"} {
		s := newSite(t, "mark ran", job.Spec{Nodes: nodes(2), StartTimeout: job.Duration(200 * time.Millisecond)})
		s.startRank(rank).exits(125)
		record := s.record(1, s.plan.Spec.Slots()[rank].Name())
		wantReplica(t, record, "failed/StartTimeout/")
		wantIn(t, record.Message, message)
		wantEqual(t, "that it ran", exists(filepath.Join(s.gates, "ran")), false)
	}
}

func TestLatecomerLearnsThatTheJobIsOver(t *testing.T) {
	t.Parallel()
	s := newSite(t, "mark ran", job.Spec{Nodes: nodes(2)})
	chief := s.startRank(0, "--attempt", "1")
	check(t, control.Stop(t.Context(), s.dial(""), job.ReasonCancelled, ""))
	chief.exits(130)
	s.startRank(1, "--attempt", "1").exits(130)
	wantReplica(t, s.record(1, "worker-1"), "cancelled/Stopped/")
}

func TestAgentWithAnotherKeyIsNotAdmitted(t *testing.T) {
	t.Parallel()
	s := newSite(t, "mark ran", job.Spec{Nodes: nodes(2)})
	other := *s
	s.startRank(0, "--attempt", "1")
	eventually(t, "rank 0's address", func() bool { return exists(filepath.Join(s.plan.Site.Root, "jobs", s.id(), "leader")) })
	other.private.Secrets = map[string]string{plan.KeySecret: "another"}
	other.plan.Spec.StartTimeout = job.Duration(200 * time.Millisecond)
	other.startRank(1, "--attempt", "1").exits(125)
	wantIn(t, s.record(1, "worker-1").Message, "could not reach rank 0")
	wantEqual(t, "that it ran", exists(filepath.Join(s.gates, "ran")), false)
}

func TestCancellingAnyReplicaCancelsAll(t *testing.T) {
	t.Parallel()
	s := newSite(t, "mark up$STINT_RANK; sleep 600", job.Spec{Nodes: nodes(2), Retries: 3})
	agents := s.startAll()
	s.awaitMark("up0")
	s.awaitMark("up1")
	check(t, control.Stop(t.Context(), s.dial("worker-1"), job.ReasonCancelled, "enough"))
	allExit(agents, 130)
	chief := s.record(1, "worker-0")
	wantVerdict(t, chief, "cancelled/Cancelled/143", false)
	wantReplica(t, chief, "cancelled/Cancelled/143")
	wantEqual(t, "the message", chief.Verdict.Message, "enough")
}

func TestLostPeerStopsTheRest(t *testing.T) {
	t.Parallel()
	for lost, survivor := range []string{"worker-1", "worker-0"} {
		s := newSite(t, "mark up$STINT_RANK; sleep 600", job.Spec{Nodes: nodes(2), Retries: 1})
		agents := s.startAll("--attempt", "1")
		s.awaitMark("up0")
		s.awaitMark("up1")
		agents[lost].vanish()
		agents[1-lost].exits(plan.ExitDisrupted)
		record := s.record(1, survivor)
		wantReplica(t, record, "cancelled/Stopped/143")
		if lost == 1 {
			wantVerdict(t, record, "failed/Lost/", true)
			wantEqual(t, "the first failure", record.Verdict.FirstFailure, "worker-1")
		}
	}
}

func TestElasticJobGrowsAndShrinks(t *testing.T) {
	t.Parallel()
	s := newSite(t, `echo $STINT_NODES; await finish`, job.Spec{Nodes: job.Nodes{Min: 1, Max: 3}})
	scale := func(workers int) error { return control.Scale(t.Context(), s.dial(""), workers) }
	initial := []*process{s.startRank(0, "--attempt", "1", "--nodes", "2"), s.startRank(1, "--attempt", "1", "--nodes", "2")}
	s.awaitRecord(1, "worker-0", isRunning)
	if err := scale(4); !errors.Is(err, job.ErrInvalid) {
		t.Errorf("scaling past the maximum: %v", err)
	}
	for times := 1; times <= 2; times++ {
		check(t, scale(3))
		joiner := s.startRank(2, "--attempt", "1")
		eventually(t, "the joiner", func() bool { return s.log(1, "worker-2") == strings.Repeat("3\n", times) })
		check(t, scale(2))
		joiner.exits(0)
		wantReplica(t, s.record(1, "worker-2"), "cancelled/Stopped/143")
	}
	// Above its minimum, the job goes on without a worker that is taken away.
	initial[1].signal(syscall.SIGTERM)
	initial[1].exits(plan.ExitDisrupted)
	s.open("finish")
	initial[0].exits(0)
	wantVerdict(t, s.record(1, "worker-0"), "succeeded//0", false)
	wantEqual(t, "the size at the start", s.log(1, "worker-0"), "2\n")
}

func TestUnderAnOperatorAgentsDoNotMeet(t *testing.T) {
	t.Parallel()
	s := newSite(t, `echo $STINT_RANK of $STINT_NODES; exit $STINT_RANK`, job.Spec{Nodes: nodes(2), Retries: 1})
	s.plan.Site.Operator = true
	s.startRank(3).exits(3)
	if spare := s.record(1, "worker-3"); spare.Verdict != nil {
		t.Errorf("only rank 0 has a verdict: %+v", spare.Verdict)
	}
	s.startRank(0).exits(0)
	wantVerdict(t, s.record(1, "worker-0"), "succeeded//0", false)
	wantEqual(t, "the log", s.log(1, "worker-0"), "0 of 2\n")
}
