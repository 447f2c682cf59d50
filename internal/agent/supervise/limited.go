package supervise

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/process/limits"
)

// A job's limits must not bind the agent, and Go can set none between fork and
// exec. So a process with limits of its own starts as the agent, which sets them and becomes the program.

// LimitCommand is the agent's subcommand that runs [RunLimited].
const LimitCommand = "__limit"

// reportFD is where that subcommand reports. It is closed when the program has started.
const reportFD = 3

type limitReport struct {
	Unmet []string      `json:"unmet,omitempty"`
	Errno syscall.Errno `json:"errno,omitempty"`
}

// RunLimited takes LIMITS PROGRAM ARGV..., and returns only if the program cannot be run.
func RunLimited(_ context.Context, args []string) int {
	var l limits.Limits
	if len(args) < 3 || json.Unmarshal([]byte(args[0]), &l) != nil {
		fmt.Fprintln(os.Stderr, "stint: this subcommand is for the agent's own use, and takes limits and a command")
		return launch.ExitCannotRun
	}
	syscall.CloseOnExec(reportFD)
	report := json.NewEncoder(os.NewFile(reportFD, "report"))
	environ := os.Environ()
	runtime.LockOSThread() // on Linux each thread has its own niceness
	if unmet := l.Apply(); unmet != nil {
		_ = report.Encode(limitReport{Unmet: unmet}) // fails only if the agent is gone
	}
	errno, _ := syscall.Exec(args[1], args[2:], environ).(syscall.Errno) //nolint:errorlint // it is never wrapped
	_ = report.Encode(limitReport{Errno: errno})
	return launch.ExitCannotRun
}

// limitedStarter returns a [starter] that gives the program limits, and stores the names of those that it could not.
func limitedStarter(l limits.Limits, unmet *[]string) starter {
	return func(program string, argv []string, attr *syscall.ProcAttr) (int, error) {
		agent, err := os.Executable()
		if err != nil {
			return 0, err
		}
		encoded, err := json.Marshal(l)
		if err != nil {
			return 0, err
		}
		reports, theirs, err := os.Pipe()
		if err != nil {
			return 0, err
		}
		defer reports.Close()
		withReport := *attr
		withReport.Files = append(slices.Clip(attr.Files), theirs.Fd())
		pid, err := syscall.ForkExec(agent, append([]string{agent, LimitCommand, string(encoded), program}, argv...), &withReport)
		theirs.Close()
		if err != nil {
			return 0, fmt.Errorf("starting %s: %v", agent, err) //nolint:errorlint // the program is not at fault
		}
		var report limitReport
		for decoder := json.NewDecoder(reports); decoder.Decode(&report) == nil; {
			*unmet = report.Unmet
		}
		if report.Errno != 0 {
			_, _ = syscall.Wait4(pid, nil, 0, nil) // it may have been reaped
			return 0, report.Errno
		}
		return pid, nil
	}
}
