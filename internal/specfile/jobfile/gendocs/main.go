// Gendocs copies the doc comments of package job into the schema's descriptions
// and the field reference of docs/job-file.md. `go generate` runs it in internal/specfile/jobfile.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"log"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"

	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

const (
	page   = "../../../docs/job-file.md"
	marker = "<!-- What follows is written by `go generate ./internal/specfile/jobfile`. -->\n"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	comments, err := readComments("../../../job")
	if err != nil {
		return err
	}
	g := generator{comments: comments, descriptions: map[string]string{}, seen: map[reflect.Type]string{}}
	g.section("", reflect.TypeFor[job.Spec]())
	data, err := json.MarshalIndent(g.descriptions, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile("descriptions.json", append(data, '\n'), 0o644); err != nil {
		return err
	}
	old, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	prose, _, _ := strings.Cut(string(old), marker)
	return os.WriteFile(page, []byte(prose+marker+g.reference.String()), 0o644)
}

// readComments returns the doc comment of each struct field, by Type.Field.
func readComments(dir string) (map[string]string, error) {
	files, err := filepath.Glob(filepath.Join(dir, "*.go"))
	if err != nil {
		return nil, err
	}
	comments := map[string]string{}
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.TypeSpec)
			if !ok {
				continue
			}
			if s, ok := spec.Type.(*ast.StructType); ok {
				for _, field := range s.Fields.List {
					for _, ident := range field.Names {
						comments[spec.Name.Name+"."+ident.Name] = strings.Join(strings.Fields(field.Doc.Text()), " ")
					}
				}
			}
		}
	}
	return comments, nil
}

type generator struct {
	comments, descriptions map[string]string
	// seen maps each struct to the key that it is documented under.
	seen      map[reflect.Type]string
	reference bytes.Buffer
}

func (g *generator) section(path string, t reflect.Type) {
	title := "Top level"
	if path != "" {
		title = "`" + strings.TrimSuffix(path, ".") + "`"
	}
	fields := strictyaml.Fields(t)
	fmt.Fprintf(&g.reference, "\n### %s\n\n| Key | Type | Meaning |\n|---|---|---|\n", title)
	var nested []strictyaml.Field
	for _, f := range fields {
		description := inFileWords(g.comments[f.Owner.Name()+"."+f.Name], f, fields)
		g.descriptions[f.Owner.Name()+"."+f.Name] = description
		if inner := sectionType(f.Type); inner != nil && g.seen[inner] == "" {
			g.seen[inner] = path + f.Key
			nested = append(nested, f)
		}
		fmt.Fprintf(&g.reference, "| `%s` | %s | %s |\n", f.Key, g.typeName(f.Type), strings.ReplaceAll(description, "|", `\|`))
	}
	for _, f := range nested {
		g.section(path+f.Key+".", sectionType(f.Type))
	}
}

// inFileWords replaces the Go names of fields in a comment by their keys.
// An initialism, such as OCI or GPUs, is left alone unless the comment opens with it.
func inFileWords(comment string, own strictyaml.Field, fields []strictyaml.Field) string {
	if rest, ok := strings.CutPrefix(comment, own.Name); ok {
		comment = "`" + own.Key + "`" + rest
	}
	for _, f := range fields {
		if f.Name != own.Name && f.Name[1:2] != strings.ToUpper(f.Name[1:2]) {
			comment = regexp.MustCompile(`\b`+f.Name+`\b`).ReplaceAllString(comment, "`"+f.Key+"`")
		}
	}
	return comment
}

// sectionType returns the struct whose keys are written under a field of type t, if there is one.
func sectionType(t reflect.Type) reflect.Type {
	switch {
	case strictyaml.IsText(t) || strictyaml.IsFreeForm(t) || t == reflect.TypeFor[job.Command]():
		return nil
	case t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map:
		return sectionType(t.Elem())
	case t.Kind() == reflect.Struct:
		return t
	}
	return nil
}

var typeNames = map[reflect.Type]string{
	reflect.TypeFor[job.Command]():  "list or text",
	reflect.TypeFor[job.Duration](): "time",
	reflect.TypeFor[job.Bytes]():    "size",
	reflect.TypeFor[job.Nodes]():    "N or MIN:MAX",
}

func (g *generator) typeName(t reflect.Type) string {
	kind := t.Kind()
	switch {
	case typeNames[t] != "":
		return typeNames[t]
	case strictyaml.IsFreeForm(t):
		return "anything"
	case strictyaml.IsText(t):
		return "text"
	case kind == reflect.Pointer:
		return g.typeName(t.Elem())
	case kind == reflect.Slice:
		return "list of " + g.typeName(t.Elem())
	case kind == reflect.Map:
		return "map of " + g.typeName(t.Elem())
	case kind == reflect.Struct:
		return fmt.Sprintf("[%s](#%s)", g.seen[t], strings.ToLower(strings.ReplaceAll(g.seen[t], ".", "")))
	case kind == reflect.Bool:
		return "true or false"
	}
	return "number"
}
