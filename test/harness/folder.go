package harness

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// Folder is what a folder held at one moment, apart from any stint-out in it.
type Folder struct {
	root    string
	entries map[string]string
}

// ReadFolder records each entry below root with its mode, and for a file its time and content. It follows no link.
func ReadFolder(tb testing.TB, root string) Folder {
	tb.Helper()
	state := Folder{root: root, entries: map[string]string{}}
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.Name() == "stint-out" {
			return fs.SkipDir
		}
		state.entries[name], err = describeFile(filepath.Join(root, name))
		return err
	})
	if err != nil {
		tb.Fatal(err)
	}
	return state
}

func describeFile(path string) (string, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return "", err
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		return info.Mode().String(), nil
	case fs.ModeSymlink:
		return os.Readlink(path)
	default:
		content, err := os.ReadFile(path)
		return fmt.Sprint(info.Mode(), info.ModTime().UnixNano(), crc32.ChecksumIEEE(content)), err
	}
}

// Changes reads the folder again, and lists what was added, changed or removed since.
func (before Folder) Changes(tb testing.TB) (changes []string) {
	tb.Helper()
	after := ReadFolder(tb, before.root)
	for name, now := range after.entries {
		if was, existed := before.entries[name]; !existed {
			changes = append(changes, "added "+name)
		} else if was != now {
			changes = append(changes, "changed "+name)
		}
	}
	for name := range before.entries {
		if _, exists := after.entries[name]; !exists {
			changes = append(changes, "removed "+name)
		}
	}
	slices.Sort(changes)
	return changes
}
