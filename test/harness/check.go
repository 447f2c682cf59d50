package harness

import (
	"fmt"
	"strings"
	"testing"
)

// Check ends the test if there is an error.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Check ends the test if there is an error.
func (u *User) Check(err error) {
	u.Helper()
	Check(u, err)
}

// Contains checks that text holds each part.
func (u *User) Contains(text string, parts ...string) {
	u.Helper()
	if err := missing(text, parts); err != nil {
		u.Error(err)
	}
}

// Equal checks that two values print alike, so want may be the text of a slice or a map.
func (u *User) Equal(got, want any) {
	u.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		u.Errorf("got %q, want %q", shortened(fmt.Sprint(got)), shortened(fmt.Sprint(want)))
	}
}

// missing returns an error that names the parts which text lacks, or nil if it has them all.
func missing(text string, parts []string) error {
	var lacking []string
	for _, part := range parts {
		if !strings.Contains(text, part) {
			lacking = append(lacking, part)
		}
	}
	if len(lacking) == 0 {
		return nil
	}
	return fmt.Errorf("%q is missing from:\n%s", lacking, shortened(text))
}

// shortened keeps both ends of a long text.
func shortened(text string) string {
	const end = 3000
	if len(text) <= 2*end {
		return text
	}
	return fmt.Sprintf("%s\n[%d bytes left out]\n%s", text[:end], len(text)-2*end, text[len(text)-end:])
}
