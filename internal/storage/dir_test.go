package storage_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/storagetest"
)

func TestDir(t *testing.T) {
	storagetest.Run(t, func(t *testing.T) storage.Store { return storage.NewDir(filepath.Join(t.TempDir(), "not", "yet")) })
}

func TestLinksDoNotLeadOut(t *testing.T) {
	root := t.TempDir()
	outside := t.TempDir()
	if err := errors.Join(os.WriteFile(filepath.Join(outside, "f"), nil, 0o600), os.Symlink(outside, filepath.Join(root, "out"))); err != nil {
		t.Fatal(err)
	}
	dir := storage.NewDir(root)
	if _, err := dir.Open(t.Context(), "out/f", 0); err == nil {
		t.Error("read through the link")
	}
	if dir.Put(t.Context(), "out/new", strings.NewReader("")) == nil {
		t.Error("wrote through the link")
	}
	if entries, err := dir.List(t.Context(), "."); err != nil || len(entries) != 1 || entries[0].Link != outside {
		t.Errorf("List = %+v, %v", entries, err)
	}
	_, _ = dir.Remove(t.Context(), "out/f"), dir.Remove(t.Context(), "out")
	if _, err := os.Stat(filepath.Join(outside, "f")); err != nil {
		t.Errorf("removed through the link: %v", err)
	}
}

func TestNamedPipesDoNotBlock(t *testing.T) {
	root := t.TempDir()
	if err := syscall.Mkfifo(filepath.Join(root, "fifo"), 0o600); err != nil {
		t.Fatal(err)
	}
	dir := storage.NewDir(root)
	if _, err := dir.Open(t.Context(), "fifo", 0); err == nil {
		t.Error("opened a named pipe")
	}
	for _, name := range []string{".", "fifo"} {
		if entries, err := dir.List(t.Context(), name); err != nil || len(entries) != 0 {
			t.Errorf("List(%q) = %+v, %v", name, entries, err)
		}
	}
}

func TestReadOnlyFoldersAreRemoved(t *testing.T) {
	root := t.TempDir()
	dir := storage.NewDir(root)
	err := errors.Join(dir.Put(t.Context(), "a/b/f", strings.NewReader("")), os.Chmod(filepath.Join(root, "a/b"), 0), dir.Remove(t.Context(), "a"))
	if _, statErr := dir.Stat(t.Context(), "a"); err != nil || !errors.Is(statErr, fs.ErrNotExist) {
		t.Errorf("%v, then %v", err, statErr)
	}
}

func TestChangesArePolledWhereEventsCannotBeTrusted(t *testing.T) {
	// Like a network file system, /proc changes without events.
	changes, err := storage.NewDir("/proc").Changes(t.Context(), "sys")
	if err != nil {
		t.Fatal(err)
	}
	select {
	case <-changes:
	case <-time.After(time.Minute):
		t.Fatal("no signal")
	}
}
