package adsfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// project makes the current folder one with code in it.
func project(t *testing.T) string {
	t.Helper()
	t.Chdir(t.TempDir())
	dir, err := os.Getwd()
	err = errors.Join(err, os.Mkdir("code", 0o755))
	for name, text := range map[string]string{"train.py": "", "code.zip": "", "config.ini": "[main]\nregistry = iad.ocir.io/a/b\ntag = 2\n"} {
		err = errors.Join(err, os.WriteFile(name, []byte(text), 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func convert(text string) (spec job.Spec, notices string, err error) {
	docs, err := strictyaml.ParseAll("f", []byte(text))
	if err != nil || len(docs) == 0 {
		return spec, "", err
	}
	all, err := Convert("f", ".", docs[0], &spec)
	return spec, strings.Join(all, "\n"), err
}

func runtime(kind, keys string) string {
	return fmt.Sprintf("kind: job\nspec: {runtime: {type: %s, spec: {%s}}}", kind, keys)
}

func TestConvert(t *testing.T) {
	dir := project(t)
	code := filepath.Join(dir, "code")
	script := []job.Input{{Source: filepath.Join(dir, "train.py"), Dest: "train.py"}}
	for _, c := range []struct {
		text, notice string
		want         job.Spec
	}{{
		text: `kind: job
spec:
  name: run-${SEED}
  infrastructure:
    type: dataScienceJob
    spec:
      project_id: p
      shape_name: VM.Standard.E4.Flex
      shapeConfigDetails: {ocpus: 2, memory_in_gbs: 32}
      block_storage_size_in_GBs: 100
      storageMount: [{src: "oci://b@n", dest: d}]
      freeformTags: {replaced: x}
  runtime:
    type: script
    spec:
      script_path_uri: train.py
      conda: {type: published, uri: "oci://b@n/env", region: r}
      maximumRuntimeInMinutes: 90
      freeform_tags: {team: a}
      env: {SEED: 010, A: "${B}/$${B}/${NONE}/$5", B: "${SEED}", LIST: [1, a], NULL: }`,
		notice: "only on an OCI target: shape, block storage, conda pack, storage mounts, tags",
		want: job.Spec{
			Name: "run-010", Command: job.Args("python3", "train.py"), NoWorkdir: true, Inputs: script, Timeout: job.Duration(90 * time.Minute),
			Env: map[string]string{"SEED": "010", "A": "010/${B}/${NONE}/$5", "B": "010", "LIST": `[1,"a"]`, "NULL": ""},
			OCI: &job.OCI{
				Project: "p", Shape: "VM.Standard.E4.Flex", OCPUs: 2, MemoryGB: 32, BlockStorageGB: 100, Conda: "oci://b@n/env", CondaRegion: "r",
				Mounts: []job.OCIMount{{Source: "oci://b@n", Dest: "d"}}, FreeformTags: map[string]string{"team": "a"},
			},
		},
	}, {
		text:   runtime("python", `scriptPathURI: code/, entrypoint: code/a.py, pythonPath: [code/lib], outputDir: code/out, outputUri: "oci://b@n/o"`),
		notice: "starts in its copy of code",
		want: job.Spec{
			Command: job.Args("python3", "a.py"), Workdir: code, Python: &job.Python{Path: []string{"lib", "."}},
			OCI: &job.OCI{OutputDir: "out", OutputURI: "oci://b@n/o"},
		},
	}, {
		text: runtime("python", "scriptPathURI: code, workingDir: code/src, entrypoint: a.py, entryFunction: f, args: [--x, 1]"),
		want: job.Spec{
			Command: job.Args("--x", "1"), Workdir: code, Python: &job.Python{Function: "a.py:f", Path: []string{"src"}},
			Entrypoint: []string{"sh", "-c", `cd './src' && exec "$@"`, "workingDir"}, OCI: &job.OCI{},
		},
	}, {
		text: runtime("notebook", "source: code, entrypoint: a.ipynb, excludeTags: [x], outputURI: u"),
		want: job.Spec{Notebook: &job.Notebook{Path: "a.ipynb", ExcludeTags: []string{"x"}}, Workdir: code, OCI: &job.OCI{OutputURI: "u"}},
	}, {
		text: runtime("gitPython", "url: u, branch: b, commit: c, entrypoint: run.sh"),
		want: job.Spec{Command: job.Args("bash", "run.sh"), Git: &job.Git{URL: "u", Ref: "c"}, Python: &job.Python{Path: []string{"."}}, OCI: &job.OCI{}},
	}, {
		text:   runtime("container", `image: i, cmd: "a, b", replicas: 2`),
		notice: "own ENTRYPOINT",
		want: job.Spec{
			Command: job.Args("a", "b"), Image: "i", NoWorkdir: true, Nodes: job.Nodes{Min: 2, Max: 2}, Env: map[string]string{"NODE_COUNT": "2"}, OCI: &job.OCI{},
		},
	}, {
		text: `kind: distributed
spec:
  cluster:
    kind: TENSORFLOW
    spec:
      image: "@image"
      config: {env: [{name: A, value: 1}, {name: B, value: 1}]}
      main: {replicas: 2}
      ps: {replicas: 0, config: {env: [{name: B, value: 3}]}}
  runtime:
    spec:
    spec: {entryPoint: other.py, args: ["--a 'b c'"], kwargs: --d 1, env: [{name: A, value: 2}]}`,
		notice: `f:12: "spec" is given twice`,
		want: job.Spec{
			Command: job.Args("python3", "/code/other.py", "--a", "b c", "--d", "1"), Image: "iad.ocir.io/a/b:2", NoWorkdir: true, Framework: job.TensorFlow,
			Env: map[string]string{"A": "2", "B": "1", "OCI__CLUSTER_TYPE": "TENSORFLOW", "OCI__WORKER_COUNT": "0", "OCI__PS_COUNT": "1"},
			Roles: []job.Role{
				{Name: "main", Count: 1, Env: map[string]string{"OCI__MODE": "MAIN"}}, {Name: "ps", Count: 1, Env: map[string]string{"OCI__MODE": "PS", "B": "3"}},
			},
			OCI: &job.OCI{},
		},
	}} {
		got, notices, err := convert(c.text)
		if diff := cmp.Diff(c.want, got, cmpopts.EquateEmpty()); errors.Join(err, got.Validate()) != nil || diff != "" || !strings.Contains(notices, c.notice) {
			t.Errorf("%s\n%v, %v, notices %q\n%s", c.text, err, got.Validate(), notices, diff)
		}
	}
}

func TestRefusals(t *testing.T) {
	project(t)
	doubling := "A0: xxxxxxxxxxxxxxxx"
	for i := 1; i < 40; i++ {
		doubling += fmt.Sprintf(`, A%s: "${A%s}${A%[2]s}"`, strings.Repeat("0", i+1), strings.Repeat("0", i))
	}
	const main = "kind: distributed\nspec: {runtime: {spec: {entryPoint: a.py}}, cluster: "
	for text, want := range map[string]string{
		"kind: job":                                                      "needs a spec",
		runtime("pyTorchDistributed", ""):                                "stint reads container, script",
		runtime("python", "scriptPathURI: gone.py"):                      "f:2: gone.py does not exist",
		runtime("python", "scriptPathURI: code.zip"):                     "needs an entrypoint",
		runtime("python", "scriptPath: train.py"):                        `did you mean "scriptPathURI"`,
		runtime("script", "scriptPathURI: train.py, conda: {slug: a}"):   "conda needs type",
		runtime("gitPython", "url: u, gitSecretId: s"):                   "--git-secret",
		runtime("notebook", "source: code, notebookEncoding: cp1252"):    "as UTF-8",
		runtime("container", `image: i, env: {A: "${B}", B: "${A}"}`):    "refers to itself",
		runtime("container", "image: i, env: {"+doubling+"}"):            "past the limit",
		"kind: job\nspec: {infrastructure: {type: dataFlow}}":            "only dataScienceJob",
		main + "{kind: ray, spec: {main: {}}}}":                          `of kind "ray"`,
		main + "{kind: dask, spec: {main: {}, certificate: {cert: a}}}}": "TLS",
	} {
		if _, _, err := convert(text); !errors.Is(err, job.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %q", text, err, want)
		}
	}
}

// Published examples name files that are not there, and that is the only reason to refuse one.
func TestPublishedExamples(t *testing.T) {
	files, _ := filepath.Glob(filepath.Join(os.Getenv("STINT_CORPUS"), "oci", "*.yaml"))
	if len(files) == 0 {
		t.Skip("STINT_CORPUS does not name a folder with ADS files in oci/")
	}
	project(t)
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		spec, _, err := convert(string(text))
		if err == nil {
			err = spec.Validate()
		}
		if err != nil && !regexp.MustCompile(`path/to/\S+ does not exist`).MatchString(err.Error()) {
			t.Errorf("%s: %v", file, err)
		}
	}
}

func FuzzConvert(f *testing.F) {
	f.Add(runtime("container", `image: i, cmd: "a,b", env: {A: "${B}$$", B: [1]}`))
	f.Add(runtime("python", `scriptPathURI: "https://h/a.zip", entrypoint: a.py, workingDir: w, outputDir: o, outputUri: u, conda: {type: service, slug: s}`))
	f.Add(runtime("notebook", `source: ., entrypoint: a.ipynb, env: [{name: A, value: b}], maximum_runtime_in_minutes: 5`))
	f.Add(runtime("gitPython", `url: u, entrypoint: a.py, entryFunction: f, pythonPath: [p]`))
	f.Add("kind: job\nspec: {name: $A, infrastructure: {spec: {shapeConfigDetails: {ocpus: 1}, storageMount: [{src: a, dest: b}]}}, runtime: {type: script, spec: {scriptPathURI: 'oci://b@n/a.sh'}}}")
	f.Add("kind: distributed\nspec: {runtime: {spec: {entryPoint: a.py, args: ['a \"b\"']}}, cluster: {kind: dask, spec: {main: {}, worker: {replicas: 2, config: {env: {A: b}}}}}}")
	f.Fuzz(func(t *testing.T, text string) {
		spec, _, err := convert(text)
		if err == nil {
			err = spec.Validate()
		}
		if err == nil {
			_, err = json.Marshal(spec)
		}
		if err != nil && !errors.Is(err, job.ErrInvalid) {
			t.Errorf("an error of no kind: %v", err)
		}
	})
}

func FuzzVariablesAreExpandedOnce(f *testing.F) {
	f.Add("${B}$$ ${A} $")
	f.Fuzz(func(t *testing.T, text string) {
		escaped := strings.ReplaceAll(text, "$", "$$")
		e := expander{raw: map[string]string{"A": escaped + "${B}", "B": escaped}, done: map[string]string{}}
		if got, err := e.value("A", 0); err != nil || got != text+text {
			t.Errorf("%q became %q (%v)", e.raw, got, err)
		}
	})
}
