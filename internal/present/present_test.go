package present_test

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/internal/present"
)

func TestLevelsAreColouredWithoutChangingTheText(t *testing.T) {
	var out strings.Builder
	w := &present.LevelWriter{Out: &out}
	for _, piece := range []string{"fine\nERROR: ha", "lf\nUserWarning: x\n", "\x1b[32mERROR in its own colour\n", "error_rate=0.1\r"} {
		if _, err := w.Write([]byte(piece)); err != nil {
			t.Fatal(err)
		}
	}
	const want = "fine\n\x1b[31mERROR: ha\x1b[0m\x1b[31mlf\x1b[0m\n\x1b[33mUserWarning: x\x1b[0m\n\x1b[32mERROR in its own colour\nerror_rate=0.1\r"
	if out.String() != want {
		t.Errorf("got %q", out.String())
	}
}

func FuzzTextStaysText(f *testing.F) {
	for _, seed := range []string{"no", "1e-5", "010", "null", "a: b", "\x1b[2J", "\x9b", "\u009b2J", " x\ny\n", "\tx\n", "\n", "<<", "\u202eabc"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if safe := present.Safe(text); strings.ContainsFunc(safe, unicode.IsControl) || !utf8.ValidString(safe) {
			t.Errorf("%q is shown as %q", text, safe)
		}
		if !utf8.ValidString(text) {
			return
		}
		var out strings.Builder
		var back map[string]any
		if err := present.YAML(&out, map[string]string{"key": text}); err != nil {
			t.Fatal(err)
		}
		if err := yaml.Unmarshal([]byte(out.String()), &back); err != nil || back["key"] != text {
			t.Errorf("%q is written as %q and read as %#v (%v)", text, out.String(), back, err)
		}
	})
}
