package diagnose

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/stintml/stint/job"
)

const killed job.Reason = "Killed"

const findCrash = "run it with -e PYTHONFAULTHANDLER=1 to see where, and check that compiled packages match the job's PyTorch and CUDA"

// fatalSignals have the same number on Linux and macOS, but for SIGBUS, which has that of Linux.
var fatalSignals = []struct {
	name, words string
	exitCode    int
	cause       job.Cause
}{
	{"SIGKILL", "Killed", 137, job.Cause{Reason: killed, Fix: moreMemory + "; the kernel's log on the node says whether that was it",
		Message: "the program was killed by SIGKILL, which stint did not send; most often that is for want of memory"}},
	{"SIGSEGV", "Segmentation fault", 139, job.Cause{Reason: "Crashed", Message: "the program crashed in native code (SIGSEGV)", Fix: findCrash}},
	{"SIGABRT", "Aborted", 134, job.Cause{Reason: "Crashed", Message: "native code aborted the program (SIGABRT), and its last lines may say why", Fix: findCrash}},
	{"SIGFPE", "Floating point exception", 136, job.Cause{Reason: "Crashed", Message: "the program crashed on an arithmetic error in native code (SIGFPE)", Fix: findCrash}},
	{"SIGILL", "Illegal instruction", 132, job.Cause{Reason: "Crashed", Message: "the program used an instruction that the node's CPU lacks (SIGILL)",
		Fix: "build its compiled packages for that CPU, without -march=native, or choose newer nodes"}},
	{"SIGBUS", "Bus error", 135, job.Cause{Reason: "Crashed", Message: "the program could not reach memory that it had mapped (SIGBUS)",
		Fix: "check that /dev/shm is not full, and that no file that it maps was changed while it ran"}},
}

// launcherReport matches the line in which torchrun, torch.multiprocessing, mpirun or srun names its process's signal.
var launcherReport = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`Signal \d+ \(SIG\w+\) received by PID|terminated with signal SIG|exited on signal \d+|killed by signal: |^srun: error: .*tasks? [\d,-]+[: ]`)
})

// fatalSignal explains a program that died of a signal, whether it was the command or ran under a shell or launcher.
func fatalSignal(e Evidence) (job.Cause, bool) {
	status := e.Status
	for _, s := range fatalSignals {
		if strings.Contains(status.Message, "killed by "+s.name) || status.ExitCode != nil && *status.ExitCode == s.exitCode {
			return s.cause, true
		}
	}
	// A launcher kills the other processes after the first has failed, so only one report counts: torchrun's root cause, or else the first.
	lines := e.Lines[lastIndex(e.Lines, func(line string) bool { return strings.HasPrefix(line, "Root Cause") })+1:]
	if i := slices.IndexFunc(lines, launcherReport().MatchString); i >= 0 {
		for _, s := range fatalSignals {
			if strings.Contains(lines[i], s.name) || strings.Contains(lines[i], s.words) {
				return s.cause, true
			}
		}
	}
	return job.Cause{}, false
}
