package strictyaml

import (
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/job"
)

// Assignment turns "a.b=value" into the map {a: {b: value}}, for decoding over a struct with these fields.
// The value of a string is the text as typed, except that null clears a field. Any other may be a [list] or a {map}.
func Assignment(text string, fields []Field) (*yaml.Node, error) {
	path, value, ok := strings.Cut(text, "=")
	words := strings.Split(path, ".")
	if !ok || slices.Contains(words, "") || len(words) > MaxDepth {
		return nil, job.Errorf(job.ErrInvalid, "%q is not a setting: write KEY=VALUE, with dots between nested keys", clip(path))
	}
	keys, leaf := splitPath(words, fields)
	n := Text(value)
	switch {
	case leaf.Kind() == reflect.String && value != "null":
	case strings.HasPrefix(value, "[") || strings.HasPrefix(value, "{"):
		var err error
		n, err = Parse(path, []byte(value))
		if err != nil {
			return nil, job.Errorf(job.ErrInvalid, "%s: %w", path, WithoutPlace(err, path))
		}
		forgetLines(n)
	case value != "":
		n.Tag = ""
	}
	for _, key := range slices.Backward(keys) {
		n = Map(key, n)
	}
	return n, nil
}

func forgetLines(n *yaml.Node) {
	n.Line = 0
	for _, child := range n.Content {
		forgetLines(child)
	}
}

// splitPath groups words into keys, since a map's key may hold dots, and finds the type that they lead to.
func splitPath(words []string, fields []Field) (keys []string, leaf reflect.Type) {
	f, ok := fieldNamed(fields, words[0])
	if !ok {
		return words, reflect.TypeFor[any]()
	}
	keys = []string{words[0]}
	words = words[1:]
	leaf = Indirect(f.Type)
	for len(words) > 0 {
		if leaf.Kind() == reflect.Struct {
			inner, t := splitPath(words, Fields(leaf))
			return append(keys, inner...), t
		}
		hasItems := leaf.Kind() == reflect.Map || leaf.Kind() == reflect.Slice
		if IsFreeForm(leaf) || !hasItems {
			return append(keys, words...), reflect.TypeFor[any]()
		}
		leaf = Indirect(leaf.Elem())
		end := keyLength(words, leaf)
		keys = append(keys, strings.Join(words[:end], "."))
		words = words[end:]
	}
	return keys, leaf
}

// keyLength counts the words that make one key of a map whose values have type t.
func keyLength(words []string, t reflect.Type) int {
	if IsFreeForm(t) || t.Kind() == reflect.Map {
		return 1
	}
	if t.Kind() == reflect.Struct && !IsText(t) {
		known := keys(Fields(t))
		for i := 1; i < len(words); i++ {
			if Suggest(words[i], known) != "" {
				return i
			}
		}
	}
	return len(words)
}

// Merge sets the keys of the map over in the map base, and merges nested maps in the same way.
func Merge(base, over *yaml.Node) {
	for key, value := range Pairs(over) {
		old := Lookup(base, key.Value)
		switch {
		case old == nil:
			base.Content = append(base.Content, key, value)
		case old.Kind == yaml.MappingNode && value.Kind == yaml.MappingNode:
			Merge(old, value)
		default:
			old.Kind = value.Kind
			old.Tag = value.Tag
			old.Style = value.Style
			old.Value = value.Value
			old.Content = value.Content
		}
	}
}
