package agent_test

import (
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// saverAndSquatter has a shell that dies at once, above a child that takes a
// while to save, and a grandchild in a session of its own that ignores SIGTERM.
const saverAndSquatter = `
python3 -c 'import os, signal, sys, time
if os.fork() == 0:
    os.setsid(); signal.signal(signal.SIGTERM, signal.SIG_IGN); open(os.environ["GATES"] + "/squatting", "w"); time.sleep(600)
def save(*_):
    os.system("sleep 0.2; echo saved >> checkpoint"); sys.exit(0)
signal.signal(signal.SIGTERM, save); open(os.environ["GATES"] + "/training", "w"); time.sleep(600)'
echo unreachable`

func TestStoppingGivesTheWholeTreeItsGrace(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stop  func(*site, *process)
		agent int
		want  string
	}{
		"preempted": {func(_ *site, p *process) { p.signal(syscall.SIGTERM) }, plan.ExitDisrupted, "failed/Preempted/143"},
		"stop file": {func(s *site, p *process) {
			check(s.t, jobdir.WriteStop(s.t.Context(), s.root(), s.id(), jobdir.Stop{Reason: job.ReasonCancelled}))
			p.signal(syscall.SIGTERM)
		}, 130, "cancelled/Cancelled/143"},
		"stop file of another attempt": {func(s *site, p *process) {
			check(s.t, jobdir.WriteStop(s.t.Context(), s.root(), s.id(), jobdir.Stop{Attempt: 7, Reason: job.ReasonCancelled}))
			p.signal(syscall.SIGTERM)
		}, plan.ExitDisrupted, "failed/Preempted/143"},
		"control socket": {func(s *site, _ *process) {
			check(s.t, control.Stop(s.t.Context(), s.dial(""), job.ReasonTimedOut, "the backend's limit"))
		}, 124, "failed/TimedOut/143"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, saverAndSquatter, job.Spec{Grace: duration(time.Hour)})
			agent := s.start()
			s.awaitMark("training")
			s.awaitMark("squatting")
			c.stop(s, agent)
			saved := s.workPath(1, "checkpoint")
			eventually(t, "the save", func() bool { return read(saved) != "" })
			if s.record(1, "main-0").State.Final() {
				t.Error("the agent did not wait for the grandchild")
			}
			// One look may miss the grandchild, whose parent is just ending.
			inner := agent.inner().PID
			eventually(t, "the end", func() bool {
				for _, p := range proc.Descendants(inner) {
					_ = p.ID().Signal(syscall.SIGKILL)
				}
				return s.record(1, "main-0").State.Final()
			})
			agent.exits(c.agent)
			wantVerdict(t, s.record(1, "main-0"), c.want, c.agent == plan.ExitDisrupted)
			wantEqual(t, "the checkpoint", read(saved), "saved\n")
		})
	}
}

func TestTimeLimitKillsWhatOutlivesTheGrace(t *testing.T) {
	t.Parallel()
	s := newSite(t, `trap '' TERM; (sleep 600 &) ; sleep 600`, job.Spec{Timeout: job.Duration(time.Second), Grace: duration(100 * time.Millisecond)})
	wantVerdict(t, s.run(124), "failed/TimedOut/*", false)
	s.leavesNoProcess()
}

func TestPreemptedJobRunsAgainEvenIfItExitsWell(t *testing.T) {
	t.Parallel()
	s := newSite(t, `trap 'exit 0' TERM; mark up; sleep 600 & wait`, job.Spec{})
	agent := s.start()
	s.awaitMark("up")
	agent.signal(syscall.SIGTERM)
	agent.exits(plan.ExitDisrupted)
	wantVerdict(t, s.record(1, "main-0"), "failed/Preempted/0", true)
}

func TestJobCancelledBeforehandNeverRuns(t *testing.T) {
	t.Parallel()
	s := newSite(t, "mark ran", job.Spec{})
	check(t, jobdir.WriteStop(t.Context(), s.root(), s.id(), jobdir.Stop{Reason: job.ReasonCancelled, Message: "oops"}))
	record := s.run(130)
	wantVerdict(t, record, "cancelled/Cancelled/", false)
	wantEqual(t, "the message", record.Verdict.Message, "oops")
	wantEqual(t, "that it ran", exists(filepath.Join(s.gates, "ran")), false)
}

