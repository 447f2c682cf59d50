package agent_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/logframe"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// newRemoteSite is like a cluster: disks that do not last, a fixed address for rank 0, and agents that retry.
func newRemoteSite(t *testing.T, script string, spec job.Spec) (*site, storage.Store) {
	spec.Retry.Backoff = duration(0)
	s := newSite(t, script, spec)
	reserved, err := gang.Reserve(1)
	check(t, err)
	t.Cleanup(reserved.Release)
	s.plan.Site.Mirror = t.TempDir()
	s.plan.Site.RetryInPlace = true
	s.plan.Site.Leader = fmt.Sprintf("127.0.0.1:%d", reserved.Ports[0])
	return s, storage.NewDir(s.plan.Site.Mirror)
}

func TestGangRetriesInPlace(t *testing.T) {
	t.Parallel()
	s, mirror := newRemoteSite(t, `ls; touch made
if [ $STINT_ATTEMPT = 3 ]; then exit 0; elif [ $STINT_RANK = 1 ]; then exit 5; fi; sleep 600`, job.Spec{Nodes: nodes(2), Retries: 2})
	dir := t.TempDir()
	write(t, filepath.Join(dir, "code"), "")
	s.plan.Code.Digest = s.pack(mirror, dir)
	allExit([]*process{s.elsewhere().startRank(1), s.startRank(0)}, 0)
	wantVerdict(t, recordIn(t, mirror, s.id(), 1, "worker-0"), "failed/Error/5", true)
	wantVerdict(t, recordIn(t, mirror, s.id(), 2, "worker-0"), "failed/Error/5", true)
	wantVerdict(t, recordIn(t, mirror, s.id(), 3, "worker-0"), "succeeded//0", false)
	wantEqual(t, "the working directory", read(filepath.Join(s.plan.Site.Mirror, jobdir.Replica(s.id(), 3, "worker-1"), "log")), "code\nmade\n")
	wantEqual(t, "the number of results", len(s.results(mirror, 3)), 2)
}

func TestEvictedReplicaIsReplaced(t *testing.T) {
	t.Parallel()
	for _, withMirror := range []bool{true, false} {
		for evicted := range 2 {
			t.Run(fmt.Sprintf("rank %d mirror %v", evicted, withMirror), func(t *testing.T) {
				t.Parallel()
				s, _ := newRemoteSite(t, `mark up$STINT_RANK; [ $STINT_ATTEMPT = 2 ] || sleep 600`, job.Spec{Nodes: nodes(2)})
				if !withMirror {
					s.plan.Site.Mirror = ""
				}
				machines := []*site{s, s.elsewhere()}
				agents := []*process{machines[0].startRank(0), machines[1].startRank(1)}
				s.awaitMark("up0")
				s.awaitMark("up1")
				agents[evicted].signal(syscall.SIGTERM)
				agents[evicted].exits(plan.ExitDisrupted)
				wantVerdict(t, machines[0].awaitRecord(1, "worker-0", isFinal), "failed/Preempted/*", true)
				machines[evicted] = s.elsewhere()
				agents[evicted] = machines[evicted].startRank(evicted)
				allExit(agents, 0)
				wantVerdict(t, machines[0].record(2, "worker-0"), "succeeded//0", false)
			})
		}
	}
}

func TestHistoryAndCheckpointsSurviveEviction(t *testing.T) {
	t.Parallel()
	s, mirror := newRemoteSite(t, `echo $STINT_ATTEMPT >> "$STINT_CHECKPOINT_DIR/seen"; cp "$STINT_CHECKPOINT_DIR/seen" .
mark up$STINT_ATTEMPT; case $STINT_ATTEMPT in 2|3) sleep 600; esac; exit 8`, job.Spec{Retries: 1})
	first := s.start()
	s.awaitMark("up2")
	first.signal(syscall.SIGTERM)
	first.exits(plan.ExitDisrupted)

	second := s.elsewhere().start()
	s.awaitMark("up3")
	second.vanish()

	s.elsewhere().start().exits(8)
	for i, want := range []string{"failed/Error/8", "failed/Preempted/143", "failed/Lost/", "failed/Error/8"} {
		wantVerdict(t, recordIn(t, mirror, s.id(), i+1, "main-0"), want, i < 3)
	}
	wantEqual(t, "the checkpoint", s.results(mirror, 4)["seen"], "1\n2\n3\n4\n")

	// A backend that starts the agent of an ended job again gets the same answer, and no second run.
	s.elsewhere().start().exits(8)
	wantEqual(t, "a fifth attempt", exists(filepath.Join(s.gates, "up5")), false)
}

