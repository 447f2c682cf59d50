package agent

import (
	_ "embed"
	"path/filepath"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/job"
)

// This file is for a platform that may send SIGTERM to every process of a job, and not only to the agent.
// Slurm does, unless it tracks jobs with control groups and SignalChildrenProcesses is off.

var (
	//go:embed spare_data_workers.py
	spareDataWorkersHook []byte
	//go:embed protect_sigterm_handler.py
	protectSIGTERMHandlerHook []byte
)

// protectSaving adds to the hooks of the job's Python, if it has any.
func (at *attempt) protectSaving() {
	if !at.agent.platform.SignalsAll || at.tempDir == "" {
		return
	}
	for name, hook := range map[string][]byte{"spare_data_workers": spareDataWorkersHook, "protect_sigterm_handler": protectSIGTERMHandlerHook} {
		_, err := at.replica.WriteTemp(filepath.Join(launch.PythonHooksDir, launch.PythonHookFile(name)), hook, 0o600)
		at.warn(describe("preparing Python for the scheduler's signals", err))
	}
}

// allWereSignalled reports whether the platform has sent SIGTERM to the job's processes. A second one would
// interrupt a handler that is saving, and many scripts take it as an order to exit at once.
func (at *attempt) allWereSignalled(outcome gang.Outcome) bool {
	a := at.agent
	if !a.platform.SignalsAll || a.guard.conn == nil || outcome.Reason != job.ReasonPreempted && outcome.Reason != job.ReasonTimedOut {
		return false
	}
	select {
	case <-a.signalledPastGuard:
		return true
	case <-time.After(a.platform.SignalLag):
		return false
	}
}
