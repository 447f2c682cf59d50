// Package compat_test checks that what a release documented or stored keeps working, and that the layout holds.
package compat_test

import (
	"flag"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stintml/stint/backend/all"
	"github.com/stintml/stint/internal/cli"
	"github.com/stintml/stint/test/harness/testbin"
)

var update = flag.Bool("update", false, "add what is new to testdata/surface.txt")

// documented matches the Go names that the manual and its examples show. The rest of driver may change.
var documented = regexp.MustCompile(`^stint(` + strings.Join([]string{
	// The SDK, and the types that it takes and returns.
	`(/job)?\.`,
	`/driver\.(Capabilities|Feature|Preview|Streams|TerminalSize)\b`,
	`/driver\.\w+ const driver\.Feature`,
	`/backend/\w+\.Backends? `,
	// The example driver, and the suite that checks it.
	`/driver\.(Driver|Base|Submission|LogRequest|LogChunk)\b`,
	`/driver\.Backend(\.Name|\.Implicit|\.Settings|\.Open)? `,
	`/driver\.(Request|Request\.Spec|Target) `,
	`/driver/drivertest\.(Run|Harness|Harness\.NewClient) `,
}, "|") + `)`)

// forOurOwnUse matches what package job exports only so that the other packages can call it.
var forOurOwnUse = regexp.MustCompile(`^stint/job\.(FrameworkTraits|Framework\.Traits|Spec\.Sections|Spec\.ValidateFor|Native\.String)\b`)

// TestNothingOfferedIsTakenAway compares what the manual offers, one fact on each line,
// with the list of what it has offered before. The list only grows.
func TestNothingOfferedIsTakenAway(t *testing.T) {
	const file = "testdata/surface.txt"
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	offered := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' })
	present := slices.Concat(goAPI(t), commandLine(cli.Root(all.Backends())), targetSettings(), jsonAndRoutes(t))
	for _, fact := range offered {
		if !slices.Contains(present, fact) {
			t.Errorf("removed or changed, which breaks programs that use it: %s", fact)
		}
	}
	added := slices.DeleteFunc(present, func(fact string) bool { return slices.Contains(offered, fact) })
	if *update {
		lines := slices.Compact(slices.Sorted(slices.Values(append(offered, added...))))
		if err := os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if len(added) > 0 {
		t.Errorf("these are new and will have to be kept; if they are right, run `make generate`:\n%s", strings.Join(added, "\n"))
	}
}

func goAPI(t *testing.T) (facts []string) {
	var public []string
	for _, pkg := range goList(t, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, ".", "./job/...", "./driver/...", "./backend/...") {
		if !strings.Contains(pkg, "/internal/") {
			public = append(public, pkg)
		}
	}
	exports := map[string]string{}
	for _, line := range goList(t, append([]string{"-export", "-deps", "-f", "{{.ImportPath}}={{.Export}}"}, public...)...) {
		pkg, file, _ := strings.Cut(line, "=")
		exports[pkg] = file
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(pkg string) (io.ReadCloser, error) { return os.Open(exports[pkg]) })
	for _, path := range public {
		pkg, err := compiled.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				for _, fact := range describe(object) {
					fact = strings.TrimPrefix(path, "github.com/stintml/") + "." + fact
					if documented.MatchString(fact) && !forOurOwnUse.MatchString(fact) {
						facts = append(facts, "go "+fact)
					}
				}
			}
		}
	}
	return facts
}

func describe(object types.Object) []string {
	name := object.Name()
	switch object := object.(type) {
	case *types.Const:
		if strings.HasPrefix(name, "Max") { // a limit may be raised
			return []string{name + " const " + typeText(object.Type())}
		}
		return []string{fmt.Sprintf("%s const %s = %s", name, typeText(object.Type()), object.Val().ExactString())}
	case *types.TypeName:
		return describeType(name, object.Type())
	}
	return []string{name + " " + typeText(object.Type())}
}