func TestLostJobWithoutRetriesIsNotRunAgain(t *testing.T) {
	t.Parallel()
	s, mirror := newRemoteSite(t, `mark up$STINT_ATTEMPT; sleep 600`, job.Spec{})
	agent := s.start()
	s.awaitMark("up1")
	agent.vanish()
	s.elsewhere().start().exits(125)
	wantVerdict(t, recordIn(t, mirror, s.id(), 1, "main-0"), "failed/Lost/", false)
}

func TestCancelEndsABackoff(t *testing.T) {
	t.Parallel()
	s, mirror := newRemoteSite(t, `mark ran$STINT_ATTEMPT; exit 1`, job.Spec{Nodes: nodes(2), Retries: 1})
	s.plan.Spec.Retry.Backoff = duration(time.Hour)
	agents := s.startAll()
	s.awaitRecord(1, "worker-0", isFinal)
	check(t, control.Stop(t.Context(), s.dial(""), job.ReasonCancelled, ""))
	agents[0].exits(130)
	agents[1].exits(130)
	wantVerdict(t, recordIn(t, mirror, s.id(), 2, "worker-0"), "cancelled/Cancelled/", false)
	wantEqual(t, "a second run", exists(filepath.Join(s.gates, "ran2")), false)
}

// newBucketSite is newRemoteSite with a mirror that the job cannot work in.
func newBucketSite(t *testing.T, script string, spec job.Spec) (*site, storage.Store) {
	s, bucket := newRemoteSite(t, script, spec)
	s.plan.Site.Platform = plan.OCI
	return s, bucket
}

func TestSyncBringsTheBucketUpToDate(t *testing.T) {
	t.Parallel()
	s, bucket := newBucketSite(t, `echo early > model; touch scratch; mark up; await go; rm scratch; echo late > model`, job.Spec{})
	agent := s.start()
	s.awaitMark("up")
	check(t, control.Sync(t.Context(), s.dial("")))
	wantEqual(t, "the result so far", s.results(bucket, 1)["model"], "early\n")
	s.open("go")
	agent.exits(0)
	wantEqual(t, "the final result", s.results(bucket, 1)["model"], "late\n")
	objects, err := bucket.List(t.Context(), jobdir.Job(s.id())+"/work/main-0")
	check(t, err)
	wantEqual(t, "the number of objects", len(objects), 1)
}

func TestAnotherMachineGoesOnFromTheBucket(t *testing.T) {
	t.Parallel()
	s, bucket := newBucketSite(t, `c=$STINT_CHECKPOINT_DIR; pwd | sed 's/.*jobs.[^/]*//'; ls . "$c/" | grep -v /; ls -t "$c" | head -1
if [ $STINT_ATTEMPT = 1 ]; then
  rm doomed; mkdir out; ln -s out/steps latest; touch -t 200201010000 "$c/a-newer"; touch -t 200101010000 "$c/b-older"
fi
echo $STINT_ATTEMPT >> latest; mark up$STINT_ATTEMPT; [ $STINT_ATTEMPT = 3 ] || sleep 600`, job.Spec{Retries: 1})
	dir := t.TempDir()
	write(t, filepath.Join(dir, "doomed"), "")
	s.plan.Code.Digest = s.pack(bucket, dir)
	preempted := s.start()
	s.awaitMark("up1")
	preempted.signal(syscall.SIGTERM)
	preempted.exits(plan.ExitDisrupted)

	second := s.elsewhere()
	lost := second.start()
	s.awaitMark("up2")
	check(t, control.Sync(t.Context(), second.dial("")))
	lost.vanish()

	third := s.elsewhere()
	third.start().exits(0)
	wantEqual(t, "what the last attempt found", third.log(3, "main-0"), "/work/main-0/_/work\n.:\nlatest\nout\n\na-newer\nb-older\na-newer\n")
	files, err := jobdir.Reader{Store: bucket}.Results(t.Context(), s.id())
	check(t, err)
	steps, err := storage.ReadFile(t.Context(), bucket, files[1].Key)
	check(t, err)
	wantEqual(t, "the steps", string(steps), "1\n2\n3\n")
}

