package local

import (
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/job"
)

// leavesAStray reports its token and a child that ignores SIGTERM.
const leavesAStray = `(trap '' TERM HUP; await never) & printf '%s\n%s\n' "$STINT_TOKEN" $! >>"$SHARED/$STINT_JOB_ID-$STINT_RANK"; wait`

// agentsOf returns the agent's processes, the outer one first, and the stray of a job that runs leavesAStray.
func (m *machine) agentsOf(replica string) (agents []proc.ID, stray proc.ID) {
	lines := m.awaitLines(replica, 2)
	pid, _ := strconv.Atoi(lines[1])
	stray, err := proc.Identify(pid)
	m.Check(err)
	bearers := proc.WithToken(lines[0])
	parent := func(pid int) int {
		if i := slices.IndexFunc(bearers, func(p proc.Info) bool { return p.PID == pid }); i >= 0 {
			return bearers[i].Parent
		}
		return 0
	}
	// Above the stray is the job's shell, and above that the agent.
	for pid = parent(parent(pid)); parent(pid) != 0; pid = parent(pid) {
		id, err := proc.Identify(pid)
		m.Check(err)
		agents = slices.Insert(agents, 0, id)
	}
	if len(agents) == 0 {
		m.Fatal("found no agent")
	}
	return agents, stray
}

func TestAKilledAgentLeavesALostJobAndNoStray(t *testing.T) {
	for name, kill := range map[string]func(m *machine, agents []proc.ID){
		"the outer process": func(m *machine, agents []proc.ID) { m.kill(agents[0]) },
		"the inner process": func(m *machine, agents []proc.ID) { m.kill(agents[len(agents)-1]) },
		"both":              (*machine).killAtOnce,
		"both and the scheduler": func(m *machine, agents []proc.ID) {
			m.killScheduler()
			m.killAtOnce(agents)
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, "slots: 4, gpus: 1")
			m.submit("victim", leavesAStray, "--gpus", "1")
			agents, stray := m.agentsOf("victim-0")
			m.submit("next", "cat /proc/"+strconv.Itoa(stray.PID)+"/cmdline 2>/dev/null; true", "--gpus", "1")
			kill(m, agents)
			status := m.AwaitState("victim", job.Failed)
			if status.Reason != job.ReasonLost || status.Attempt != 1 || stray.Alive() {
				t.Errorf("got %s (%s) in attempt %d; the stray lives: %v", status.Reason, status.Message, status.Attempt, stray.Alive())
			}
			m.Stint("wait", "next")
			if saw := m.Stint("logs", "next"); saw != "" {
				t.Errorf("the next job on the GPU saw the stray: %q", saw)
			}
		})
	}
}

// killAtOnce lets none of the processes react to another's death.
func (m *machine) killAtOnce(ids []proc.ID) {
	for _, id := range ids {
		m.Check(id.Signal(syscall.SIGSTOP))
	}
	// The inner one first: left stopped and orphaned, it would be woken with SIGHUP.
	for _, id := range slices.Backward(ids) {
		m.kill(id)
	}
}

func TestALostReplicaEndsItsPeersAndIsRetried(t *testing.T) {
	m := newMachine(t, "")
	m.submit("pair", `[ "$STINT_ATTEMPT" = 1 ] || exit 0; `+leavesAStray, "--nodes", "2", "--retries", "1", "--grace", "0s")
	_, peersStray := m.agentsOf("pair-0")
	agents, _ := m.agentsOf("pair-1")
	m.killAtOnce(agents)
	m.Stint("wait", "pair")
	m.WantAttempts("pair", "Lost", "succeeded")
	if first := m.Get("pair").Attempts[0].FirstFailure; first != "worker-1" || peersStray.Alive() {
		t.Errorf("%q is named; the peer's child lives: %v", first, peersStray.Alive())
	}
}

// Quick trials share an agent, so each of these finds one that has run the trial before it.
func TestWhatBefallsOneTrialLeavesTheNextAlone(t *testing.T) {
	m := newMachine(t, "slots: 1")
	m.submit("s", `echo "$STINT_JOB_ID" $(ls); touch made; [ {{act}} = ends ] || { `+leavesAStray+`; }`,
		"--grace", "0s", "--sweep", "act=ends,ends,cancelled,ends,killed,ends,orphaned,ends")
	m.agentsOf("s.2-0")
	m.Stint("cancel", "s.2")
	agents, stray := m.agentsOf("s.4-0")
	m.kill(agents[len(agents)-1])
	m.agentsOf("s.6-0")
	m.killScheduler()
	m.Stint("cancel", "s.6")
	m.Try("wait", "s")
	var got []string
	for _, trial := range m.trials("s") {
		got = append(got, string(trial.Reason))
		if log := m.Stint("logs", trial.ID); log != trial.ID+"\n" {
			t.Errorf("%s printed %q", trial.ID, log)
		}
	}
	if want := []string{"", "", "Cancelled", "", "Lost", "", "Cancelled", ""}; !slices.Equal(got, want) || stray.Alive() {
		t.Errorf("the trials ended as %q, want %q; the stray lives: %v", got, want, stray.Alive())
	}
}

