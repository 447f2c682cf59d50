// Package strictyaml reads YAML and JSON into Go values by their JSON names. It
// keeps text as typed, refuses what it does not know, and says where.
package strictyaml

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/job"
)

// The limits on a file.
const (
	// MaxSize is the size that callers read up to.
	MaxSize = 4 * job.MiB
	// MaxDepth is how deeply lists and maps may nest.
	MaxDepth = 100
	// maxAliased is how much aliases may repeat, counting a value as its length plus valueWeight.
	maxAliased  = 16 * job.MiB
	valueWeight = 16
)

// Error is a fault at a place in a file. It is of the kind [job.ErrInvalid].
type Error struct {
	File string
	// Line is 0 where there is none.
	Line int
	Err  error
}

func (e *Error) Error() string {
	// A type's own parser may quote a value of any length, in the middle of what it says.
	const end = 500
	message := e.Err.Error()
	if len(message) > 2*end {
		message = strings.ToValidUTF8(message[:end]+"..."+message[len(message)-end:], "")
	}
	if e.Line == 0 {
		return fmt.Sprintf("%s: %s", e.File, message)
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, message)
}

func (e *Error) Unwrap() []error { return []error{job.ErrInvalid, e.Err} }

func errorAt(file string, line int, format string, args ...any) error {
	return &Error{File: file, Line: line, Err: fmt.Errorf(format, args...)}
}

// WithoutPlace drops the file and line from an [Error] in that file, for text that the user did not write in one.
func WithoutPlace(err error, file string) error {
	if located, ok := errors.AsType[*Error](err); ok && located.File == file {
		return job.Errorf(job.ErrInvalid, "%w", located.Err)
	}
	return err
}

// Document is one parsed document.
type Document struct {
	// Root holds no alias, merge key or repeated key, and only scalars as keys.
	Root *yaml.Node
	// Repeats has an error for each of the first few repeated keys. Root keeps the last value.
	Repeats []error
}

// Parse returns the root of the one document in text, or nil if there is none.
func Parse(file string, text []byte) (*yaml.Node, error) {
	docs, err := ParseAll(file, text)
	if err != nil {
		return nil, err
	}
	return Only(file, docs)
}

// Only returns the root of the one document among docs, which must repeat no key, or nil if there is none.
func Only(file string, docs []Document) (*yaml.Node, error) {
	switch {
	case len(docs) == 0:
		return nil, nil
	case len(docs) > 1:
		return nil, errorAt(file, docs[1].Root.Line, "a second document starts here, and this file may hold only one")
	case len(docs[0].Repeats) > 0:
		return nil, docs[0].Repeats[0]
	}
	return docs[0].Root, nil
}

// ParseAll returns the documents in text that are not empty.
func ParseAll(file string, text []byte) ([]Document, error) {
	next := yaml.NewDecoder(bytes.NewReader(text)).Decode
	// YAML parsers refuse some JSON, such as escaped surrogate pairs and long keys.
	if json.Valid(text) {
		next = newJSONReader(text).decode
	}
	return parseStream(file, text, next)
}

// ParseJSONLines returns each JSON value in text as a document.
func ParseJSONLines(file string, text []byte) ([]Document, error) {
	return parseStream(file, text, newJSONReader(text).decode)
}

func parseStream(file string, text []byte, next func(any) error) ([]Document, error) {
	r := resolver{file: file, anchored: map[*yaml.Node]extent{}}
	var docs []Document
	for {
		var doc yaml.Node
		if err := next(&doc); errors.Is(err, io.EOF) {
			return docs, nil
		} else if err != nil {
			return nil, syntaxError(file, text, err)
		}
		r.repeats = nil
		root, _, err := r.resolve(doc.Content[0], 0)
		if err != nil {
			return nil, err
		}
		if !IsNull(root) {
			docs = append(docs, Document{Root: root, Repeats: r.repeats})
		}
	}
}

