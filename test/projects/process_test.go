//go:build e2e

package projects

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/stintml/stint/internal/process/proc"
)

// python is the Python process of one attempt. Every backend of the testbed runs it on this machine.
type python struct {
	proc.ID
	// agents are the agent's processes above it, the outer one first.
	agents []proc.Info
}

// path returns the way to a file in its working directory, which leads even into a pod.
func (p python) path(name string) string { return fmt.Sprintf("/proc/%d/cwd/%s", p.PID, name) }

// awaitPython returns the process of an attempt that has the argument.
func (r *run) awaitPython(attempt int, argument string) (found python) {
	r.Helper()
	r.process.Await(fmt.Sprint("attempt ", attempt), func() bool {
		processes := proc.Descendants(1)
		for _, p := range processes {
			args := procFile(p.PID, "cmdline")
			env := procFile(p.PID, "environ")
			if strings.HasPrefix(filepath.Base(args[0]), "python") && slices.Contains(args, argument) &&
				slices.Contains(env, "STINT_JOB_ID="+r.id) && slices.Contains(env, "STINT_ATTEMPT="+strconv.Itoa(attempt)) {
				found = python{ID: p.ID(), agents: agentsAbove(p, processes)}
				return true
			}
		}
		return false
	})
	// A test that fails must not leave it frozen.
	r.Cleanup(func() { _ = found.Signal(syscall.SIGKILL) })
	return found
}

// procFile returns the parts of a process's cmdline or environ.
func procFile(pid int, name string) []string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return strings.Split(string(data), "\x00")
}

// agentsAbove returns the nearest unbroken line of agents among a process's ancestors. processes lists parents first.
func agentsAbove(child proc.Info, processes []proc.Info) (agents []proc.Info) {
	for _, p := range slices.Backward(processes) {
		if p.PID != child.Parent {
			continue
		}
		child = p
		if args := procFile(p.PID, "cmdline"); slices.Contains(args, "run") && slices.Contains(args, "--plan") {
			agents = slices.Insert(agents, 0, p)
		} else if len(agents) > 0 {
			break
		}
	}
	return agents
}

// freezeWhen stops the process at a moment when ready holds, so that what the test does next does not race with it.
func (r *run) freezeWhen(p python, what string, ready func() bool) {
	r.Helper()
	r.process.Await(what, func() bool {
		if !p.Alive() {
			r.Fatalf("the process ended before %s", what)
		}
		if !ready() {
			return false
		}
		r.Check(p.Signal(syscall.SIGSTOP))
		r.process.Await("the process to stop", func() bool { return strings.Contains(procFile(p.PID, "status")[0], "T (stopped)") })
		if ready() {
			return true
		}
		r.Check(p.Signal(syscall.SIGCONT))
		return false
	})
}

// killAgent gives the agent no chance to save or record anything.
func (r *run) killAgent(p python) {
	r.Helper()
	if len(p.agents) == 0 {
		r.Fatal("found no agent")
	}
	proc.KillTogether(p.agents)
}
