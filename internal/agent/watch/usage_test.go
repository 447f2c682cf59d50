package watch

import (
	"os"
	"path/filepath"
	"testing"
)

func TestOOMKillsAreReadFromTheNearestGroup(t *testing.T) {
	for name, c := range map[string]struct{ groups, file string }{
		"version 2":            {"0::/job/step\n", "job/step/memory.events"},
		"counted by a parent":  {"0::/job/step\n", "job/memory.events"},
		"version 1":            {"5:cpu:/x\n4:memory:/job\n0::/\n", "memory/job/memory.oom_control"},
		"version 1, contained": {"4:memory:/pods/a\n", "memory/memory.oom_control"},
	} {
		mount := t.TempDir()
		file := filepath.Join(mount, c.file)
		if err := os.MkdirAll(filepath.Dir(file), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte("oom_kill_disable 0\noom 9\noom_kill 2\noom_group_kill 1\n"), 0o666); err != nil {
			t.Fatal(err)
		}
		if got := oomKillsIn(mount, c.groups); got != 2 {
			t.Errorf("%s: %d kills, want 2", name, got)
		}
	}
}
