package strictyaml

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// Field is a struct's field as a file sees it.
type Field struct {
	// Key is its JSON name.
	Key string
	// Owner is the struct that declares it, which may be an embedded one.
	Owner reflect.Type
	reflect.StructField
}

// knownFields holds the answers of [Fields], which is asked again for each item of a list.
var knownFields sync.Map

// Fields lists the fields of a struct, with those of embedded structs in their place. Callers share the list.
func Fields(t reflect.Type) []Field {
	if fields, ok := knownFields.Load(t); ok {
		return fields.([]Field)
	}
	var fields []Field
	for f := range t.Fields() {
		key, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		inner := Indirect(f.Type)
		switch {
		case f.Anonymous && key == "" && inner.Kind() == reflect.Struct:
			for _, embedded := range Fields(inner) {
				embedded.Index = slices.Concat(f.Index, embedded.Index)
				fields = append(fields, embedded)
			}
		case key != "-" && f.IsExported():
			fields = append(fields, Field{Key: cmp.Or(key, f.Name), Owner: t, StructField: f})
		}
	}
	fields = slices.Clip(fields)
	knownFields.Store(t, fields)
	return fields
}

func fieldNamed(fields []Field, key string) (found Field, ok bool) {
	for _, f := range fields {
		shallowest := !ok || len(f.Index) < len(found.Index)
		if f.Key == key && shallowest {
			found = f
			ok = true
		}
	}
	return found, ok
}

// of returns the field in v, after giving v its own copy of each embedded pointer on the way.
func (f Field) of(v reflect.Value) reflect.Value {
	for _, i := range f.Index {
		if v.Kind() == reflect.Pointer {
			v = unshare(v)
		}
		v = v.Field(i)
	}
	return v
}

// unshare points p at a copy of what it points at, or at a zero value, and returns that.
func unshare(p reflect.Value) reflect.Value {
	fresh := reflect.New(p.Type().Elem())
	if !p.IsNil() {
		fresh.Elem().Set(p.Elem())
	}
	p.Set(fresh)
	return fresh.Elem()
}

// Indirect returns the type at the end of any pointers.
func Indirect(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// IsText reports whether values of a type are read from one piece of text.
func IsText(t reflect.Type) bool {
	return t.Kind() == reflect.String || reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// IsFreeForm reports whether a type takes any value.
func IsFreeForm(t reflect.Type) bool {
	return t.Kind() == reflect.Interface || t == reflect.TypeFor[json.RawMessage]()
}
