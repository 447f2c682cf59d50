package strictyaml

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/job"
)

type size struct {
	GPUs   int       `json:"gpus"`
	Memory job.Bytes `json:"memory"`
}

type Common struct {
	Queue string `json:"queue"`
}

type sample struct {
	*Common
	Name   string            `json:"name"`
	Args   []string          `json:"args"`
	Env    map[string]string `json:"env"`
	Size   *size             `json:"size"`
	Types  map[string]size   `json:"types"`
	Hold   bool              `json:"hold"`
	Share  float64           `json:"share"`
	Patch  json.RawMessage   `json:"patch"`
	Free   map[string]any    `json:"free"`
	Hidden string            `json:"-"`
}

func decode(text string, out *sample) error {
	root, err := Parse("f.yaml", []byte(text))
	if err != nil || root == nil {
		return err
	}
	return (&Decoder{File: "f.yaml"}).Decode(root, out)
}

func TestDecode(t *testing.T) {
	for text, want := range map[string]sample{
		"args: [no, on, 1e-5, 010, 3.10, 0x1F, 2026-01-02, null, ~, '']": {
			Args: []string{"no", "on", "1e-5", "010", "3.10", "0x1F", "2026-01-02", "null", "~", ""}},
		"env: {1: 010, on: off, E: }":                        {Env: map[string]string{"1": "010", "on": "off", "E": ""}},
		"args: one two":                                      {Args: []string{"one two"}},
		"queue: q\nhold: Yes\nshare: '0.5'":                  {Common: &Common{"q"}, Hold: true, Share: 0.5},
		"size: {gpus: 010, memory: 1Gi}":                     {Size: &size{10, job.GiB}},
		"---\nname: a\n...\n---\n# nothing":                  {Name: "a"},
		"{\n\t\"name\": \"\\ud83d\\ude80\",\"args\":[1.10]}": {Name: "🚀", Args: []string{"1.10"}},
		"patch: {a: [1, 0644, 1.5, true, x, null, 2026-01-02, .inf]}": {
			Patch: json.RawMessage(`{"a":[1,420,1.5,true,"x",null,"2026-01-02",".inf"]}`)},
		"types:\n a: &a {gpus: 1, memory: 1Ki}\n b: &b {gpus: 2}\n c: {<<: [*b, *a]}\n d: {gpus: 4, <<: *a}": {
			Types: map[string]size{"a": {1, job.KiB}, "b": {2, 0}, "c": {2, job.KiB}, "d": {4, job.KiB}}},
	} {
		var got sample
		if err := decode(text, &got); err != nil {
			t.Errorf("%q: %v", text, err)
		} else if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%q:\n%s", text, diff)
		}
	}
}

func TestDecodeOverLeavesTheBaseAlone(t *testing.T) {
	newBase := func() sample {
		return sample{
			Common: &Common{"q"}, Name: "a", Hold: true, Args: []string{"x", "y"}, Env: map[string]string{"A": "1", "B": "1"},
			Size: &size{1, job.GiB}, Types: map[string]size{"t": {1, job.GiB}},
			Patch: json.RawMessage(`{"a":{"b":9007199254740993}}`), Free: map[string]any{"a": map[string]any{"b": 1}},
		}
	}
	base := newBase()
	got := base
	err := decode("queue: r\nname: null\nhold:\nargs: [z]\nenv: {B: 2}\nsize: {gpus: 2}\ntypes: {t: {gpus: 0}}\npatch: {a: {c: 2}}\nfree: {a: {c: x}}", &got)
	want := sample{
		Common: &Common{"r"}, Hold: true, Args: []string{"z"}, Env: map[string]string{"A": "1", "B": "2"},
		Size: &size{2, job.GiB}, Types: map[string]size{"t": {0, job.GiB}},
		Patch: json.RawMessage(`{"a":{"b":9007199254740993,"c":2}}`), Free: map[string]any{"a": map[string]any{"b": 1, "c": "x"}},
	}
	if diff := cmp.Diff(want, got) + cmp.Diff(newBase(), base); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestErrors(t *testing.T) {
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 30; i++ {
		laughs += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	nest := func(inner string, n int) string { return strings.Repeat("[", n) + inner + strings.Repeat("]", n) }
	for text, want := range map[string]string{
		"name: a\nsize:\n  gpu: 1":  `f.yaml:3: unknown field "gpu" (did you mean "gpus"?)`,
		"gpus: 1":                   `f.yaml:1: unknown field "gpus" (did you mean "size.gpus"?)`,
		"size: {zebra: 1}":          `unknown field "zebra" (known: gpus, memory)`,
		"Hidden: x":                 `unknown field "Hidden"`,
		"name: a\n\nname: b":        `f.yaml:3: "name" is given twice, first on line 1`,
		"{\"name\":1,\n\"name\":2}": `f.yaml:2: "name" is given twice`,
		"size: {gpus: two}":         `f.yaml:1: size.gpus: expected a whole number, found "two"`,
		"size: {memory: 16}":        `size.memory: "16" is not a size`,
		"share: NaN":                "expected a number",
		"hold: maybe":               "expected true or false",
		"args:\n- a\n- b: c":        "f.yaml:3: args[1]: expected text, found a map",
		"args: [{{job_id}}]":        "put quotes around",
		"name: !x y":                "put quotes around",
		"args: [*.pt]":              "put quotes around",
		"env:\n\tA: b":              "f.yaml:2: this line is indented with a tab",
		"```yaml\nname: a\n```":     "f.yaml:1: this line is a Markdown code fence",
		"name:\u00a0a\nhold: true":  "f.yaml:1: this line holds a no-break space",
		"// why\n{\"name\": \"a\"}": "f.yaml:1: a comment starts with #",
		"env: [A=b]":                "env: expected a map of key: value, found a list",
		"env: {<<: a}":              "<< merges a map",
		"name: a\n---\nname: b":     "f.yaml:3: a second document",
		"free: &a {b: *a}":          "refers to a value that holds it",
		laughs:                      "aliases expand this file past the limit",

		"size: {gpus: 99999999999999999999}": "too large",
		nest("", 200):                        "more than 100 deep",
		nest("a", 200_000):                   "more than 100 deep",
		"a: &a " + nest("x", 60) + "\nb: " + nest("*a", 60): "more than 100 deep",
	} {
		if err := decode(text, &sample{}); !errors.Is(err, job.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func TestAssignment(t *testing.T) {
	var got sample
	for _, text := range []string{"name=[a: b", "env.a.b/c=x=y,z", "env.E=", "args=[a, 1.10]", "types.h100.80g.gpus=8", "free.a.b=2", "queue=q", "queue=null"} {
		n, err := Assignment(text, Fields(reflect.TypeFor[sample]()))
		if err == nil {
			err = new(Decoder).Decode(n, &got)
		}
		if err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
	want := sample{
		Common: &Common{}, Name: "[a: b", Env: map[string]string{"a.b/c": "x=y,z", "E": ""}, Args: []string{"a", "1.10"},
		Types: map[string]size{"h100.80g": {GPUs: 8}}, Free: map[string]any{"a": map[string]any{"b": int64(2)}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestSuggest(t *testing.T) {
	known := []string{"id", "name", "gpus", "cpus", "gpuType", "procsPerNode"}
	for word, want := range map[string]string{
		"gpu": "gpus", "anme": "name", "GPU_TYPE": "gpuType", "procs-per-node": "procsPerNode", "ix": "", "": "", "volumes": "",
	} {
		if got := Suggest(word, known); got != want {
			t.Errorf("%q: got %q, want %q", word, got, want)
		}
	}
}