func syntaxError(file string, text []byte, err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	line := 0
	if rest, ok := strings.CutPrefix(message, "line "); ok {
		number, after, _ := strings.Cut(rest, ": ")
		line, _ = strconv.Atoi(number)
		message = after
	}
	if number, problem := findPasteError(text, line); problem != "" {
		return errorAt(file, number, "%s", problem)
	}
	// The parser quotes the anchor, which could be a password that starts with *.
	if name, ok := strings.CutPrefix(message, "unknown anchor '"); ok {
		name, _, _ = strings.Cut(name, "'")
		before, _, _ := bytes.Cut(text, []byte("*"+name))
		message = "unknown anchor"
		line = 1 + bytes.Count(before, []byte("\n"))
	}
	switch {
	case strings.Contains(message, "mapping values are not allowed"):
		message += `: check the indentation, and put quotes around a value that holds ": "`
	case strings.Contains(message, "alphabetic or numeric"), strings.Contains(message, "unknown anchor"),
		strings.Contains(message, "cannot start any token"):
		message += ": put quotes around a value that starts with one of * & @ % `"
	case strings.Contains(message, "did not find expected"):
		message += ": check the indentation, quotes and brackets from here on"
	case strings.Contains(message, "exceeded max depth"):
		message = tooDeep()
	}
	return errorAt(file, line, "%s", message)
}

// findPasteError looks at the line that the parser names, and its neighbours, for mistakes that come from copying and pasting.
func findPasteError(text []byte, near int) (number int, problem string) {
	for line := range bytes.Lines(text) {
		number++
		switch {
		case number < near-1:
		case number > near+1:
			return 0, ""
		case line[0] == '\t':
			return number, "this line is indented with a tab: YAML needs spaces"
		case bytes.HasPrefix(line, []byte("```")):
			return number, "this line is a Markdown code fence: remove it"
		case bytes.HasPrefix(bytes.TrimSpace(line), []byte("//")):
			return number, "a comment starts with #, not //"
		case bytes.Contains(line, []byte("\u00a0")):
			return number, "this line holds a no-break space, as text from a web page may: type its spaces again"
		}
	}
	return 0, ""
}

func tooDeep() string { return fmt.Sprintf("lists and maps nest more than %d deep", MaxDepth) }

// IsNull reports whether n is missing, empty, ~ or null.
func IsNull(n *yaml.Node) bool {
	if n == nil {
		return true
	}
	return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null"
}

// Lookup returns the value of a key, or nil if n has none or is no map.
func Lookup(n *yaml.Node, key string) *yaml.Node {
	for k, v := range Pairs(n) {
		if k.Value == key {
			return v
		}
	}
	return nil
}

// Pairs yields the keys and values of a map, and nothing for any other node.
func Pairs(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if n == nil || n.Kind != yaml.MappingNode {
			return
		}
		for i := 0; i+1 < len(n.Content); i += 2 {
			if !yield(n.Content[i], n.Content[i+1]) {
				return
			}
		}
	}
}

// Text returns a node that holds a string.
func Text(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}

// Map returns a map of one key.
func Map(key string, value *yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{Text(key), value}}
}

// WithoutExtensions returns a map without its x- keys, which are there to hold anchors.
func WithoutExtensions(n *yaml.Node) *yaml.Node {
	return Without(n, func(key string) bool { return strings.HasPrefix(key, "x-") })
}

// Without returns a map without the keys for which drop returns true.
func Without(n *yaml.Node, drop func(key string) bool) *yaml.Node {
	if n.Kind != yaml.MappingNode {
		return n
	}
	kept := *n
	kept.Content = nil
	for key, value := range Pairs(n) {
		if !drop(key.Value) {
			kept.Content = append(kept.Content, key, value)
		}
	}
	return &kept
}

// CheckVersion refuses a map whose optional version key is not from 1 to newest.
func CheckVersion(file string, root *yaml.Node, newest int) error {
	n := Lookup(root, "version")
	if n == nil {
		return nil
	}
	version, err := strconv.Atoi(n.Value)
	switch {
	case err != nil || version < 1:
		return errorAt(file, n.Line, "version is that of the file's format: write %d, or leave it out", newest)
	case version > newest:
		return errorAt(file, n.Line, "this file has version %d and this stint reads up to %d: upgrade stint", version, newest)
	}
	return nil
}