func TestSetupCanBeCancelled(t *testing.T) {
	t.Parallel()
	s := newSite(t, "true", job.Spec{Setup: []string{prelude + "mark installing; sleep 600"}})
	agent := s.start()
	s.awaitMark("installing")
	check(t, control.Stop(t.Context(), s.dial(""), job.ReasonCancelled, ""))
	agent.exits(130)
	s.leavesNoProcess()
}

func TestWhatTheCommandLeavesIsStopped(t *testing.T) {
	t.Parallel()
	s := newSite(t, `sleep 600 & echo done`, job.Spec{Grace: duration(time.Hour)})
	record := s.run(0)
	wantVerdict(t, record, "succeeded//0", false)
	wantIn(t, strings.Join(record.Warnings, "\n"), "still running", "(sleep)", "`wait`")
	s.leavesNoProcess()
}

func TestUserSignalsReachTheCommand(t *testing.T) {
	t.Parallel()
	s := newSite(t, `trap 'echo warned; exit 0' USR1; mark up; await never`, job.Spec{})
	agent := s.start()
	s.awaitMark("up")
	s.awaitRecord(1, "main-0", isRunning)
	agent.signal(syscall.SIGUSR1)
	agent.exits(0)
	wantEqual(t, "the log", s.log(1, "main-0"), "warned\n")
}

func TestKilledAgentLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("elsewhere it is the scheduler that finds orphans")
	}
	for _, victim := range []string{"guard", "inner"} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, `trap '' TERM; (setsid env -i sleep 600 &); echo x > partial; mark up; sleep 600`, job.Spec{Grace: duration(time.Hour)})
			s.plan.Site.OnExit = []string{"sh", "-c", `echo "[$STINT_TOKEN]" > "$0"`, filepath.Join(s.gates, "left")}
			agent := s.start("--attempt", "1")
			s.awaitMark("up")
			s.awaitRecord(1, "main-0", isRunning)
			tree := proc.Descendants(agent.cmd.Process.Pid)
			if victim == "guard" {
				agent.signal(syscall.SIGKILL)
				agent.exits(-1)
				eventually(t, "OnExit, without the token", func() bool { return read(filepath.Join(s.gates, "left")) == "[]\n" })
			} else {
				check(t, agent.inner().ID().Signal(syscall.SIGKILL))
				agent.exits(125)
			}
			record := s.record(1, "main-0")
			wantVerdict(t, record, "failed/Lost/", false)
			wantEqual(t, "the number of results", record.ResultFiles, 1)
			for _, p := range tree[1:] {
				if p.ID().Alive() {
					t.Errorf("%+v is left", p)
				}
			}
		})
	}
}

func TestWatchdogFailsAHungAttempt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		script  string
		spec    job.Spec
		message string
	}{
		"silence":   {"sleep 600", job.Spec{HangTimeout: job.Duration(200 * time.Millisecond)}, "printed nothing for 200ms"},
		"threshold": {"echo loss=nan; sleep 600", job.Spec{Watchdog: []job.LogRule{{Name: "diverged", Pattern: `loss=(\S+)`, Max: new(9.0)}}}, "diverged"},
		"on another rank": {`[ $STINT_RANK = 0 ] || echo speed 1; sleep 600`,
			job.Spec{Nodes: job.Nodes{Min: 2, Max: 2}, Watchdog: []job.LogRule{{Pattern: `speed (\d+)`, Min: new(5.0)}}}, "below the minimum of 5"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.spec.Retries = 1
			s := newSite(t, c.script, c.spec)
			allExit(s.startAll(), plan.ExitRetry)
			record := s.record(1, c.spec.Slots()[0].Name())
			wantVerdict(t, record, "failed/Hung/*", true)
			wantIn(t, record.Verdict.Message, c.message)
			if strings.Contains(s.log(1, record.Name), c.message) {
				t.Error("the agent wrote in the job's log")
			}
		})
	}
}
