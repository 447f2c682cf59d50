//go:build e2e

package frameworks

import (
	"strings"
	"testing"
)

func TestRuntimeStarters(t *testing.T) {
	t.Parallel()
	for template, want := range map[string]string{
		"basic": "Hello from job job", "script": "weight=3.00", "shell": "sum=55", "module": "weight=3.00", "function": "weight=3.00",
	} {
		t.Run(template, func(t *testing.T) { newProject(t).runTemplate(template).Exits(0).Prints(want) })
	}
}

func TestCondaFromFileIsMadeOnce(t *testing.T) {
	p := slowProject(t)
	p.AllowDownloads()
	p.runTemplate("conda", "--nodes", "2").Exits(0).Prints("[worker-0] weight=3.00", "[worker-1] weight=3.00")
	if log := p.Try("logs", jobID).Stdout; strings.Count(log, "making a conda environment") != 1 {
		t.Errorf("two nodes did not share one environment:\n%s", log)
	}
	p.Try("run", "-f", "job.yaml").Exits(0).Prints("weight=3.00").Omits("making a conda environment")
}

func TestSetupAndEntrypoint(t *testing.T) {
	p := newProject(t)
	p.Write("show.py", "import os, sys, mine\nprint(sys.prefix.endswith('venv'), repr(os.environ['LINES']), os.environ['WRAPPED'], mine.VALUE)")
	p.run("--setup", "python3 -m venv --without-pip venv && source venv/bin/activate", "--setup", "echo 'VALUE = 7' > mine.py; export LINES='a\nb'",
		"--entrypoint", "env WRAPPED=yes", "--", "show.py").Exits(0).Prints(`True 'a\nb' yes 7`)
	p.Try("run", "--setup", "echo broken; exit 9", "--", "echo", "started").Exits(9).Prints("broken", "setup").Omits("started\n")
}
