package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

type settings struct {
	Slots   int               `json:"slots"`
	Context string            `json:"context"`
	Types   map[string]string `json:"types"`
}

var backends = []driver.Backend{
	{Name: "local", Implicit: true, Settings: func() any { return &settings{Slots: 8} }},
	{Name: "cloud", Settings: func() any { return &settings{} }},
}

func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	must(t, os.WriteFile(path, []byte(text), 0o640))
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func content(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func TestImplicitTargetsNeedNoFile(t *testing.T) {
	got, err := Load(filepath.Join(t.TempDir(), "none", "config.yaml"), backends)
	want := &Config{Default: "local", Targets: map[string]Target{
		"local": {Name: "local", Backend: "local", Implicit: true, Settings: &settings{Slots: 8}},
	}}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestLoad(t *testing.T) {
	path := file(t, `
default: prod
stateDir: state
x-cloud: &cloud {backend: cloud, context: 010}
targets:
  local: {slots: 2}
  prod: {<<: *cloud, queue: q, grafana: "http://g", defaults: {envFiles: a.env, roles: {ps: 1}}}
`)
	got, err := Load(path, backends)
	dir := filepath.Dir(path)
	want := &Config{Default: "prod", StateDir: filepath.Join(dir, "state"), Targets: map[string]Target{
		"local": {Name: "local", Backend: "local", Settings: &settings{Slots: 2}},
		"prod": {
			Name: "prod", Backend: "cloud", Queue: "q", Grafana: "http://g", Settings: &settings{Context: "010"},
			Defaults: job.Spec{EnvFiles: []string{filepath.Join(dir, "a.env")}, Roles: []job.Role{{Name: "ps", Count: 1}}},
		},
	}}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"version: 2":                               "upgrade stint",
		"default: locl":                            `c:1: default: no target is named "locl" (did you mean "local"?)`,
		"targets:\n  a: {slots: 1}":                `c:2: target "a" needs a backend: one of local, cloud`,
		"targets:\n  a: {backend: clod}":           `c:2: unknown backend "clod" (did you mean "cloud"?)`,
		"targets:\n  local:\n    slot: 1":          `c:3: unknown field "slot" (did you mean "slots"?)`,
		"targets: {../a: {backend: cloud}}":        "cannot name a target",
		"targets: {a/b: {backend: cloud}}":         "cannot name a target",
		"targets: {local: {defaults: {id: a}}}":    "cannot be a default",
		"targets: {local: {defaults: {nodes: x}}}": "targets.local.defaults.nodes: ",
	} {
		if _, err := parse("c", []byte(text), backends); !errors.Is(err, job.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestEditsKeepCommentsAnchorsLinksAndMode(t *testing.T) {
	const original = `# Mine.
default: a # for now
x-cloud: &cloud {backend: cloud}
targets:
  # The big one.
  a:
    <<: *cloud
    context: 010
`
	path := file(t, original)
	link := filepath.Join(t.TempDir(), "config.yaml")
	must(t, os.Symlink(path, link))
	must(t, AddTarget(link, backends, "b", "cloud", []string{"context=a: b", "types.a.b=010", "slots=2", "defaults.resources.gpus=1"}))
	must(t, SetDefault(link, backends, "b"))
	want := strings.Replace(original, "default: a", "default: b", 1) + `  b:
    backend: cloud
    context: 'a: b'
    types:
      a.b: "010"
    slots: 2
    defaults:
      resources:
        gpus: 1
`
	if diff := cmp.Diff(want, content(t, path)); diff != "" {
		t.Error(diff)
	}
	must(t, RemoveTarget(link, backends, "b"))
	if diff := cmp.Diff(strings.Replace(original, "default: a # for now\n", "", 1), strings.Replace(content(t, path), "\n\n", "\n", 1)); diff != "" {
		t.Error(diff)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o640 {
		t.Errorf("%v, %v", info, err)
	}
}

func TestEditingAFileOfOnlyComments(t *testing.T) {
	path := file(t, "# Later.\n")
	must(t, SetDefault(path, backends, "local"))
	if got := content(t, path); got != "# Later.\nversion: 1\ndefault: local\n" {
		t.Errorf("got %q", got)
	}
}

func TestARefusedEditChangesNothing(t *testing.T) {
	const original = "targets:\n  a: &a {backend: cloud}\n  b: *a\n"
	path := file(t, original)
	for want, err := range map[string]error{
		"already in":           AddTarget(path, backends, "a", "cloud", nil),
		`did you mean "slots"`: AddTarget(path, backends, "c", "cloud", []string{"slot=1"}),
		"a whole number":       AddTarget(path, backends, "c", "cloud", []string{"slots=x"}),
		"unknown backend":      AddTarget(path, backends, "c", "sky", nil),
		"cannot name":          AddTarget(path, backends, "..", "cloud", nil),
		`is named "c"`:         SetDefault(path, backends, "c"),
		`is named "d"`:         RemoveTarget(path, backends, "d"),
		"built in":             RemoveTarget(path, backends, "local"),
		"left as it was":       RemoveTarget(path, backends, "a"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if got := content(t, path); got != original {
		t.Errorf("the file is now %q", got)
	}
}

func TestEditsAtOnceAreAllKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "config.yaml")
	var edits sync.WaitGroup
	for i := range 10 {
		edits.Go(func() {
			if err := AddTarget(path, backends, fmt.Sprint("t", i), "cloud", nil); err != nil {
				t.Error(err)
			}
		})
	}
	edits.Wait()
	if c, err := Load(path, backends); err != nil || len(c.Targets) != 11 {
		t.Errorf("%v, %v", c, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("default: a\ntargets: {a: {backend: cloud, defaults: {name: b}}, local: }")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "trials") {
			t.Skip("it could name any file")
		}
		if c, err := parse("c", []byte(text), backends); err == nil {
			if _, err := c.Lookup(""); err != nil {
				t.Error(err)
			}
		}
	})
}

func FuzzAnEditChangesNothingElse(f *testing.F) {
	f.Add("# mine\nx-a: &a {backend: cloud, context: |\n  b\n}\n")
	f.Add("x-a: &a {backend: cloud, context: ' b'} # note\ndefault: a\ntargets:\n  a: {<<: *a, types: {k: 010}}\n  local:\n")
	f.Add("targets:\n  a:\n    backend: cloud\n    context: >\n      b\n       c\n    defaults:\n      command: |\n        d\n")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "trials") {
			t.Skip("it could name any file")
		}
		path := file(t, text)
		before, err := Load(path, backends)
		if err != nil || AddTarget(path, backends, "added", "cloud", nil) != nil {
			return
		}
		after, err := Load(path, backends)
		must(t, err)
		delete(after.Targets, "added")
		if diff := cmp.Diff(before, after); diff != "" {
			t.Errorf("%s\n%s", content(t, path), diff)
		}
	})
}
