package storage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyAnOwnDirOpensWhatIsUnreadable(t *testing.T) {
	// Root reads anything, so this thread uses files as another user. It ends with the test.
	if os.Geteuid() == 0 {
		runtime.LockOSThread()
		if err := unix.Setfsuid(65534); err != nil {
			t.Fatal(err)
		}
	}
	root := t.TempDir()
	err := errors.Join(NewDir(root).Create(t.Context(), "work/shut/a", []byte("1")), os.Mkdir(filepath.Join(root, "work/skipped"), 0))
	for _, name := range []string{"work/shut/a", "work/shut", "work"} {
		err = errors.Join(err, os.Chmod(filepath.Join(root, name), 0))
	}
	if err != nil {
		t.Fatal(err)
	}
	if _, err := NewDir(root).List(t.Context(), "work"); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("listing a folder of the user's gave %v", err)
	}
	own := NewOwnDir(root)
	entries, err := own.ListExcept(t.Context(), "work", func(name string) bool { return name[len("work/"):] == "skipped" })
	if err != nil || len(entries) != 1 {
		t.Errorf("listed %v, %v", entries, err)
	}
	if data, err := ReadFile(t.Context(), own, "work/shut/a"); string(data) != "1" {
		t.Errorf("read %q, %v", data, err)
	}
	if info, err := os.Stat(filepath.Join(root, "work/skipped")); err != nil || info.Mode().Perm() != 0 {
		t.Errorf("the skipped folder is %v, %v", info, err)
	}
	if err := own.Remove(t.Context(), "work"); err != nil {
		t.Error(err)
	}
}
