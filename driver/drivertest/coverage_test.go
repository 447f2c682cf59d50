package drivertest

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/local"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/test/harness"
)

// contract reads the source of package driver, and maps each method of its interfaces to the interface.
func contract(t *testing.T) map[string]string {
	methods := map[string]string{}
	names, _ := filepath.Glob("../*.go")
	for _, name := range names {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.TypeSpec)
			// The Client implements Programs, for drivers to call.
			if !ok || spec.Name.Name == "Programs" {
				continue
			}
			if declared, ok := spec.Type.(*ast.InterfaceType); ok {
				for _, method := range declared.Methods.List {
					for _, ident := range method.Names {
						methods[ident.Name] = spec.Name.Name
					}
				}
			}
		}
	}
	if len(methods) == 0 {
		t.Fatal("found no interfaces")
	}
	return methods
}

// TestTheSuiteCallsTheWholeContract runs on the local backend, which has every optional interface.
// A few of the cases are enough, and test/local runs them all.
func TestTheSuiteCallsTheWholeContract(t *testing.T) {
	skip := map[string]string{}
	for name := range agentCases {
		if !slices.Contains([]string{"ResultsOfAFailure", "CheckpointsAreWork", "Exec", "Dial", "Telemetry", "RecordOfWhatRan"}, name) {
			skip[name] = "it calls no further method"
		}
	}
	var called sync.Map
	backend := local.Backend()
	backend.Open = func(target driver.Target) (driver.Driver, error) {
		d, err := local.Backend().Open(target)
		if err != nil {
			return nil, err
		}
		return recorder{d.(everything), &called}, nil
	}
	u := harness.NewUser(t)
	u.Configure("targets: {local: {backend: local, slots: 16, gpus: 0}}")
	// The jobs inherit this process's environment.
	for _, variable := range u.Env {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	Run(t, Harness{Skip: skip, NewClient: func(t *testing.T) *stint.Client { return u.NewClient(t, backend) }})
	for method, owner := range contract(t) {
		if _, ok := called.Load(method); !ok {
			t.Errorf("no case calls driver.%s.%s", owner, method)
		}
	}
}
