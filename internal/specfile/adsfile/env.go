package adsfile

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// env reads a list of {name, value} or a map, and expands ${NAME} from among its own entries.
func (c *converter) env(n *yaml.Node) (map[string]string, error) {
	var entries []struct {
		Name  string     `json:"name"`
		Value *yaml.Node `json:"value"`
	}
	e := expander{raw: map[string]string{}, done: map[string]string{}}
	if n != nil && n.Kind != yaml.MappingNode {
		if err := c.At("env", func() error { return c.Decode(n, &entries) }); err != nil {
			return nil, err
		}
	}
	for _, entry := range entries {
		e.raw[entry.Name] = envValue(entry.Value)
	}
	for key, value := range strictyaml.Pairs(n) {
		e.raw[key.Value] = envValue(value)
	}
	for _, name := range slices.Sorted(maps.Keys(e.raw)) {
		if _, err := e.value(name, 0); err != nil {
			return nil, c.Errorf(n, "env: %w", err)
		}
	}
	return e.done, nil
}

func envValue(n *yaml.Node) string {
	switch {
	case strictyaml.IsNull(n):
		return ""
	case n.Kind == yaml.ScalarNode:
		return n.Value
	}
	text, _ := json.Marshal(strictyaml.Plain(n)) // plain data always marshals
	return string(text)
}

type expander struct {
	raw, done map[string]string
	// added is how much expansion has added in all.
	added job.Bytes
}

// value returns an entry with $$ as $ and each known ${NAME} replaced.
func (e *expander) value(name string, depth int) (string, error) {
	const maxDepth, maxAdded = 10, job.MiB
	if text, ok := e.done[name]; ok {
		return text, nil
	} else if depth > maxDepth {
		return "", fmt.Errorf("%s refers to itself, or through more than %d others: write $$ for a plain $", name, maxDepth)
	}
	var out strings.Builder
	for rest := e.raw[name]; rest != ""; {
		before, after, found := strings.Cut(rest, "$")
		out.WriteString(before)
		if !found {
			break
		}
		other, tail := reference(after)
		if _, known := e.raw[other]; !known || other == "" {
			out.WriteByte('$')
			rest = strings.TrimPrefix(after, "$")
			continue
		}
		text, err := e.value(other, depth+1)
		if err != nil {
			return "", err
		}
		e.added += job.Bytes(len(text))
		if e.added > maxAdded {
			return "", fmt.Errorf("%s expands past the limit of %sB", name, maxAdded)
		}
		out.WriteString(text)
		rest = tail
	}
	e.done[name] = out.String()
	return out.String(), nil
}

// reference returns the NAME of a leading {NAME}, and what follows.
func reference(text string) (name, rest string) {
	end := strings.IndexAny(text, "}$")
	if !strings.HasPrefix(text, "{") || end < 0 || text[end] != '}' {
		return "", text
	}
	return text[1:end], text[end+1:]
}
