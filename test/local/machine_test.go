// Package local tests the local backend through the built programs.
package local

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
)

// Each command that is added to the transcripts is a method of machine, which says what it does.
func TestTranscripts(t *testing.T) {
	t.Parallel()
	harness.Transcripts(t, "testdata", func(t *testing.T) *harness.User {
		m := newMachine(t, "")
		m.Export("SAY_STARTED="+sayStarted, "SAY_GPUS="+sayGPUs, "SAVES_ON_TERM="+savesOnTerm)
		m.Commands = map[string]func(...string){
			"configure":      func(args ...string) { m.configure(args[0]) },
			"gpus":           func(...string) { m.withGPUs() },
			"kill-scheduler": func(...string) { m.killScheduler() },
			"submit":         func(args ...string) { m.submit(args[0], args[1], args[2:]...) },
			"waits-for":      func(args ...string) { m.waitsFor(args[0], job.Reason(args[1]), args[2:]...) },
			"sql":            func(args ...string) { m.sql(args[0]) },
			"open":           func(args ...string) { m.open(args[0]) },
			"lines":          func(args ...string) { m.wantLines(args[0], args[1:]...) },
			"await-lines": func(args ...string) {
				count, err := strconv.Atoi(args[1])
				m.Check(err)
				m.awaitLines(args[0], count)
			},
		}
		return m.User
	})
}

// machine is a user of the local target.
type machine struct {
	*harness.User
	// shared is $SHARED in jobs, and first on PATH. Jobs leave files there and wait for others.
	shared string
}

// newMachine takes the local target's settings, as the inside of a YAML flow mapping.
func newMachine(t *testing.T, settings string) *machine {
	t.Parallel()
	u := harness.NewUser(t)
	m := &machine{User: u, shared: u.Bin}
	m.Export("SHARED="+m.shared, gpu.RootVariable+"="+m.shared)
	m.configure(settings)
	// Whatever this machine has, a test sees no GPU or container engine but its own.
	for _, program := range []string{"nvidia-smi", "podman", "docker"} {
		m.Program(program, "echo 'not in this test' >&2; exit 1")
	}
	m.Program("await", `until [ -e "$SHARED/$1" ]; do [ -d "$SHARED" ] || exit 99; sleep 0.05; done`)
	return m
}

func (m *machine) configure(settings string) {
	m.Configure("targets:\n  local: {backend: local, " + settings + "}\n")
}

// open lets go the jobs that run `await NAME`.
func (m *machine) open(name string) { m.Write(filepath.Join(m.shared, name), "") }

// lines returns the whole lines of a file in the shared folder.
func (m *machine) lines(name string) []string {
	data, _ := os.ReadFile(filepath.Join(m.shared, name))
	all := strings.Split(string(data), "\n")
	return all[:len(all)-1]
}

func (m *machine) awaitLines(name string, count int) []string {
	m.Helper()
	m.Await(fmt.Sprintf("%d lines in %s", count, name), func() bool { return len(m.lines(name)) >= count })
	return m.lines(name)
}

func (m *machine) wantLines(name string, want ...string) {
	m.Helper()
	if got := m.lines(name); !slices.Equal(got, want) {
		m.Errorf("%s holds %q, want %q", name, got, want)
	}
}

// with returns the same machine as a shell with more variables sees it.
func (m *machine) with(variables ...string) *machine {
	return &machine{User: m.With(variables...), shared: m.shared}
}

func (m *machine) refused(want string, args ...string) {
	m.Helper()
	if r := m.Try(args...); r.Code == 0 || !strings.Contains(r.Stderr, want) {
		m.Errorf("stint %.200q exited with %d and said %q, want a refusal with %q", args, r.Code, r.Stderr, want)
	}
}

// submit starts a shell script under an ID.
func (m *machine) submit(id, script string, flags ...string) {
	m.Helper()
	m.Stint(slices.Concat([]string{"run", "-d", "--id", id}, flags, []string{"--", "sh", "-c", script})...)
}

// waitsFor checks the first cause that `why` gives.
func (m *machine) waitsFor(id string, reason job.Reason, words ...string) job.Cause {
	m.Helper()
	var why stint.Explanation
	m.Decode(&why, "why", id)
	causes := why.Causes
	if len(causes) == 0 || causes[0].Reason != reason {
		m.Fatalf("%s waits for %+v, want %s", id, causes, reason)
	}
	m.Contains(causes[0].Message, words...)
	return causes[0]
}

func (m *machine) awaitScheduler() (id proc.ID) {
	m.Helper()
	m.Await("a scheduler", func() (found bool) {
		id, found = m.Scheduler()
		return found
	})
	return id
}

func (m *machine) killScheduler() {
	m.Helper()
	m.kill(m.awaitScheduler())
}

func (m *machine) kill(id proc.ID) {
	m.Helper()
	if err := id.Signal(syscall.SIGKILL); !errors.Is(err, os.ErrProcessDone) {
		m.Check(err)
	}
	m.Await("a killed process to go", func() bool { return !id.Alive() })
}
