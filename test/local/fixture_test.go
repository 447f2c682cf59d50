// Package local tests the local backend through the built programs.
package local

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness/testbin"
)

const patience = 2 * time.Minute

// machine is a STINT_HOME, a project folder and a PATH of one test's own.
type machine struct {
	*testing.T
	home, project string
	// shared is $SHARED in jobs, and first on PATH. Jobs leave files there and wait for others.
	shared string
	env    []string
}

// newMachine takes the local target's settings, as the inside of a YAML flow mapping.
func newMachine(t *testing.T, settings string) *machine {
	t.Parallel()
	m := &machine{T: t, home: t.TempDir(), project: t.TempDir(), shared: t.TempDir()}
	m.env = []string{"STINT_HOME=" + m.home, "SHARED=" + m.shared, "HOME=" + t.TempDir(), "PATH=" + m.shared + ":" + os.Getenv("PATH"),
		"DOCKER_HOST=unix://" + filepath.Join(m.home, "none")}
	m.configure(settings)
	// Whatever this machine has, a test sees no GPU or container engine but its own.
	for _, program := range []string{"nvidia-smi", "podman", "docker"} {
		m.program(program, "echo 'not in this test' >&2; exit 1")
	}
	m.program("await", `until [ -e "$SHARED/$1" ]; do [ -d "$SHARED" ] || exit 99; sleep 0.05; done`)
	t.Cleanup(m.shutDown)
	return m
}

func (m *machine) check(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m *machine) configure(settings string) {
	m.write(filepath.Join(m.home, "config.yaml"), "targets:\n  local: {backend: local, "+settings+"}\n")
}

func (m *machine) write(path, text string) {
	m.Helper()
	m.check(os.WriteFile(path+".new", []byte(text), 0o644))
	m.check(os.Rename(path+".new", path))
}

// program has another process write the file: a fork in this one could inherit it open, and keep it from being run.
func (m *machine) program(name, script string) {
	cmd := exec.Command("sh", "-c", `cat >"$0" && chmod +x "$0"`, filepath.Join(m.shared, name))
	cmd.Stdin = strings.NewReader("#!/bin/sh\n" + script + "\n")
	m.check(cmd.Run())
}

func (m *machine) state(names ...string) string {
	return filepath.Join(append([]string{m.home, "targets", "local"}, names...)...)
}

// open lets go the jobs that run `await NAME`.
func (m *machine) open(name string) { m.write(filepath.Join(m.shared, name), "") }

// lines returns the whole lines of a file in the shared folder.
func (m *machine) lines(name string) []string {
	data, _ := os.ReadFile(filepath.Join(m.shared, name))
	all := strings.Split(string(data), "\n")
	return all[:len(all)-1]
}

func (m *machine) awaitLines(name string, count int) []string {
	m.Helper()
	m.eventually(fmt.Sprintf("%d lines in %s", count, name), func() bool { return len(m.lines(name)) >= count })
	return m.lines(name)
}

func (m *machine) wantLines(name string, want ...string) {
	m.Helper()
	if got := m.lines(name); !slices.Equal(got, want) {
		m.Errorf("%s holds %q, want %q", name, got, want)
	}
}

func (m *machine) eventually(what string, done func() bool) {
	m.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			m.Fatalf("timed out waiting for %s", what)
		}
	}
}

type result struct {
	stdout, stderr string
	code           int
}

// with returns the same machine as a shell with more variables sees it.
func (m *machine) with(variables ...string) *machine {
	other := *m
	other.env = append(slices.Clone(m.env), variables...)
	return &other
}

func (m *machine) stintPath() string { return filepath.Join(testbin.Dir(m), "stint") }

