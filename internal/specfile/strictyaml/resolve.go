package strictyaml

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/job"
)

// mostRepeats is how many repeated keys of a document are reported.
const mostRepeats = 10

// resolver replaces aliases and merge keys in place. An aliased node is shared
// and measured once, so a file that would expand hugely is refused at once.
type resolver struct {
	file     string
	anchored map[*yaml.Node]extent
	aliased  job.Bytes
	repeats  []error
}

// extent is the size of a node with its aliases expanded.
type extent struct {
	weight job.Bytes
	depth  int
}

func (r *resolver) resolve(n *yaml.Node, depth int) (*yaml.Node, extent, error) {
	if n.Kind == yaml.AliasNode {
		return r.follow(n, depth)
	}
	if depth > MaxDepth {
		return nil, extent{}, errorAt(r.file, n.Line, "%s", tooDeep())
	}
	if n.Style&yaml.TaggedStyle != 0 && !slices.Contains(knownTags, n.ShortTag()) {
		return nil, extent{}, errorAt(r.file, n.Line, "unknown tag: put quotes around a value that starts with !")
	}
	size := extent{weight: job.Bytes(valueWeight + len(n.Value))}
	for i, child := range n.Content {
		resolved, inner, err := r.resolve(child, depth+1)
		if err != nil {
			return nil, extent{}, err
		}
		n.Content[i] = resolved
		size = extent{weight: size.weight + inner.weight, depth: max(size.depth, inner.depth+1)}
	}
	if n.Anchor != "" {
		r.anchored[n] = size
	}
	if n.Kind == yaml.MappingNode {
		return n, size, r.flatten(n)
	}
	return n, size, nil
}

func (r *resolver) follow(alias *yaml.Node, depth int) (*yaml.Node, extent, error) {
	size, finished := r.anchored[alias.Alias]
	r.aliased += size.weight
	switch {
	case !finished:
		return nil, size, errorAt(r.file, alias.Line, "*%s refers to a value that holds it", clip(alias.Value))
	case depth+size.depth > MaxDepth:
		return nil, size, errorAt(r.file, alias.Line, "%s", tooDeep())
	case r.aliased > maxAliased:
		return nil, size, errorAt(r.file, alias.Line, "aliases expand this file past the limit of %sB", maxAliased)
	}
	return alias.Alias, size, nil
}

var knownTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!map", "!!seq", "!!merge", "!!timestamp"}

// flatten puts merged maps' keys in place of <<. A map's own keys win, then those merged first.
func (r *resolver) flatten(n *yaml.Node) error {
	var content []*yaml.Node
	position := map[string]int{}
	own := map[string]*yaml.Node{}
	put := func(key, value *yaml.Node, replace bool) {
		if i, seen := position[key.Value]; !seen {
			position[key.Value] = len(content)
			content = append(content, key, value)
		} else if replace {
			content[i] = key
			content[i+1] = value
		}
	}
	for key, value := range Pairs(n) {
		if key.Kind != yaml.ScalarNode {
			return errorAt(r.file, key.Line, `a key must be text: put quotes around a value that starts with {{, as in "{{job_id}}"`)
		}
		if key.ShortTag() != "!!merge" {
			if first := own[key.Value]; first != nil && len(r.repeats) < mostRepeats {
				r.repeats = append(r.repeats, errorAt(r.file, key.Line, "%q is given twice, first on line %d", clip(key.Value), first.Line))
			}
			own[key.Value] = key
			put(key, value, true)
			continue
		}
		sources := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode {
			sources = value.Content
		}
		for _, source := range sources {
			if source.Kind != yaml.MappingNode {
				return errorAt(r.file, key.Line, "<< merges a map or a list of maps, not %s", Describe(source))
			}
			for k, v := range Pairs(source) {
				put(k, v, false)
			}
		}
	}
	n.Content = content
	return nil
}