func TestCheckpointsThatTheBackendBringsBackAreMended(t *testing.T) {
	t.Parallel()
	s, _ := newBucketSite(t, `cd "$STINT_CHECKPOINT_DIR"; [ $STINT_ATTEMPT = 1 ] || { ls -t step*/a; readlink latest; exit; }
mkdir step-1 step-2 step-3; touch step-3/a step-3/b; ln -s step-2 latest
touch -t 200101010000 step-2/a step-2/b; touch -t 200201010000 step-1/a step-1/b; mark up; sleep 600`, job.Spec{})
	s.plan.Site.CheckpointDir = t.TempDir()
	preempted := s.start()
	s.awaitMark("up")
	preempted.signal(syscall.SIGTERM)
	preempted.exits(plan.ExitDisrupted)

	next := s.elsewhere()
	next.plan.Site.CheckpointDir = t.TempDir()
	for _, name := range []string{"step-1/a", "step-1/b", "step-2/a", "step-2/b", "step-3/a"} {
		write(t, filepath.Join(next.plan.Site.CheckpointDir, name), "")
	}
	next.start().exits(0)
	wantEqual(t, "the checkpoints, newest first", next.log(2, "main-0"), "step-1/a\nstep-2/a\nstep-2\n")
	wantEqual(t, "that the half one is kept", exists(filepath.Join(next.plan.Site.CheckpointDir, ".incomplete/2/step-3/a")), true)
}

func TestAnAttemptAfterTheLastStartsFromTheResults(t *testing.T) {
	t.Parallel()
	s := newSite(t, `cat code; echo $STINT_ATTEMPT >> steps; exit 1`, job.Spec{})
	dir := t.TempDir()
	write(t, filepath.Join(dir, "code"), "code")
	s.plan.Code.Digest = s.pack(s.root(), dir)
	s.start("--attempt", "1").exits(1)
	wantEqual(t, "that the code is still there", exists(s.workPath(1, "code")), false)
	s.start("--attempt", "2").exits(1)
	wantEqual(t, "the second attempt's code", s.log(2, "main-0"), "code")
	wantEqual(t, "its steps", s.results(s.root(), 2)["steps"], "1\n2\n")
}

func TestFramedLogAndLastWords(t *testing.T) {
	t.Parallel()
	script := `i=0; while [ $i -lt 60 ]; do echo "a_very_long_name_for_a_training_curve_that_takes_up_room_$i=0.123456789"; i=$((i+1)); done
printf 'half\377'; exit 3`
	s := newSite(t, script, job.Spec{})
	s.plan.Site.FramedLog = true
	s.plan.Site.TerminationLog = filepath.Join(t.TempDir(), "last")
	agent := s.start()
	agent.exits(3)

	log, last := unframe(t, agent.stdout.String())
	wantEqual(t, "the framed log", log, s.log(1, "main-0"))
	wantVerdict(t, last, "failed/Error/3", false)
	wantEqual(t, "the number of metrics", len(last.Metrics), 60)

	var brief jobdir.Record
	words := read(s.plan.Site.TerminationLog)
	check(t, json.Unmarshal([]byte(words), &brief))
	wantVerdict(t, &brief, "failed/Error/3", false)
	if len(words) > 4096 {
		t.Errorf("the termination log has %d bytes", len(words))
	}
}

func TestNotifiesOnceAndErasesSecrets(t *testing.T) {
	t.Parallel()
	posts := make(chan string, 8)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		posts <- string(body)
	}))
	defer hook.Close()
	s, _ := newRemoteSite(t, "exit 2", job.Spec{Name: "resnet", Retries: 1, Notify: &job.Notify{Command: `cat >> "$GATES/told"`}})
	s.plan.Site.Notifies = true
	s.plan.Site.ErasePrivate = true
	s.private.Secrets[plan.WebhookSecret] = hook.URL
	s.start().exits(2)

	var told job.Status
	check(t, json.Unmarshal([]byte(read(filepath.Join(s.gates, "told"))), &told))
	wantEqual(t, "the status", conclusion(told.State, told.Reason, told.ExitCode), "failed/Error/2")
	wantEqual(t, "the attempts", len(told.Attempts), 2)
	if len(posts) != 1 {
		t.Fatalf("%d posts", len(posts))
	}
	wantIn(t, <-posts, "resnet", "failed")
	wantEqual(t, "that the secrets remain", exists(s.plan.Site.PrivateFile), false)
}

