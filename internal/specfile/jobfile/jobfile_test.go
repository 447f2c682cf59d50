package jobfile

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func loadText(text string) (job.Spec, error) {
	spec, _, err := Load("-", Options{Stdin: strings.NewReader(text)})
	return spec, err
}

func TestShorthandsAndPaths(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("HOME", "/home/me")
	write(t, dir, "trials.csv", "seed\n1\n")
	got, _, err := Load(write(t, dir, "job.yaml", `
version: 1
x-big: &big {gpus: 8}
command: [python3, train.py, --lr, 1e-3]
workdir: src
envFiles: a.env
secretFiles: [~/b.env, /c.env]
inputs: [data, "s3://b/k:in", {source: ~/x, dest: y}]
git: git@host:me/repo.git@v1
notebook: a.ipynb
keep: out/**
nodes: 2:4
priority: 0
timeout: 90
roles:
  worker: {count: 2, resources: *big, command: echo hi}
  ps: 3
  evaluator:
sweep:
  grid: {z: [1e-5, 010], a.b: no}
  trials: trials.csv
  maxParallel: 2
`), Options{})
	want := job.Spec{
		Command: job.Args("python3", "train.py", "--lr", "1e-3"),
		Workdir: filepath.Join(dir, "src"), EnvFiles: []string{filepath.Join(dir, "a.env")}, SecretFiles: []string{"/home/me/b.env", "/c.env"},
		Inputs: []job.Input{{Source: "data"}, {Source: "s3://b/k", Dest: "in"}, {Source: "/home/me/x", Dest: "y"}},
		Git:    &job.Git{URL: "git@host:me/repo.git", Ref: "v1"}, Notebook: &job.Notebook{Path: "a.ipynb"}, Keep: []string{"out/**"},
		Nodes: job.Nodes{Min: 2, Max: 4}, Priority: new(0), Timeout: job.Duration(90 * time.Second),
		Roles: []job.Role{
			{Name: "worker", Count: 2, Resources: &job.Resources{GPUs: 8}, Command: job.Script("echo hi")}, {Name: "ps", Count: 3}, {Name: "evaluator"},
		},
		Sweep: &job.Sweep{
			Grid:   []job.Axis{{Key: "z", Values: []string{"1e-5", "010"}}, {Key: "a.b", Values: []string{"no"}}},
			Trials: []map[string]string{{"seed": "1"}}, MaxParallel: 2,
		},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestTargetOverFileOverDefaults(t *testing.T) {
	newBase := func() job.Spec {
		return job.Spec{Image: "base", Queue: "q", EnvFiles: []string{"kept.env"}, Env: map[string]string{"A": "base"}, Roles: []job.Role{{Name: "ps"}}}
	}
	base := newBase()
	got, _, err := Load(write(t, t.TempDir(), "job.yaml", `
targets:
  here: {image: null, env: {C: target}, roles: {ps: null, worker: 4}}
  there: {queue: other, sweep: {trials: only-there.csv}}
env: {B: file, C: file}
roles: {worker: {count: 2, env: {W: 1}}}
`), Options{Target: "here", Base: base})
	want := job.Spec{
		Queue: "q", EnvFiles: []string{"kept.env"}, Env: map[string]string{"A": "base", "B": "file", "C": "target"},
		Roles: []job.Role{{Name: "worker", Count: 4, Env: map[string]string{"W": "1"}}},
	}
	if diff := cmp.Diff(want, got) + cmp.Diff(newBase(), base); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestOverridesForANearlyEqualNameAreNoticed(t *testing.T) {
	for target, want := range map[string]int{"cluster": 1, "clustr": 0, "local": 0} {
		_, notices, err := Load("-", Options{Target: target, Stdin: strings.NewReader("targets: {clustr: {nodes: 2}}")})
		if err != nil || len(notices) != want {
			t.Errorf("%s: %v, notices %q", target, err, notices)
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing":                          "stdin is empty",
		"version: 2\nnewer: 1":               "stdin:1: this file has version 2",
		"python3 train.py":                   "expected a map",
		"kind: job\ncommand: a":              `stdin:1: unknown field "kind" (did you mean "kubernetes.kind"?)`,
		"kind: Job\nspec: {}":                `stdin:1: a Kubernetes manifest needs an apiVersion, and an ADS file is one document of kind job or distributed`,
		"name: a\ngpus: 1":                   `stdin:2: unknown field "gpus" (did you mean "resources.gpus"?)`,
		"targets:\n  other:\n    nodse: 2":   `stdin:3: unknown field "nodse" (did you mean "nodes"?)`,
		"targets: {a: {nodes: 0}}":           "stdin:1: targets.a.nodes: ",
		"command: {a: b}":                    "expected a list of arguments or a script",
		"roles: [{name: ps, count: 0}]":      "a count of 1 or more",
		"roles: {ps: 0}":                     "roles.ps: a role needs a count of 1 or more",
		"roles: {ps: {name: worker}}":        "cannot have another name",
		"sweep: {trials: /no/such/file.csv}": "stdin:1: sweep: cannot read /no/such/file.csv",
	} {
		if _, err := loadText(text); !errors.Is(err, job.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestNativeFormatsPassThrough(t *testing.T) {
	for text, want := range map[string]job.NativeFormat{
		"apiVersion: batch/v1\nkind: Job\n---\napiVersion: v1\nkind: Service\n": job.NativeKubernetes,
		`{"AlgorithmSpecification": {}}`:                                        job.NativeSageMaker,
	} {
		spec, err := loadText("\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"))
		if diff := cmp.Diff(&job.Native{Format: want, Source: "stdin", Data: []byte(text)}, spec.Native); err != nil || diff != "" {
			t.Errorf("%v\n%s", err, diff)
		}
	}
}

func TestSet(t *testing.T) {
	spec := job.Spec{Image: "old", Resources: job.Resources{GPUType: "t4"}, Roles: []job.Role{{Name: "worker", Image: "i"}}}
	for _, text := range []string{"image=null", "resources.gpuType=null", "env.A=null", "resources.gpus=2", "roles.worker.count=3", "roles.ps=1", "sweep.grid.model.lr=[1e-3, 0.10]", "labels.a.b/c=no", "command=echo a: b", "priority=0"} {
		if err := Set(&spec, text); err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
	for text, want := range map[string]string{
		"resources.gpu=1": `unknown field "gpu" (did you mean "gpus"?)`, "resources={gpus: 9, cpus: x}": "resources.cpus: expected a number", "name": `"name" is not a setting`,
	} {
		if err := Set(&spec, text); !errors.Is(err, job.ErrInvalid) || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
	want := job.Spec{
		Resources: job.Resources{GPUs: 2}, Roles: []job.Role{{Name: "worker", Image: "i", Count: 3}, {Name: "ps", Count: 1}},
		Sweep:  &job.Sweep{Grid: []job.Axis{{Key: "model.lr", Values: []string{"1e-3", "0.10"}}}},
		Labels: map[string]string{"a.b/c": "no"}, Command: job.Script("echo a: b"), Priority: new(0), Env: map[string]string{"A": "null"},
	}
	if diff := cmp.Diff(want, spec); diff != "" {
		t.Error(diff)
	}
}

func TestASpecPrintedAsJSONLoadsAgain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := job.Spec{
			Name:      rapid.String().Draw(t, "name"),
			Command:   job.Args(rapid.SliceOf(rapid.String()).Draw(t, "args")...),
			Env:       rapid.MapOf(rapid.String(), rapid.String()).Draw(t, "env"),
			Resources: job.Resources{CPUs: rapid.Float64Range(0, 1e6).Draw(t, "cpus"), Memory: job.Bytes(rapid.Int64Range(0, 1<<50).Draw(t, "memory"))},
			Roles:     []job.Role{{Name: "worker", Count: rapid.IntRange(1, 9).Draw(t, "count")}},
		}
		text, _ := json.Marshal(want)
		got, err := loadText(string(text))
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Fatalf("%v\n%s", err, diff)
		}
	})
}

func TestTrialFiles(t *testing.T) {
	dir := t.TempDir()
	want := []map[string]string{{"lr": "1e-5", "tag": "a,b"}, {"lr": "0.10", "tag": "no"}}
	for name, text := range map[string]string{
		"list.yaml":     "- {lr: 1e-5, tag: 'a,b'}\n- lr: 0.10\n  tag: no\n",
		"list.json":     `[{"lr": 1e-5, "tag": "a,b"}, {"lr": 0.10, "tag": "no"}]`,
		"lines.jsonl":   "{\"lr\": 1e-5, \"tag\": \"a,b\"}\r\n\r\n{\"lr\": 0.10, \"tag\": \"no\"}\r\n",
		"plain.csv":     "\uFEFFlr, tag\r\n1e-5, \"a,b\"\r\n\r\n0.10, no\r\n,\r\n",
		"semicolon.CSV": "sep=;\nlr;tag;\n1e-5;a,b;\n0.10;no;\n",
		"pandas.csv":    ",lr,tag\n0,1e-5,\"a,b\"\n1,0.10,no\n",
		"tabs.tsv":      "lr\ttag\n1e-5\ta,b\n0.10\tno",
	} {
		got, err := LoadTrials(write(t, dir, name, text))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
	for _, c := range []struct{ name, text, want string }{
		{"t.csv", "lr\n", "holds no trials"},
		{"t.csv", "a,b\n1,2\n3\n", "t.csv:3: this row has 1 values"},
		{"t.csv", "lr,batch\n-,samples\n0.1,32\n", `t.csv:2: lr is "-" here`},
		{"t.csv", "model,time\n\n,(s)\nvit,3\n", `t.csv:3: time is "(s)" here`},
		{"t.csv", "Experiments\nlr\n0.1\n0.2\n", `t.csv:2: Experiments is "lr" here`},
		{"t.csv", "model,n\nvit,1\nbert,2\nTotal,3\n", `t.csv:4: this row says "Total"`},
		{"t.csv", "a,a\n1,2\n", `two columns are named "a"`},
		{"t.csv", "0.1,32\n0.2,64\n", "first row must name the keys"},
		{"t.csv", "# note\na,b\n#fff,1\n#DIV/0!,2\n", "t.csv:4: a is #DIV/0!"},
		{"t.jsonl", "{\"a\": NaN}\n{\"a\": 1}", "t.jsonl:1: this is not valid JSON: invalid character 'N'"},
		{"t.csv", "a;b\n0,1;2\n", "decimal comma"},
		{"t.csv", "a\n" + strings.Repeat("1\n", job.MaxTrials+1), "more than 10000 trials"},
		{"t.jsonl", "{\"a\": 1}\n{\"a\": [2]}\n", "t.jsonl:2: a: expected text"},
		{"t.jsonl", "{\"a\": 1}\n{\"a\": ", "t.jsonl:2: the JSON ends too early"},
		{"t.txt", "a,b\n1,2\n", "ends in .csv"},
	} {
		if _, err := parseTrials(c.name, []byte(c.text)); !errors.Is(err, job.ErrInvalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.40q: got %v, want %q", c.text, err, c.want)
		}
	}
}

func TestAWordAmongNumbersCanBeATrial(t *testing.T) {
	for _, text := range []string{"depth\nNone\n3\n5\n", "lr,n\nfast,1\n0.1,2\n0.2,3\n", "n\n1\nmany\n3\n", "model,size\nbert,base\ngpt,2\n", "a,b\nx,\ny,1\nz,2\n"} {
		if trials, err := parseTrials("t.csv", []byte(text)); err != nil || len(trials) != strings.Count(text, "\n")-1 {
			t.Errorf("%q: got %v, %v", text, trials, err)
		}
	}
}

func TestSchemaHasEveryKey(t *testing.T) {
	var schema struct {
		Properties map[string]struct{ Description string }
	}
	if err := json.Unmarshal(Schema(), &schema); err != nil {
		t.Fatal(err)
	}
	for _, f := range append(strictyaml.Fields(reflect.TypeFor[job.Spec]()), strictyaml.Fields(reflect.TypeFor[header]())...) {
		if _, ok := schema.Properties[f.Key]; !ok {
			t.Errorf("no %s", f.Key)
		}
	}
	if got := schema.Properties["keep"].Description; !strings.HasPrefix(got, "`keep` ") {
		t.Errorf("keep is described as %q", got)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add("command: [a]\nroles: {ps: 1}\ninputs: [a:b]\ntargets: {x: {sweep: {grid: {a: [1]}}}}")
	f.Add("kind: job\nspec: {runtime: {type: python, spec: {scriptPathURI: a.py, env: {A: $B}}}}")
	f.Add("command: a\nsweep: {grid: {a: [1, 2], b: c}}\nwatchdog: [{pattern: (a), max: 1}]\nretry: {rules: [{action: stop}]}")
	f.Add("kubernetes.podPatch={a: [1]}")
	starters, _ := filepath.Glob("../../cli/templates/starters/*/job.yaml")
	for _, name := range starters {
		text, _ := os.ReadFile(name)
		f.Add(regexp.MustCompile(`(?m)^#.*\n`).ReplaceAllString(string(text), ""))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "trials") {
			t.Skip("it could name any file")
		}
		_ = Set(&job.Spec{}, text)
		spec, err := loadText(text)
		if err != nil && !errors.Is(err, job.ErrInvalid) {
			t.Errorf("an error of no kind: %v", err)
		}
		if err != nil || spec.Validate() != nil || spec.Native != nil {
			return
		}
		// What is stored with a job is itself a job file.
		stored, err := json.Marshal(spec)
		if err != nil {
			t.Fatal(err)
		}
		back, err := loadText(string(stored))
		if again, _ := json.Marshal(back); err != nil || string(again) != string(stored) {
			t.Errorf("%s is read back as %s (%v)", stored, again, err)
		}
	})
}

func FuzzTrials(f *testing.F) {
	f.Add("a;b\n1;\"2\"\n")
	f.Add("{\"a\": 1}\n{\"a\": 2}")
	f.Add("sep=|\n# note\n|a|b||\n0|x|y\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range []string{"t.csv", "t.yaml"} {
			if trials, err := parseTrials(name, []byte(text)); (err == nil) == (len(trials) == 0) {
				t.Errorf("%s: %v, %v", name, trials, err)
			}
		}
		value := "<" + strings.ReplaceAll(text, "\r", "") + ">"
		table := "a,b\n1,\"" + strings.ReplaceAll(value, `"`, `""`) + "\"\n"
		if trials, err := parseTrials("t.csv", []byte(table)); err != nil || len(trials) != 1 || trials[0]["b"] != value {
			t.Errorf("%q is read as %q (%v)", table, trials, err)
		}
	})
}
