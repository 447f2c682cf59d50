package local

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stintml/stint/job"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/testbin"
)

// Some package managers give each version a folder of its own, and remove the last one.
func TestWaitingJobsRunAfterTheProgramsAreMoved(t *testing.T) {
	m := newMachine(t, "slots: 1")
	before := filepath.Join(t.TempDir(), "1.0")
	after := filepath.Join(t.TempDir(), "1.1")
	m.Must("sh", "-c", `for d; do mkdir "$d" && cp "$0/stint" "$0/stint-agent" "$d" || exit 1; done`, testbin.Dir(t), before, after)
	m.Exec(filepath.Join(before, "stint"), "run", "-d", "--id", "running", "--notify", `echo sent >>"$SHARED/sent"`, "--", "await", "go")
	m.Exec(filepath.Join(before, "stint"), "run", "-d", "--id", "waiting", "--", "true")
	m.AwaitState("running", job.Running)
	if err := os.RemoveAll(before); err != nil {
		t.Fatal(err)
	}
	m.open("go")
	if r := m.Exec(filepath.Join(after, "stint"), "wait", "running", "waiting"); r.Code != 0 {
		t.Errorf("wait: %+v", r)
	}
	m.awaitLines("sent", 1)
}

func TestJobsGoOnAfterTheProgramsAreReplaced(t *testing.T) {
	m := newMachine(t, "slots: 1")
	bin := t.TempDir()
	// Bytes after its end make a program another file, and change nothing that it does.
	install := func(build string) {
		const script = `for p in stint stint-agent; do cp "$0/$p" "$1/new" && echo "$2" >>"$1/new" && mv "$1/new" "$1/$p" || exit 1; done`
		m.Must("sh", "-c", script, testbin.Dir(t), bin, build)
	}
	stint := func(args ...string) harness.Result { return m.Exec(filepath.Join(bin, "stint"), args...) }
	install("old")
	stint("run", "-d", "--id", "running", "--", "sh", "-c", "echo before; await go; echo after | tee model; exit 7")
	stint("run", "-d", "--id", "waiting", "--nodes", "2", "--", "true")
	m.AwaitState("running", job.Running)

	install("new")
	if r := stint("exec", "running", "--", "touch", filepath.Join(m.shared, "seen")); r.Code != 0 {
		t.Errorf("exec: %+v", r)
	}
	m.open("go")
	if r := stint("logs", "-f", "running"); r.Stdout != "before\nafter\n" {
		t.Errorf("logs: %+v", r)
	}
	if r := stint("wait", "waiting", "running"); r.Code != 7 {
		t.Errorf("wait: %+v", r)
	}
	stint("pull", "running")
	if model, err := os.ReadFile(filepath.Join(m.Project, "stint-out", "running", "model")); string(model) != "after\n" {
		t.Errorf("the result is %q (%v)", model, err)
	}
}