func (m *machine) execute(program string, args ...string) result {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	var stdout, stderr bytes.Buffer
	cmd.Dir = m.project
	cmd.Env = m.env
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		stderr.WriteString(err.Error())
	}
	return result{strings.TrimSpace(stdout.String()), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (m *machine) try(args ...string) result { return m.execute(m.stintPath(), args...) }

// stint returns the output of a command that must succeed.
func (m *machine) stint(args ...string) string {
	m.Helper()
	r := m.try(args...)
	if r.code != 0 {
		m.Fatalf("stint %.200q exited with %d:\n%s\n%s", args, r.code, r.stdout, r.stderr)
	}
	return r.stdout
}

func (m *machine) refused(want string, args ...string) {
	m.Helper()
	if r := m.try(args...); r.code == 0 || !strings.Contains(r.stderr, want) {
		m.Errorf("stint %.200q exited with %d and said %q, want a refusal with %q", args, r.code, r.stderr, want)
	}
}

// submit starts a shell script under an ID.
func (m *machine) submit(id, script string, flags ...string) {
	m.Helper()
	m.stint(slices.Concat([]string{"run", "-d", "--id", id}, flags, []string{"--", "sh", "-c", script})...)
}

func decode[T any](m *machine, args ...string) (value T) {
	m.Helper()
	m.check(json.Unmarshal([]byte(m.stint(append(args, "-o", "json")...)), &value))
	return value
}

func (m *machine) get(id string) job.Status {
	m.Helper()
	return decode[job.Status](m, "get", id)
}

func (m *machine) awaitState(id string, state job.State) (status job.Status) {
	m.Helper()
	m.eventually(id+" to be "+string(state), func() bool {
		status = m.get(id)
		if status.State != state && status.State.Final() {
			m.Fatalf("%s is %s (%s: %s), want %s", id, status.State, status.Reason, status.Message, state)
		}
		return status.State == state
	})
	return status
}

// waitsFor checks the first cause that `why` gives.
func (m *machine) waitsFor(id string, reason job.Reason, words ...string) job.Cause {
	m.Helper()
	causes := decode[stint.Explanation](m, "why", id).Causes
	if len(causes) == 0 || causes[0].Reason != reason {
		m.Fatalf("%s waits for %+v, want %s", id, causes, reason)
	}
	for _, word := range words {
		if !strings.Contains(causes[0].Message, word) {
			m.Errorf("%s waits with %q, which lacks %q", id, causes[0].Message, word)
		}
	}
	return causes[0]
}

// scheduler returns the process that holds this machine's lock.
func (m *machine) scheduler() (proc.ID, bool) {
	lock, err := os.Open(m.state("scheduler", "lock"))
	if err != nil {
		return proc.ID{}, false
	}
	defer lock.Close()
	var pid int
	if _, err := fmt.Fscanln(lock, &pid); err != nil {
		return proc.ID{}, false
	}
	id, err := proc.Identify(pid)
	arguments, noProc := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err == nil && noProc != nil {
		arguments, _ = exec.Command("ps", "-ww", "-o", "args=", "-p", strconv.Itoa(pid)).Output()
	}
	return id, err == nil && id.Alive() && bytes.Contains(arguments, []byte(m.state()))
}

func (m *machine) awaitScheduler() (id proc.ID) {
	m.Helper()
	m.eventually("a scheduler", func() (found bool) {
		id, found = m.scheduler()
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
		m.check(err)
	}
	m.eventually("a killed process to go", func() bool { return !id.Alive() })
}

// shutDown ends every job and then the scheduler, so that nothing writes while the folders are removed.
func (m *machine) shutDown() {
	var jobs []job.Status
	_ = json.Unmarshal([]byte(m.try("ls", "--limit", "0", "-o", "json").stdout), &jobs)
	var ids []string
	for _, j := range jobs {
		if !j.State.Final() {
			ids = append(ids, j.ID)
		}
	}
	if len(ids) > 0 {
		m.try(append([]string{"cancel"}, ids...)...)
		m.try(append([]string{"wait"}, ids...)...)
	}
	if log, _ := os.ReadFile(m.state("scheduler", "log")); len(log) > 0 {
		m.Logf("the scheduler's log:\n%s", log)
	}
	id, found := m.scheduler()
	m.eventually("the scheduler's folder to go", func() bool { return os.RemoveAll(m.state("scheduler")) == nil })
	m.eventually("the scheduler to leave", func() bool { return !found || !id.Alive() })
}

// holds returns a file of the state folder that has the text in it, if any has.
func (m *machine) holds(text string) (path string) {
	_ = filepath.WalkDir(m.home, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if data, _ := os.ReadFile(name); bytes.Contains(data, []byte(text)) {
				path = name
			}
		}
		return nil
	})
	return path
}

func outcomes(status job.Status) (all []string) {
	for _, attempt := range status.Attempts {
		if attempt.Reason != "" {
			all = append(all, string(attempt.Reason))
		} else {
			all = append(all, string(attempt.State))
		}
	}
	return all
}

func (m *machine) wantAttempts(id string, want ...string) {
	m.Helper()
	if got := outcomes(m.get(id)); !slices.Equal(got, want) {
		m.Errorf("the attempts of %s are %q, want %q", id, got, want)
	}
}
