// Package mergepatch applies a Kubernetes strategic merge patch.
//
// apimachinery has one, which the tests hold this to. Linking it brings in
// OpenAPI and protobuf, and adds a quarter to the time of every start of stint.
package mergepatch

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// directive is the one that people write. Those that only kubectl generates are refused as unknown fields.
const directive = "$patch"

// Apply returns original with the patch merged in, by the rules in T's field tags. A field that T lacks is an error.
func Apply[T any](original T, patch map[string]any) (T, error) {
	var result T
	var base, change map[string]any
	if err := convert(original, &base); err != nil {
		return result, err
	}
	if err := convert(patch, &change); err != nil {
		return result, err
	}
	merged, err := mergeObject(base, change, reflect.TypeFor[T]())
	if err != nil {
		return result, err
	}
	return result, convert(merged, &result)
}

func convert(from, to any) error {
	text, err := json.Marshal(from)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	decoder.DisallowUnknownFields()
	return decoder.Decode(to)
}

func mergeObject(base, patch map[string]any, typ reflect.Type) (map[string]any, error) {
	switch how := patch[directive]; how {
	case "delete":
		return map[string]any{}, nil
	case "replace":
		base = nil
	case nil:
	default:
		return nil, fmt.Errorf("%s is replace or delete, not %v", directive, how)
	}
	merged := map[string]any{}
	maps.Copy(merged, base)
	for _, name := range slices.Sorted(maps.Keys(patch)) {
		var err error
		switch value := patch[name].(type) {
		case nil:
			delete(merged, name)
		case map[string]any:
			old, _ := merged[name].(map[string]any)
			merged[name], err = mergeObject(old, value, fieldOf(typ, name).Type)
			if old == nil && value[directive] == "delete" {
				delete(merged, name)
			}
		case []any:
			old, _ := merged[name].([]any)
			merged[name], err = mergeList(old, value, fieldOf(typ, name))
		default:
			merged[name] = value
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	delete(merged, directive)
	return merged, nil
}

// fieldOf finds a field by its JSON name. It returns a zero one where there is none, as in a map.
func fieldOf(typ reflect.Type, name string) reflect.StructField {
	for typ != nil && (typ.Kind() == reflect.Pointer || typ.Kind() == reflect.Slice) {
		typ = typ.Elem()
	}
	if typ != nil && typ.Kind() == reflect.Struct {
		for field := range typ.Fields() {
			switch key, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
			case key == name:
				return field
			case key == "" && field.Anonymous:
				if inner := fieldOf(field.Type, name); inner.Type != nil {
					return inner
				}
			}
		}
	}
	return reflect.StructField{}
}

// mergeKey is the field by which the items of a list are told apart. It is empty for a list of plain values.
type mergeKey string

// find returns the index of the item that is the same one as item, or -1.
func (k mergeKey) find(list []any, item any) int {
	identity := func(item any) any {
		if object, ok := item.(map[string]any); ok {
			return object[string(k)]
		}
		return item
	}
	return slices.IndexFunc(list, func(other any) bool { return reflect.DeepEqual(identity(other), identity(item)) })
}

func mergeList(base, patch []any, field reflect.StructField) ([]any, error) {
	if !strings.Contains(field.Tag.Get("patchStrategy"), "merge") {
		return patch, nil
	}
	key := mergeKey(field.Tag.Get("patchMergeKey"))
	var items []any
	for _, item := range patch {
		object, _ := item.(map[string]any)
		switch {
		case object[directive] == "replace":
			base = nil
		case key != "" && object[string(key)] == nil:
			return nil, fmt.Errorf("each item needs its %s, by which it is merged", key)
		case object[directive] == "delete":
			base = slices.DeleteFunc(slices.Clone(base), func(old any) bool { return key.find([]any{old}, item) == 0 })
		default:
			items = append(items, item)
		}
	}
	var patched []any
	for _, item := range items {
		at := key.find(patched, item)
		if at < 0 {
			at = len(patched)
			patched = append(patched, nil)
			if i := key.find(base, item); i >= 0 {
				patched[at] = base[i]
			}
		}
		if object, ok := item.(map[string]any); ok {
			old, _ := patched[at].(map[string]any)
			var err error
			if item, err = mergeObject(old, object, field.Type); err != nil {
				return nil, err
			}
		}
		patched[at] = item
	}
	return key.interleave(base, patched), nil
}

// interleave keeps the patched items in the patch's order, and each of the others before those that it was before.
func (k mergeKey) interleave(base, patched []any) []any {
	merged := []any{}
	rest := patched
	for i, item := range base {
		if k.find(patched, item) >= 0 {
			continue
		}
		for len(rest) > 0 && k.find(base, rest[0]) < i {
			merged = append(merged, rest[0])
			rest = rest[1:]
		}
		merged = append(merged, item)
	}
	return append(merged, rest...)
}
