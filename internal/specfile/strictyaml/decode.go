package strictyaml

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Decoder decodes nodes over existing values. Maps and structs merge, lists
// replace, null clears a field and an empty value leaves it. Maps, slices and
// pointers are copied before they are changed, since other values may share them.
type Decoder struct {
	// File names the source in errors.
	File       string
	shorthands map[reflect.Type]func(*yaml.Node, any) (bool, error)
	// path leads to the current node, for errors.
	path []string
}

// Shorthand gives a type a further way to be written. read reports whether it knew the node's form.
func Shorthand[T any](d *Decoder, read func(n *yaml.Node, out *T) (bool, error)) {
	if d.shorthands == nil {
		d.shorthands = map[reflect.Type]func(*yaml.Node, any) (bool, error){}
	}
	d.shorthands[reflect.TypeFor[T]()] = func(n *yaml.Node, out any) (bool, error) { return read(n, out.(*T)) }
}

// Errorf returns an error about the current node.
func (d *Decoder) Errorf(n *yaml.Node, format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	if len(d.path) > 0 {
		err = fmt.Errorf("%s: %w", strings.ReplaceAll(strings.Join(d.path, "."), ".[", "["), err)
	}
	return &Error{File: d.File, Line: n.Line, Err: err}
}

// Decode decodes n over what out points at. After an error that may be partly changed.
func (d *Decoder) Decode(n *yaml.Node, out any) error {
	return d.value(n, reflect.ValueOf(out).Elem())
}

// At calls decode with key added to the path that errors name.
func (d *Decoder) At(key string, decode func() error) error {
	d.path = append(d.path, clip(key))
	defer func() { d.path = d.path[:len(d.path)-1] }()
	return decode()
}

// DecodeInline decodes one map over several structs, each taking the keys that it knows.
func (d *Decoder) DecodeInline(n *yaml.Node, outs ...any) error {
	structs := make([]reflect.Value, len(outs))
	for i, out := range outs {
		structs[i] = reflect.ValueOf(out).Elem()
	}
	return d.structs(n, structs...)
}

func (d *Decoder) value(n *yaml.Node, v reflect.Value) error {
	if out, ok := v.Addr().Interface().(**yaml.Node); ok {
		*out = n
		return nil
	}
	if IsNull(n) && v.Kind() != reflect.String {
		v.SetZero()
		return nil
	}
	if v.Kind() == reflect.Pointer {
		return d.value(n, unshare(v))
	}
	known, err := d.ownForm(n, v)
	if !known && err == nil {
		err = d.byKind(n, v)
	}
	if _, located := errors.AsType[*Error](err); err != nil && !located {
		return d.Errorf(n, "%w", err)
	}
	return err
}

// ownForm decodes the types that say for themselves how they are written.
func (d *Decoder) ownForm(n *yaml.Node, v reflect.Value) (known bool, err error) {
	if read := d.shorthands[v.Type()]; read != nil {
		return read(n, v.Addr().Interface())
	}
	switch out := v.Addr().Interface().(type) {
	case *any:
		*out = mergePlain(*out, Plain(n))
	case *json.RawMessage:
		var base any
		old := json.NewDecoder(bytes.NewReader(*out))
		old.UseNumber()
		_ = old.Decode(&base) // with no old value there is nothing to merge
		*out, err = json.Marshal(mergePlain(base, Plain(n)))
	case encoding.TextUnmarshaler:
		if n.Kind != yaml.ScalarNode {
			return true, expected("one value", n)
		}
		v.SetZero()
		err = out.UnmarshalText([]byte(n.Value))
	case json.Unmarshaler:
		var data []byte
		data, err = json.Marshal(Plain(n))
		if err == nil {
			v.SetZero()
			err = out.UnmarshalJSON(data)
		}
	default:
		return false, nil
	}
	return true, err
}