func describeType(name string, named types.Type) (facts []string) {
	switch underlying := named.Underlying().(type) {
	case *types.Struct:
		facts = append(facts, name+" struct")
		if types.Comparable(named) {
			facts = append(facts, name+" comparable")
		}
		for i := range underlying.NumFields() {
			if field := underlying.Field(i); field.Exported() {
				facts = append(facts, strings.TrimSpace(name+"."+field.Name()+" "+typeText(field.Type())+" "+underlying.Tag(i)))
			}
		}
	case *types.Interface:
		// A method added to an interface breaks its implementers.
		facts = append(facts, fmt.Sprintf("%s interface of %d methods", name, underlying.NumMethods()))
	default:
		facts = append(facts, name+" "+typeText(underlying))
	}
	for _, receiver := range []types.Type{named, types.NewPointer(named)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			fact := name + "." + method.Obj().Name() + " " + typeText(method.Type())
			if method.Obj().Exported() && !slices.Contains(facts, fact) {
				facts = append(facts, fact)
			}
		}
	}
	return facts
}

// typeText leaves out the names of parameters, which may change.
func typeText(t types.Type) string {
	signature, ok := t.(*types.Signature)
	if !ok {
		return types.TypeString(t, (*types.Package).Name)
	}
	list := func(tuple *types.Tuple) string {
		var texts []string
		for v := range tuple.Variables() {
			texts = append(texts, typeText(v.Type()))
		}
		return strings.Join(texts, ", ")
	}
	variadic := map[bool]string{true: "..."}[signature.Variadic()]
	return fmt.Sprintf("func(%s%s) (%s)", list(signature.Params()), variadic, list(signature.Results()))
}

func commandLine(cmd *cobra.Command) []string {
	facts := []string{"command " + cmd.CommandPath()}
	for _, alias := range cmd.Aliases {
		facts = append(facts, "command "+cmd.CommandPath()+" as "+alias)
	}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		fact := "flag " + cmd.CommandPath() + " --" + f.Name
		if f.Shorthand != "" {
			facts = append(facts, fact+" as -"+f.Shorthand)
		}
		if f.NoOptDefVal == "" {
			fact += " VALUE"
		}
		facts = append(facts, fact)
	})
	for _, child := range cmd.Commands() {
		facts = append(facts, commandLine(child)...)
	}
	return facts
}

func targetSettings() (facts []string) {
	var walk func(path string, t reflect.Type)
	walk = func(path string, t reflect.Type) {
		facts = append(facts, "setting "+path)
		for slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Map, reflect.Slice}, t.Kind()) {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct {
			return
		}
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
				walk(path+"."+name, field.Type)
			}
		}
	}
	for _, backend := range all.Backends() {
		walk(backend.Name, reflect.TypeOf(backend.Settings()))
	}
	return facts
}

// jsonAndRoutes reads from the source the JSON that no exported type declares, and the dashboard's routes.
func jsonAndRoutes(t *testing.T) (facts []string) {
	jsonName := regexp.MustCompile(`json:"(\w+)`)
	for _, pkg := range []string{"cli", "dashboard"} {
		files, _ := filepath.Glob(filepath.Join(testbin.Root(t), "internal", pkg, "*.go"))
		for _, name := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
			if err != nil {
				t.Fatal(err)
			}
			owner := ""
			for node := range ast.Preorder(file) {
				switch node := node.(type) {
				case *ast.TypeSpec:
					owner = node.Name.Name
				case *ast.FuncDecl:
					owner = node.Name.Name
				case *ast.BasicLit:
					if match := jsonName.FindStringSubmatch(node.Value); match != nil {
						facts = append(facts, "json "+pkg+"."+owner+"."+match[1])
					} else if owner == "routes" && strings.Contains(node.Value, "/") && !strings.Contains(node.Value, ".html") {
						facts = append(facts, "route "+node.Value)
					}
				}
			}
		}
	}
	return facts
}
