package local

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/job"
)

func (m *machine) suspend(ids ...proc.ID) {
	m.Helper()
	for _, id := range ids {
		m.Check(id.Signal(syscall.SIGSTOP))
	}
}

func TestASuspendedAgentStillEndsItsJob(t *testing.T) {
	suspensions := map[string]func(m *machine, agents []proc.ID){
		"outer": func(m *machine, agents []proc.ID) { m.suspend(agents[0]) },
		"inner": func(m *machine, agents []proc.ID) { m.suspend(agents[1]) },
		"everything": func(m *machine, agents []proc.ID) {
			m.suspend(agents[0])
			for _, p := range proc.Descendants(agents[0].PID) {
				_ = p.ID().Signal(syscall.SIGSTOP) // a sleep may have ended
			}
		},
		"both, with no scheduler": func(m *machine, agents []proc.ID) {
			m.killScheduler()
			m.suspend(agents...)
		},
	}
	for ending, c := range map[string]struct {
		flags []string
		end   func(m *machine)
		want  string
	}{
		"cancel":     {end: func(m *machine) { m.Stint("cancel", "paused") }, want: "Cancelled"},
		"time limit": {flags: []string{"--timeout", "8s"}, end: func(*machine) {}, want: "TimedOut"},
		"preemption": {end: func(m *machine) { m.submit("urgent", "await never", "--priority", "9") }, want: "Preempted"},
	} {
		for who, suspend := range suspensions {
			t.Run(ending+"/"+who, func(t *testing.T) {
				m := newMachine(t, "slots: 1, preemption: true")
				m.submit("paused", `trap 'echo saved; exit' TERM; `+leavesAStray, append(c.flags, "--grace", "2s")...)
				agents, stray := m.agentsOf("paused-0")
				suspend(m, agents)
				c.end(m)
				m.Await("the attempt's end", func() bool {
					state := m.Get("paused").State
					return state.Final() || state == job.Queued
				})
				m.WantAttempts("paused", c.want)
				if log := m.Stint("logs", "paused"); !strings.Contains(log, "saved") || stray.Alive() {
					t.Errorf("the log is %q; the stray lives: %v", log, stray.Alive())
				}
			})
		}
	}
}

func TestAJobIsRemovedThoughItsAgentAndSchedulerAreSuspended(t *testing.T) {
	m := newMachine(t, "")
	m.submit("paused", leavesAStray, "--grace", "0s")
	agents, stray := m.agentsOf("paused-0")
	m.AwaitState("paused", job.Running)
	m.suspend(append(agents, m.awaitScheduler())...)
	m.Stint("rm", "-f", "paused")
	if stray.Alive() {
		t.Error("the stray lives")
	}
}

func TestAJobEndsThoughItsOuterAgentIsSuspended(t *testing.T) {
	m := newMachine(t, "")
	m.submit("paused", leavesAStray)
	agents, stray := m.agentsOf("paused-0")
	m.suspend(agents[0])
	m.kill(stray)
	m.Stint("wait", "paused")
}

func TestCancelSaysCancelledOnlyOfAJobThatIs(t *testing.T) {
	m := newMachine(t, "")
	m.submit("held", "true", "--hold")
	m.submit("stubborn", leavesAStray, "--grace", "1h")
	_, stray := m.agentsOf("stubborn-0")
	said := m.Try("cancel", "held", "stubborn").Stderr
	if !strings.Contains(said, "cancelled held") || !strings.Contains(said, "stopping stubborn") || strings.Contains(said, "cancelled stubborn") {
		t.Errorf("it said %q", said)
	}
	m.kill(stray)
	m.AwaitState("stubborn", job.Cancelled)
}

func TestDeletingTheStateFolderStopsItsJobs(t *testing.T) {
	m := newMachine(t, "")
	m.submit("job", leavesAStray, "--grace", "0s")
	agents, stray := m.agentsOf("job-0")
	m.Await("the folder to go", func() bool { return os.RemoveAll(m.LocalState()) == nil })
	m.Await("the job to end", func() bool { return !stray.Alive() && !agents[0].Alive() })
}
