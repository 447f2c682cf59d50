package textfile

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/stintml/stint/job"
)

func TestEveryWayOfSavingGivesTheSameText(t *testing.T) {
	const want = "name: café 🚀\n\nb: 2\n"
	windows := strings.ReplaceAll(want, "\n", "\r\n")
	wide := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(windows)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	for name, saved := range map[string]string{
		"plain":    want,
		"CRLF":     windows,
		"CR":       strings.ReplaceAll(want, "\n", "\r"),
		"BOM":      "\uFEFF" + windows,
		"UTF-16LE": wide(unicode.LittleEndian),
		"UTF-16BE": wide(unicode.BigEndian),
	} {
		if got, err := Read("f", strings.NewReader(saved), job.KiB); err != nil || string(got) != want {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestWhatIsNotTextIsRefused(t *testing.T) {
	for saved, want := range map[string]string{
		"a: 1\nb: caf\xe9\n":      "f:2: this is not UTF-8",
		"PK\x03\x04\x00\x00":      "f:1: this is not UTF-8",
		"a\x00:\x00":              "f:1: this is not UTF-8",
		strings.Repeat("a", 1025): "larger than the limit of 1KiB",
	} {
		if _, err := Read("f", strings.NewReader(saved), job.KiB); !errors.Is(err, job.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestLoadNamesTheFile(t *testing.T) {
	dir := t.TempDir()
	if _, err := Load(filepath.Join(dir, "gone"), job.KiB); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("missing file: %v", err)
	}
	if _, err := Load(dir, job.KiB); err == nil || err.Error() != "cannot read "+dir+": is a directory" {
		t.Errorf("folder: %v", err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add("\xff\xfea\x00\r\x00\n\x00")
	f.Fuzz(func(t *testing.T, saved string) {
		text, err := Read("f", strings.NewReader(saved), job.MiB)
		if err == nil && (!utf8.Valid(text) || strings.ContainsAny(string(text), "\r\x00")) {
			t.Errorf("read %q", text)
		}
	})
}
