package proc

import (
	"slices"
	"strings"
)

// WithoutToken returns a copy of an environment that lacks [TokenVariable].
func WithoutToken(environ []string) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(entry string) bool { return strings.HasPrefix(entry, TokenVariable+"=") })
}
