package pyreport

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/protocol/plan"
)

const (
	// probeTime bounds a Python that hangs as it starts.
	probeTime = 30 * time.Second
	// maxProbes bounds the work for a job that starts one Python after another.
	maxProbes = 8
)

// Watch gets a report from running Pythons that the hook did not reach, as when a script sets PYTHONPATH anew. It starts
// the same program again, with the same variables, for the report alone. It needs Linux's /proc, and returns when ctx ends.
func Watch(ctx context.Context, supervisor *supervise.Supervisor, replica *launch.Replica) {
	probed := map[string]bool{}
	pauses := backoff.Pauses{First: time.Second, Longest: time.Minute}
	for len(probed) < maxProbes && pauses.Wait(ctx) == nil {
		for _, process := range supervisor.Processes() {
			python, ok := unhookedPython(process.PID)
			if !ok {
				continue
			}
			// Workers that share a program and a script have the same answer.
			key := fmt.Sprint(python.Argv[:min(2, len(python.Argv))], python.Env["PATH"])
			if !probed[key] && len(probed) < maxProbes {
				probed[key] = true
				probe(ctx, supervisor, replica, python)
			}
		}
	}
}

// unhookedPython returns how a process was started, if it is a Python that wrote no report.
func unhookedPython(pid int) (python supervise.Command, ok bool) {
	dir := fmt.Sprintf("/proc/%d", pid)
	words := func(file string) []string {
		data, _ := os.ReadFile(filepath.Join(dir, file)) // it may have just ended
		return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
	}
	python.Argv = words("cmdline")
	// A process that has renamed itself has also overwritten its variables.
	if !plan.IsPython(python.Argv[0]) {
		return python, false
	}
	python.Env = envvars.Parse(words("environ"))
	python.Dir, _ = os.Readlink(filepath.Join(dir, "cwd"))
	hooked := slices.ContainsFunc(filepath.SplitList(python.Env["PYTHONPATH"]), func(hooks string) bool {
		_, err := os.Stat(filepath.Join(hooks, launch.PythonHookFile(hookName)))
		return err == nil
	})
	flags := pathFlags(python.Argv)
	ignoresHook := slices.ContainsFunc(flags, func(flag string) bool { return strings.ContainsAny(flag, "IES") })
	return python, python.Dir != "" && (!hooked || ignoresHook)
}

// pathFlags returns the flags at the start of a Python's command that take no value, such as -I, which changes its path.
func pathFlags(argv []string) []string {
	var flags []string
	for _, word := range argv[1:] {
		letters, isFlag := strings.CutPrefix(word, "-")
		if !isFlag || letters == "" || strings.Trim(letters, "BEIOPSbsu") != "" {
			break
		}
		flags = append(flags, word)
	}
	return flags
}

func probe(ctx context.Context, supervisor *supervise.Supervisor, replica *launch.Replica, python supervise.Command) {
	// Under this name the file is no hook, so no other Python loads it.
	script, err := replica.WriteTemp(filepath.Join(launch.PythonHooksDir, "probe.py"), hook, 0o600)
	if err != nil {
		return
	}
	python.Argv = slices.Concat(python.Argv[:1], pathFlags(python.Argv), []string{script}, python.Argv[1:])
	python.Class = supervise.Auxiliary
	ctx, cancel := context.WithTimeout(ctx, probeTime)
	defer cancel()
	_, _, _ = supervisor.Run(ctx, python, nil, 0) // if it fails, there is no report
}
