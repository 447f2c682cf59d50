package shell

import (
	"slices"
	"testing"
	"unicode/utf8"
)

func FuzzQuotedWordsSplitBack(f *testing.F) {
	f.Add("nsys profile", `it's "$HOME" \`)
	f.Add("", "\n")
	f.Fuzz(func(t *testing.T, first, second string) {
		words := []string{first, second}
		if got, err := Split(Join(words)); utf8.ValidString(first) && utf8.ValidString(second) && (err != nil || !slices.Equal(got, words)) {
			t.Errorf("%q came back as %q (%v)", words, got, err)
		}
	})
}