func TestAJobOutlivesItsSchedulerAndCanStillBeCancelled(t *testing.T) {
	m := newMachine(t, "")
	m.submit("ends", "await go; exit 42")
	m.submit("stays", leavesAStray, "--grace", "0s")
	_, stray := m.agentsOf("stays-0")
	m.AwaitState("ends", job.Running)
	m.killScheduler()
	m.open("go")
	m.Try("wait", "ends").Exits(42)
	m.Stint("cancel", "stays", "--reason", "enough")
	if status := m.AwaitState("stays", job.Cancelled); !strings.Contains(status.Message, "enough") || stray.Alive() {
		t.Errorf("got %q; the stray lives: %v", status.Message, stray.Alive())
	}
}

func TestAJobInheritsNothingFromWhoeverStartedTheScheduler(t *testing.T) {
	m := newMachine(t, "slots: 4")
	shell := func(setUp, id, script string) {
		m.Must("sh", "-c", setUp+`; exec "$0" run -d --id "$1" -- sh -c "$2"`, m.StintPath(), id, script)
	}
	shell(`export FIRST=1; umask 077; trap '' HUP INT; exec 7>"$SHARED/inherited"`, "first", "await go")
	m.AwaitState("first", job.Running)
	shell("umask 002", "second", `echo "${FIRST-unset}"; umask; (echo leak >&7) 2>/dev/null
sh -c 'kill -HUP $$; echo HUP is ignored'; sh -c 'kill -INT $$; echo INT is ignored'; true`)
	m.Stint("wait", "second")
	if got := m.Stint("logs", "second"); !strings.HasPrefix(got, "unset\n0002") || strings.Contains(got, "is ignored") {
		t.Errorf("the job printed %q", got)
	}
	m.wantLines("inherited")
}

func TestTheEnvironmentIsPrivateAndErased(t *testing.T) {
	m := newMachine(t, "").with("AMBIENT=ambient-value", "TOKEN=secret-value")
	m.submit("job", `await go; [ "${#AMBIENT}${#TOKEN}" = 1312 ]`, "--secret", "TOKEN")
	m.submit("held", "true", "--secret", "TOKEN", "--hold", "--sweep", "n=1,2")
	for path, want := range map[string]fs.FileMode{m.LocalState(): 0o700, m.LocalState("private", "job"): 0o600, m.LocalState("stint.db"): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: got %v, %v, want %v", path, info.Mode(), err, want)
		}
	}
	m.Stint("cancel", "held")
	m.open("go")
	m.Stint("wait", "job")
	m.WantNotStored("ambient-value")
	m.WantNotStored("secret-value")
}

func TestTheSchedulerLeavesWithItsFolder(t *testing.T) {
	m := newMachine(t, "")
	m.Write("job.yaml", `{id: busy, retries: 1, retry: {backoff: 1h}, command: 'false'}`)
	m.Stint("run", "-d", "-f", "job.yaml")
	m.Await("the backoff", func() bool {
		status := m.Get("busy")
		return status.State == job.Queued && status.Attempt == 1
	})
	scheduler := m.awaitScheduler()
	m.Check(os.RemoveAll(m.LocalState()))
	m.Await("the scheduler to leave", func() bool { return !scheduler.Alive() })
	if _, err := os.Stat(m.LocalState()); err == nil {
		t.Error("it made the folder again")
	}
}

func TestTheContainersOfAKilledAgentAreRemoved(t *testing.T) {
	m := newMachine(t, "")
	// A stand-in engine. It lists a container only for the label that one was started with.
	m.Program("podman", `case $1 in
run) printf '%s\n' "$@" | sed -n 's/^--label=/label=/p' >"$SHARED/labels"; `+leavesAStray+` ;;
ps) grep -qxF -- "$5" "$SHARED/labels" && echo c0ffee ;;
rm) echo "$*" >>"$SHARED/removed" ;;
image) echo '{}' ;;
esac`)
	m.submit("boxed", "true", "--image", "example")
	agents, _ := m.agentsOf("boxed-0")
	m.killAtOnce(agents)
	m.AwaitState("boxed", job.Failed)
	m.wantLines("removed", "rm --force c0ffee")
}