func (d *Decoder) byKind(n *yaml.Node, v reflect.Value) error {
	switch {
	case v.Kind() == reflect.Struct:
		return d.structs(n, v)
	case v.Kind() == reflect.Map:
		return d.entries(n, v)
	case v.Kind() == reflect.Slice:
		return d.items(n, v)
	case v.Kind() == reflect.String:
		if n.Kind == yaml.MappingNode {
			return errors.New(`expected text, found a map: put quotes around a value that holds ": " or starts with {`)
		} else if n.Kind != yaml.ScalarNode {
			return expected("text", n)
		}
		v.SetString(n.Value)
	case v.Kind() == reflect.Bool:
		// The list alternates between false and true.
		i := slices.Index([]string{"false", "true", "no", "yes", "off", "on"}, strings.ToLower(n.Value))
		if i < 0 {
			return expected("true or false", n)
		}
		v.SetBool(i%2 == 1)
	case v.CanInt():
		i, err := strconv.ParseInt(wholeNumber(n.Value), 10, v.Type().Bits())
		if err != nil {
			return expectedNumber("a whole number", n, err)
		}
		v.SetInt(i)
	case v.CanUint():
		u, err := strconv.ParseUint(wholeNumber(n.Value), 10, v.Type().Bits())
		if err != nil {
			return expectedNumber("a whole number from 0", n, err)
		}
		v.SetUint(u)
	case v.CanFloat():
		f, err := strconv.ParseFloat(n.Value, v.Type().Bits())
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return expectedNumber("a number", n, err)
		}
		v.SetFloat(f)
	default:
		return fmt.Errorf("a %s cannot be set from a file", v.Type())
	}
	return nil
}

// wholeNumber drops the .0 that programs write after a whole float.
func wholeNumber(text string) string { return strings.TrimSuffix(text, ".0") }

func (d *Decoder) structs(n *yaml.Node, structs ...reflect.Value) error {
	if n.Kind != yaml.MappingNode && !IsNull(n) {
		return d.Errorf(n, "%w", expectedMap(n))
	}
	fields := make([][]Field, len(structs))
	for i, v := range structs {
		fields[i] = Fields(v.Type())
	}
	for key, value := range Pairs(n) {
		known := false
		for i, v := range structs {
			f, ok := fieldNamed(fields[i], key.Value)
			known = known || ok
			leftEmpty := IsNull(value) && value.Value == ""
			if !ok || leftEmpty {
				continue
			}
			if IsNull(value) {
				f.of(v).SetZero()
			} else if err := d.At(key.Value, func() error { return d.value(value, f.of(v)) }); err != nil {
				return err
			}
		}
		if !known {
			return d.unknownField(key, slices.Concat(fields...))
		}
	}
	return nil
}

func (d *Decoder) entries(n *yaml.Node, v reflect.Value) error {
	if n.Kind != yaml.MappingNode {
		return expectedMap(n)
	}
	merged := reflect.MakeMapWithSize(v.Type(), v.Len()+len(n.Content)/2)
	for key, value := range v.Seq2() {
		merged.SetMapIndex(key, value)
	}
	for keyNode, valueNode := range Pairs(n) {
		key := reflect.New(v.Type().Key()).Elem()
		value := reflect.New(v.Type().Elem()).Elem()
		if err := d.value(keyNode, key); err != nil {
			return err
		}
		if old := merged.MapIndex(key); old.IsValid() {
			value.Set(old)
		}
		if err := d.At(keyNode.Value, func() error { return d.value(valueNode, value) }); err != nil {
			return err
		}
		merged.SetMapIndex(key, value)
	}
	v.Set(merged)
	return nil
}

func (d *Decoder) items(n *yaml.Node, v reflect.Value) error {
	if n.Kind == yaml.MappingNode {
		return expected("a list", n)
	}
	items := n.Content
	if n.Kind == yaml.ScalarNode {
		items = []*yaml.Node{n}
	}
	list := reflect.MakeSlice(v.Type(), len(items), len(items))
	for i, item := range items {
		if err := d.At("["+strconv.Itoa(i)+"]", func() error { return d.value(item, list.Index(i)) }); err != nil {
			return err
		}
	}
	v.Set(list)
	return nil
}

// expectedMap does not quote text, which could be a secret that lacks its key, or an env file given by mistake.
func expectedMap(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		return errors.New("expected a map of key: value, found text")
	}
	return expected("a map of key: value", n)
}

func expected(what string, n *yaml.Node) error {
	return fmt.Errorf("expected %s, found %s", what, Describe(n))
}

func expectedNumber(what string, n *yaml.Node, err error) error {
	if errors.Is(err, strconv.ErrRange) {
		return fmt.Errorf("%s is too large", clip(n.Value))
	}
	return expected(what, n)
}

// Describe names a node in a message.
func Describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "a map"
	case yaml.SequenceNode:
		return "a list"
	}
	return strconv.Quote(clip(n.Value))
}

// clip shortens text for a message. It leaves out the rest of a URL, since a webhook's is a secret.
func clip(text string) string {
	const limit = 60
	if before, _, isURL := strings.Cut(text, "://"); isURL {
		text = before + "://..."
	}
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}
