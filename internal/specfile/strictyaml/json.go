package strictyaml

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// jsonReader reads JSON values as YAML nodes.
type jsonReader struct {
	tokens *json.Decoder
	text   []byte
	// line is the one that offset lies on.
	line   int
	offset int64
}

func newJSONReader(text []byte) *jsonReader {
	tokens := json.NewDecoder(bytes.NewReader(text))
	tokens.UseNumber()
	return &jsonReader{tokens: tokens, text: text, line: 1}
}

// decode stands in for [yaml.Decoder.Decode] on a *yaml.Node.
func (r *jsonReader) decode(doc any) error {
	if len(bytes.TrimLeft(r.text[r.offset:], " \t\r\n")) == 0 {
		return io.EOF
	}
	root, err := r.value(0)
	if err != nil {
		return fmt.Errorf("line %d: %w", r.line, err)
	}
	doc.(*yaml.Node).Content = []*yaml.Node{root}
	return nil
}

func (r *jsonReader) token() (json.Token, error) {
	token, err := r.tokens.Token()
	end := r.tokens.InputOffset()
	r.line += bytes.Count(r.text[r.offset:end], []byte("\n"))
	r.offset = end
	if errors.Is(err, io.EOF) {
		err = errors.New("the JSON ends too early")
	} else if err != nil {
		err = fmt.Errorf("this is not valid JSON: %w", err)
	}
	return token, err
}

func (r *jsonReader) value(depth int) (*yaml.Node, error) {
	if depth > MaxDepth {
		return nil, errors.New(tooDeep())
	}
	token, err := r.token()
	if err != nil {
		return nil, err
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token := token.(type) {
	case nil:
		n.Value = "null"
	case string:
		n.Tag = "!!str"
		n.Style = yaml.DoubleQuotedStyle
		n.Value = token
	case json.Delim:
		n.Kind = yaml.SequenceNode
		if token == '{' {
			n.Kind = yaml.MappingNode
		}
		for r.tokens.More() {
			child, err := r.value(depth + 1)
			if err != nil {
				return nil, err
			}
			n.Content = append(n.Content, child)
		}
		_, err = r.token()
	default:
		n.Value = fmt.Sprint(token)
	}
	return n, err
}

// Plain returns a node as JSON would hold it: map[string]any, []any, string,
// int64, float64, bool or nil. A 64-bit seed too large for int64 is a json.Number,
// which keeps its digits. What JSON has no type for, such as a date, stays text.
func Plain(n *yaml.Node) any {
	switch n.Kind {
	case yaml.MappingNode:
		m := make(map[string]any, len(n.Content)/2)
		for key, value := range Pairs(n) {
			m[key.Value] = Plain(value)
		}
		return m
	case yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			list[i] = Plain(item)
		}
		return list
	}
	switch n.ShortTag() {
	case "!!null":
		return nil
	case "!!bool":
		if b, err := strconv.ParseBool(n.Value); err == nil {
			return b
		}
	case "!!int":
		if i := int64(0); n.Decode(&i) == nil {
			return i
		}
		if u := uint64(0); n.Decode(&u) == nil {
			return json.Number(strconv.FormatUint(u, 10))
		}
	case "!!float":
		if f := 0.0; n.Decode(&f) == nil && !math.IsInf(f, 0) && !math.IsNaN(f) {
			return f
		}
	}
	return n.Value
}

// mergePlain returns over on top of base, changing neither.
func mergePlain(base, over any) any {
	baseMap, _ := base.(map[string]any)
	overMap, isMap := over.(map[string]any)
	if !isMap || baseMap == nil {
		return over
	}
	merged := maps.Clone(baseMap)
	for key, value := range overMap {
		merged[key] = mergePlain(merged[key], value)
	}
	return merged
}
