package stint

import (
	"reflect"

	"github.com/stintml/stint/job"
)

// overlay returns a deep copy of top whose zero fields come from base. Maps and
// sections merge, and lists replace.
func overlay(base, top job.Spec) job.Spec {
	var merged job.Spec
	if !top.Command.IsZero() {
		base.Command = job.Command{}
	}
	for _, layer := range []job.Spec{base, top} {
		copyOver(reflect.ValueOf(&merged).Elem(), reflect.ValueOf(layer))
	}
	return merged
}

func copyOver(dst, src reflect.Value) {
	if src.IsZero() {
		return
	}
	switch src.Kind() {
	case reflect.Struct:
		for i := range src.NumField() {
			if !dst.Field(i).CanSet() {
				dst.Set(src) // a value type of another package, such as time.Time
				return
			}
			copyOver(dst.Field(i), src.Field(i))
		}
	case reflect.Pointer:
		// A pointer to a scalar is how a zero is set on purpose, so it replaces.
		if dst.IsNil() || src.Elem().Kind() != reflect.Struct {
			dst.Set(reflect.New(src.Type().Elem()))
		}
		copyOver(dst.Elem(), src.Elem())
	case reflect.Slice:
		dst.Set(reflect.MakeSlice(src.Type(), src.Len(), src.Len()))
		for i := range src.Len() {
			copyOver(dst.Index(i), src.Index(i))
		}
	case reflect.Map:
		if dst.IsNil() {
			dst.Set(reflect.MakeMapWithSize(src.Type(), src.Len()))
		}
		for key, value := range src.Seq2() {
			item := reflect.New(value.Type()).Elem()
			copyOver(item, value)
			dst.SetMapIndex(key, item)
		}
	default:
		dst.Set(src)
	}
}
