// Package storagetest checks a [storage.Store] against its contract.
package storagetest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stintml/stint/internal/storage"
)

// Run checks the Store that open returns, which is empty each time.
func Run(t *testing.T, open func(t *testing.T) storage.Store) {
	for _, c := range []struct {
		name  string
		check func(*testing.T, storage.Store)
	}{
		{"missing names", missingNames},
		{"reading from an offset", offsets},
		{"a large file", largeFile},
		{"listing", listing},
		{"odd names", oddNames},
		{"names that lead out", namesThatLeadOut},
		{"a failed write changes nothing", failedWrite},
		{"readers see whole files", wholeFiles},
		{"removing", removing},
		{"a cancelled context", cancelled},
		{"changes", changes},
	} {
		t.Run(c.name, func(t *testing.T) { c.check(t, open(t)) })
	}
}

func put(t *testing.T, s storage.Store, name, content string) {
	t.Helper()
	if err := s.Put(t.Context(), name, strings.NewReader(content)); err != nil {
		t.Fatalf("Put(%q): %v", name, err)
	}
}

func read(t *testing.T, s storage.Store, name string, offset int64) string {
	t.Helper()
	r, err := s.Open(t.Context(), name, offset)
	if err != nil {
		t.Fatalf("Open(%q, %d): %v", name, offset, err)
	}
	defer r.Close()
	data, err := io.ReadAll(r)
	if err != nil {
		t.Fatalf("reading %q: %v", name, err)
	}
	return string(data)
}

func wantList(t *testing.T, s storage.Store, dir string, want ...string) {
	t.Helper()
	entries, err := s.List(t.Context(), dir)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name)
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("List(%q) = %q, %v; want %q", dir, got, err, want)
	}
}

func wantChildren(t *testing.T, s storage.Store, dir string, want ...string) {
	t.Helper()
	if got, err := s.Children(t.Context(), dir); err != nil || !slices.Equal(got, want) {
		t.Errorf("Children(%q) = %q, %v; want %q", dir, got, err, want)
	}
}

func missingNames(t *testing.T, s storage.Store) {
	for range 2 { // in an empty store, and then below a file
		if _, err := s.Stat(t.Context(), "a/b"); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("Stat: %v", err)
		}
		if _, err := s.Open(t.Context(), "a/b", 0); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("Open: %v", err)
		}
		if err := s.Remove(t.Context(), "a/b"); err != nil {
			t.Errorf("Remove: %v", err)
		}
		wantList(t, s, "a")
		wantChildren(t, s, "a")
		put(t, s, "a", "a file")
	}
}

func offsets(t *testing.T, s storage.Store) {
	put(t, s, "f", "0123456789")
	put(t, s, "empty", "")
	for offset, want := range map[int64]string{0: "0123456789", 7: "789", 10: "", 99: ""} {
		if got := read(t, s, "f", offset); got != want {
			t.Errorf("from %d: %q, want %q", offset, got, want)
		}
	}
	if got := read(t, s, "empty", 0); got != "" {
		t.Errorf("the empty file holds %q", got)
	}
	entry, err := s.Stat(t.Context(), "f")
	if err != nil || entry.Name != "f" || entry.Size != 10 || !entry.Mode.IsRegular() || time.Since(entry.ModTime).Abs() > time.Hour {
		t.Errorf("Stat = %+v, %v", entry, err)
	}
}

