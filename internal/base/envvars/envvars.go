// Package envvars converts between a map of environment variables and the NAME=value list that a process takes.
package envvars

import (
	"maps"
	"slices"
	"strings"
)

// List returns the variables as NAME=value, sorted by name.
func List(env map[string]string) []string {
	entries := make([]string, 0, len(env))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		entries = append(entries, name+"="+env[name])
	}
	return entries
}

// Parse is the inverse of [List]. If a name is repeated, its last value wins.
func Parse(entries []string) map[string]string {
	env := make(map[string]string, len(entries))
	for _, entry := range entries {
		if name, value, ok := strings.Cut(entry, "="); ok {
			env[name] = value
		}
	}
	return env
}