func TestSweepIsAnnouncedOnceByItsLastTrial(t *testing.T) {
	t.Parallel()
	for withMirror, want := range map[bool]int{true: 1, false: 4} {
		s, _ := newRemoteSite(t, "exit {{code}}", job.Spec{
			Sweep: &job.Sweep{Trials: []map[string]string{{"code": "0"}, {"code": "3"}, {"code": "0"}, {"code": "0"}}}, Notify: &job.Notify{Command: `cat >> "$GATES/told"`},
		})
		s.plan.Site.Notifies = true
		s.plan.Site.ErasePrivate = true
		if !withMirror {
			s.plan.Site.Mirror = ""
		}
		s.start("--trial", "1").exits(3)
		wantEqual(t, "that the other trials have the secrets", exists(s.plan.Site.PrivateFile), true)
		allExit([]*process{s.start("--trial", "0"), s.elsewhere().start("--trial", "2"), s.elsewhere().start("--trial", "3")}, 0)

		told := read(filepath.Join(s.gates, "told"))
		wantEqual(t, "the number of notifications", strings.Count(told, "\n"), want)
		wantEqual(t, "that the secrets remain", exists(s.plan.Site.PrivateFile), !withMirror)
		if withMirror {
			var sweep job.Status
			check(t, json.Unmarshal([]byte(told), &sweep))
			wantEqual(t, "the sweep", sweep.ID+" "+conclusion(sweep.State, sweep.Reason, sweep.ExitCode), s.id()+" failed/Error/3")
			wantIn(t, sweep.Message, "1 of 4 trials failed")
		}
	}
}

// unframe returns the output in an agent's framed log, with a ? for each byte that it skips, and the last record.
func unframe(t *testing.T, lines string) (log string, last *jobdir.Record) {
	var decoder logframe.Decoder
	for line := range strings.Lines(lines) {
		events, err := decoder.Feed(time.Now(), line)
		check(t, err)
		for _, event := range events {
			if event.Record != nil {
				last = event.Record
			} else if event.Attempt > 0 {
				log += strings.Repeat("?", int(event.Chunk.Offset)-len(log)) + string(event.Chunk.Data)
			}
		}
	}
	return log, last
}

func TestWorkerThatRejoinsFromAnotherMachineGoesOnWithItsLog(t *testing.T) {
	t.Parallel()
	s, mirror := newRemoteSite(t, `echo "life $LIFE"; mark up$LIFE; await finish`, job.Spec{Nodes: job.Nodes{Min: 1, Max: 2}})
	s.plan.Site.FramedLog = true
	chief := s.startRank(0)
	s.awaitRecord(1, "worker-0", isRunning)
	for _, life := range []struct{ name, framed string }{{"1", "life 1\n"}, {"2", "???????life 2\n"}} {
		machine := s.elsewhere()
		machine.plan.Spec.Env = map[string]string{"LIFE": life.name}
		worker := machine.startRank(1)
		s.awaitMark("up" + life.name)
		worker.signal(syscall.SIGTERM)
		worker.exits(plan.ExitDisrupted)
		framed, _ := unframe(t, worker.stdout.String())
		wantEqual(t, "the framed log", framed, life.framed)
	}
	s.open("finish")
	chief.exits(0)
	wantEqual(t, "the kept log", read(filepath.Join(s.plan.Site.Mirror, jobdir.Replica(s.id(), 1, "worker-1"), "log")), "life 1\nlife 2\n")
	wantEqual(t, "its size", recordIn(t, mirror, s.id(), 1, "worker-1").LogSize, 14)
}

func TestRecordOfAKilledAgentTellsOfItsLog(t *testing.T) {
	t.Parallel()
	for name, kill := range map[string]func(*site, *process) *process{
		"from its guard": func(s *site, agent *process) *process {
			check(s.t, agent.inner().ID().Signal(syscall.SIGKILL))
			return agent
		},
		"from its successor": func(s *site, agent *process) *process {
			agent.vanish()
			return s.elsewhere().start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := newRemoteSite(t, `printf 'a\tb\nc\td\n'; sleep 600`, job.Spec{})
			s.plan.Site.FramedLog = true
			agent := s.start()
			eventually(t, "the output", func() bool { return s.log(1, "main-0") == "a\tb\nc\td\n" })
			check(t, control.Sync(t.Context(), s.dial("")))
			agent = kill(s, agent)
			agent.exits(125)
			_, last := unframe(t, agent.stdout.String())
			wantVerdict(t, last, "failed/Lost/", false)
			wantEqual(t, "the log's size", last.LogSize, 8)
		})
	}
}

func TestLoneReplicaKeepsToLoopback(t *testing.T) {
	t.Parallel()
	s := newSite(t, `echo $JAX_COORDINATOR_BIND_ADDRESS`, job.Spec{Framework: job.JAX})
	s.plan.Site.Platform = plan.Kubernetes
	agent := s.command()
	agent.Env = append(agent.Environ(), plan.EnvPodIP+"=127.9.9.9")
	s.launch(agent).exits(0)
	wantIn(t, s.log(1, "main-0"), "127.0.0.1:")
}
