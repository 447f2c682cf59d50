package archive

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

func TestATreeKeepsItsLinksModesAndTimes(t *testing.T) {
	from := t.TempDir()
	program := filepath.Join(from, "bin/python3.12")
	modified := time.Unix(1700000000, 0)
	err := errors.Join(
		os.Mkdir(filepath.Join(from, "bin"), 0o755),
		os.Mkdir(filepath.Join(from, "empty"), 0o755),
		os.WriteFile(program, []byte("program"), 0o500),
		os.Chtimes(program, modified, modified),
		os.Link(program, filepath.Join(from, "same")),
		os.Symlink("/usr/lib", filepath.Join(from, "lib")),
		syscall.Mkfifo(filepath.Join(from, "pipe"), 0o600),
	)
	var packed bytes.Buffer
	to := t.TempDir()
	if err := errors.Join(err, WriteTree(t.Context(), &packed, from), ExtractTree(t.Context(), &packed, to)); err != nil {
		t.Fatal(err)
	}

	first, errFirst := os.Stat(filepath.Join(to, "bin/python3.12"))
	second, errSecond := os.Stat(filepath.Join(to, "same"))
	target, errLink := os.Readlink(filepath.Join(to, "lib"))
	_, errEmpty := os.ReadDir(filepath.Join(to, "empty"))
	if err := errors.Join(errFirst, errSecond, errLink, errEmpty); err != nil {
		t.Fatal(err)
	}
	if first.Mode() != 0o500 || first.Size() != 7 || !first.ModTime().Equal(modified) {
		t.Errorf("the program has mode %v, %d bytes and the time %v", first.Mode(), first.Size(), first.ModTime())
	}
	if !os.SameFile(first, second) || target != "/usr/lib" {
		t.Errorf("the hard link is kept: %t; the symbolic link leads to %s", os.SameFile(first, second), target)
	}
}
