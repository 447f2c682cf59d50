package present_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/present"
)

func FuzzColouringALogChangesNoText(f *testing.F) {
	f.Add("ERROR a\nValueErr", "or: b\r\nWARN")
	colours := regexp.MustCompile("\x1b\\[[0-9;]*m")
	f.Fuzz(func(t *testing.T, first, second string) {
		var out strings.Builder
		w := present.LevelWriter{Out: &out}
		_, _ = w.Write([]byte(first))
		_, _ = w.Write([]byte(second))
		if log := first + second; !strings.Contains(log, "\x1b") && colours.ReplaceAllString(out.String(), "") != log {
			t.Errorf("%q is shown as %q", log, &out)
		}
	})
}
