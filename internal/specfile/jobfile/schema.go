package jobfile

import (
	_ "embed"
	"encoding/json"
	"reflect"
	"strings"

	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// The schema's shape comes from the types themselves. Only the descriptions are generated.
//
//go:generate go run ./gendocs
//go:embed descriptions.json
var descriptionsJSON []byte

type object = map[string]any

// Schema returns the JSON Schema of a job file.
func Schema() []byte {
	b := schemaBuilder{defs: object{}}
	_ = json.Unmarshal(descriptionsJSON, &b.descriptions) // generated, and checked by a test
	b.of(reflect.TypeFor[job.Spec]())
	root := b.structOf(reflect.TypeFor[job.Spec]())
	root["$schema"] = "https://json-schema.org/draft/2020-12/schema"
	root["title"] = "stint job file"
	root["$defs"] = b.defs
	root["patternProperties"] = object{"^x-": object{"description": "Ignored. A place for YAML anchors."}}
	properties := root["properties"].(object)
	properties["version"] = object{"const": version, "description": "The version of the file's format."}
	properties["targets"] = orNull(object{
		"type": "object", "additionalProperties": orNull(object{"$ref": "#/$defs/Spec"}),
		"description": "Overrides of any field, by the name of the target.",
	})
	data, _ := json.MarshalIndent(root, "", "  ") // plain data always marshals
	return append(data, '\n')
}

type schemaBuilder struct {
	defs object
	// descriptions is keyed by Type.Field.
	descriptions map[string]string
}

func typed(names ...string) object { return object{"type": names} }
func anyOf(forms ...object) object { return object{"anyOf": forms} }
func listOf(item object) object    { return object{"type": "array", "items": item} }
func mapOf(value object) object    { return object{"type": "object", "additionalProperties": value} }

// text is a string, which may be written without quotes whatever it looks like.
func text() object { return typed("string", "number", "boolean", "null") }

// orNull allows the null that clears a field.
func orNull(schema object) object {
	description, described := schema["description"]
	delete(schema, "description")
	switch types := schema["type"].(type) {
	case string:
		schema["type"] = []string{types, "null"}
	case nil:
		if len(schema) > 0 {
			schema = anyOf(schema, typed("null"))
		}
	}
	if described {
		schema["description"] = description
	}
	return schema
}

func (b *schemaBuilder) of(t reflect.Type) object {
	switch t {
	case reflect.TypeFor[job.Command]():
		return anyOf(listOf(text()), text())
	case reflect.TypeFor[job.Framework]():
		return object{"enum": job.Frameworks()}
	case reflect.TypeFor[job.RetryAction]():
		return object{"enum": []job.RetryAction{job.ActionRetry, job.ActionStop}}
	case reflect.TypeFor[job.Input](), reflect.TypeFor[job.Git](), reflect.TypeFor[job.Notebook]():
		return anyOf(typed("string"), b.reference(t))
	case reflect.TypeFor[[]job.Role]():
		return anyOf(mapOf(anyOf(typed("integer", "null"), b.reference(t.Elem()))), listOf(b.reference(t.Elem())))
	case reflect.TypeFor[[]job.Axis]():
		return anyOf(mapOf(b.of(reflect.TypeFor[[]string]())), listOf(b.reference(t.Elem())))
	}
	kind := t.Kind()
	switch {
	case kind == reflect.Pointer:
		return b.of(t.Elem())
	case strictyaml.IsFreeForm(t):
		return object{}
	case strictyaml.IsText(t):
		return text()
	case kind == reflect.Struct:
		return b.reference(t)
	case kind == reflect.Map:
		return mapOf(b.of(t.Elem()))
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Map:
		return listOf(b.of(t.Elem()))
	case kind == reflect.Slice:
		return anyOf(listOf(b.of(t.Elem())), object{"allOf": []object{b.of(t.Elem()), {"not": typed("object")}}})
	case kind == reflect.Bool:
		return object{"type": "boolean"}
	case kind == reflect.Float32 || kind == reflect.Float64:
		return object{"type": "number"}
	}
	return object{"type": "integer"}
}

func (b *schemaBuilder) reference(t reflect.Type) object {
	if _, started := b.defs[t.Name()]; !started {
		b.defs[t.Name()] = nil
		b.defs[t.Name()] = b.structOf(t)
	}
	return object{"$ref": "#/$defs/" + t.Name()}
}

// structOf requires no field, since any of them may come from the target's defaults or a flag.
func (b *schemaBuilder) structOf(t reflect.Type) object {
	properties := object{}
	for _, f := range strictyaml.Fields(t) {
		name := f.Owner.Name() + "." + f.Name
		schema := b.of(f.Type)
		if name == "Sweep.Trials" {
			schema = anyOf(schema, typed("string"))
		}
		if description := strings.TrimSpace(b.descriptions[name]); description != "" {
			schema["description"] = description
		}
		properties[f.Key] = orNull(schema)
	}
	return object{"type": "object", "properties": properties, "additionalProperties": false}
}
