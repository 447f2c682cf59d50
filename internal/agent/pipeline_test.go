package agent_test

import (
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// talker prints as it saves. With an argument, it waits for the reader of its output to mark its own end.
const talker = `import os, signal, sys, time
gates = os.environ["GATES"]
def save(*_):
    print("saving")
    while sys.argv[1:] and not os.path.exists(gates + "/reader-ended"): time.sleep(0.02)
    time.sleep(0.3); print("saved"); open(gates + "/checkpoint", "a").write("whole"); sys.exit(0)
signal.signal(signal.SIGTERM, save); print("ready"); time.sleep(600)`

func TestAScriptSavesWhateverReadsItsOutput(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("elsewhere another process's pipes cannot be seen")
	}
	for name, c := range map[string]struct {
		script string
		spec   job.Spec
	}{
		"a chain":              {script: `python3 train.py | grep --line-buffered . | sed -u s/x/y/ | cat | tee log`},
		"process substitution": {script: `bash -c 'exec > >(tee log) 2>&1; python3 train.py; mark next'`},
		"a loop":               {script: `yes | python3 train.py | while read -r line; do /bin/echo "$line"; done`},
		"a named pipe":         {script: `mkfifo pipe; cat < pipe & python3 train.py > pipe`},
		"a terminal":           {script: `python3 train.py | cat`, spec: job.Spec{Interactive: true}},
		"a reader that exits on SIGTERM": {script: `python3 train.py waits 2>&1 |
			sh -c 'trap ": > $GATES/reader-ended; exit" TERM; read -r line; echo "$line"; while :; do sleep 0.05; done'`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.spec.Grace = duration(time.Hour)
			s := newSite(t, c.script+"\nmark next", c.spec)
			s.ship(map[string]string{"train.py": talker})
			agent := s.start()
			eventually(t, "the script", func() bool { return strings.Contains(s.log(1, "main-0"), "ready") })
			agent.signal(syscall.SIGTERM)
			agent.exits(plan.ExitDisrupted)
			wantEqual(t, "the checkpoint", read(filepath.Join(s.gates, "checkpoint")), "whole")
			wantIn(t, s.log(1, "main-0"), "saving", "saved")
			wantEqual(t, "that the shell went on", exists(filepath.Join(s.gates, "next")), false)
			s.leavesNoProcess()
		})
	}
}

func TestAReaderThatOutstaysItsWriterIsStopped(t *testing.T) {
	t.Parallel()
	s := newSite(t, `(trap 'exit 0' TERM; mark up; await never) | sleep 600`, job.Spec{Grace: duration(time.Hour)})
	agent := s.start()
	s.awaitMark("up")
	agent.signal(syscall.SIGTERM)
	agent.exits(plan.ExitDisrupted)
	s.leavesNoProcess()
}

func TestASuspendedJobIsContinuedSoThatItCanSave(t *testing.T) {
	t.Parallel()
	s := newSite(t, `python3 train.py | cat`, job.Spec{Grace: duration(time.Hour)})
	s.ship(map[string]string{"train.py": talker})
	agent := s.start()
	eventually(t, "the script", func() bool { return strings.Contains(s.log(1, "main-0"), "ready") })
	for _, p := range proc.Descendants(agent.inner().PID) {
		check(t, p.ID().Signal(syscall.SIGSTOP))
	}
	agent.signal(syscall.SIGTERM)
	agent.exits(plan.ExitDisrupted)
	wantEqual(t, "the log", s.log(1, "main-0"), "ready\nsaving\nsaved\n")
}