func largeFile(t *testing.T, s storage.Store) {
	data := make([]byte, 20<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	if err := s.Put(t.Context(), "big", struct{ io.Reader }{bytes.NewReader(data)}); err != nil {
		t.Fatal(err)
	}
	abandoned, err := s.Open(t.Context(), "big", 0)
	if err != nil {
		t.Fatal(err)
	}
	abandoned.Close()
	if read(t, s, "big", 1) != string(data[1:]) {
		t.Error("the content changed")
	}
}

func listing(t *testing.T, s storage.Store) {
	for _, name := range []string{"d/b", "d/a/z", "d/a.x", "d/a/y/deep", "dd/other"} {
		put(t, s, name, name)
	}
	wantList(t, s, "d", "d/a.x", "d/a/y/deep", "d/a/z", "d/b")
	wantChildren(t, s, "d", "a", "a.x", "b")
	wantChildren(t, s, ".", "d", "dd")
	if entries, _ := s.List(t.Context(), "dd"); len(entries) != 1 || entries[0].Size != int64(len("dd/other")) {
		t.Errorf("List = %+v", entries)
	}
}

func oddNames(t *testing.T, s storage.Store) {
	names := []string{"d/ a b ", "d/#?&=+%2F", "d/$(x);'\"", "d/*[", "d/-rf", "d/..a", "d/é世界"}
	for _, name := range names {
		put(t, s, name, name)
		if got := read(t, s, name, 0); got != name {
			t.Errorf("%q holds %q", name, got)
		}
	}
	wantList(t, s, "d", names...)
}

func namesThatLeadOut(t *testing.T, s storage.Store) {
	for _, name := range []string{"../x", "a/../../x", "/x"} {
		if err := s.Put(t.Context(), name, strings.NewReader("x")); err == nil {
			t.Errorf("Put(%q) was accepted", name)
		}
		if _, err := s.Open(t.Context(), name, 0); err == nil {
			t.Errorf("Open(%q) was accepted", name)
		}
	}
}

func failedWrite(t *testing.T, s storage.Store) {
	put(t, s, "d/f", "old")
	broken := errors.New("the source broke")
	for _, name := range []string{"d/f", "d/new"} {
		if err := s.Put(t.Context(), name, io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken))); !errors.Is(err, broken) {
			t.Errorf("Put(%q): %v", name, err)
		}
	}
	if got := read(t, s, "d/f", 0); got != "old" {
		t.Errorf("the file holds %q", got)
	}
	wantList(t, s, "d", "d/f")
}

func wholeFiles(t *testing.T, s storage.Store) {
	const size = 100_000
	put(t, s, "f", strings.Repeat("a", size))
	var writers sync.WaitGroup
	defer writers.Wait()
	for _, letter := range []string{"b", "c", "d", "e"} {
		writers.Go(func() {
			if err := s.Put(t.Context(), "f", strings.NewReader(strings.Repeat(letter, size))); err != nil {
				t.Error(err)
			}
		})
	}
	for range 10 {
		if got := read(t, s, "f", 0); len(got) != size || strings.Trim(got, got[:1]) != "" {
			t.Fatalf("read a mixed or partial file of %d bytes", len(got))
		}
	}
}

func removing(t *testing.T, s storage.Store) {
	for _, name := range []string{"jobs/a/x", "jobs/a/y/z", "jobs/a.1/x", "jobs/ab", "jobs/f"} {
		put(t, s, name, "")
	}
	if err := errors.Join(s.Remove(t.Context(), "jobs/a"), s.Remove(t.Context(), "jobs/f")); err != nil {
		t.Fatal(err)
	}
	wantList(t, s, "jobs", "jobs/a.1/x", "jobs/ab")
}

func cancelled(t *testing.T, s storage.Store) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := s.Put(ctx, "d/f", strings.NewReader("x")); !errors.Is(err, context.Canceled) {
		t.Errorf("Put: %v", err)
	}
	wantList(t, s, "d")
}

func changes(t *testing.T, s storage.Store) {
	waiter, ok := s.(storage.Waiter)
	if !ok {
		t.Skip("the store is no Waiter")
	}
	signals, err := waiter.Changes(t.Context(), "a/b/c")
	if err != nil {
		t.Fatal(err)
	}
	for _, content := range []string{"in a new folder", "changed", "after the folder was removed"} {
		if strings.Contains(content, "removed") {
			if err := s.Remove(t.Context(), "a"); err != nil {
				t.Fatal(err)
			}
		}
		// Signals may be spurious, so let those of earlier writes pass first.
		for quiet := false; !quiet; {
			select {
			case <-signals:
			case <-time.After(50 * time.Millisecond):
				quiet = true
			}
		}
		put(t, s, "a/b/c/f", content)
		select {
		case <-signals:
		case <-time.After(time.Minute):
			t.Fatalf("no signal for a file %s", content)
		}
	}
}
