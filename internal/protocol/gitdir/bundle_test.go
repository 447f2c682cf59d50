package gitdir

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Package snapshot has the tests that compare a written repository with the user's, by asking git.

func TestADamagedBundleIsRefused(t *testing.T) {
	for name, b := range map[string]Bundle{
		"a short object":        {Objects: []byte("blob 10\nshort\n")},
		"a file outside":        {Files: map[string][]byte{"../outside": nil}},
		"an entry outside":      {Index: []Entry{{Path: "../outside", Mode: "100644", State: Unchanged}}},
		"an entry with no mode": {Index: []Entry{{Path: "a", State: Unchanged}}},
	} {
		read, err := Decode(b.Encode())
		if err == nil {
			err = read.Write(t.Context(), t.TempDir(), "", "", nil)
		}
		if !errors.Is(err, errDamaged) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestUntrackedPathsBecomeLiteralRules(t *testing.T) {
	top := t.TempDir()
	if err := (&Bundle{}).Write(t.Context(), top, "src/", "", []string{".venv", "my [data]*"}); err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile(filepath.Join(top, Name, "info", "exclude"))
	if want := "/src/.venv\n/src/my\\ \\[data]\\*\n"; string(got) != want {
		t.Errorf("got %q (%v), want %q", got, err, want)
	}
}

func FuzzObjects(f *testing.F) {
	f.Add([]byte("blob 2\na\n\ntree 0\n\n"))
	f.Fuzz(func(t *testing.T, list []byte) {
		for object, err := range Objects(list) {
			if err != nil {
				return
			}
			for again, err := range Objects(object.AppendTo(nil)) {
				if err != nil || again.Type != object.Type || !bytes.Equal(again.Content, object.Content) {
					t.Errorf("%q was read back as %q (%v)", object, again, err)
				}
			}
		}
	})
}

func FuzzIndex(f *testing.F) {
	f.Add("100644 e69d = a b\x00160000 00 ~ c\x00")
	f.Fuzz(func(t *testing.T, text string) {
		index, _ := parseIndex(text)
		for _, e := range index {
			if !filepath.IsLocal(e.Path) || !strings.Contains(text, e.Path) {
				t.Errorf("%q gave the path %q", text, e.Path)
			}
		}
	})
}
