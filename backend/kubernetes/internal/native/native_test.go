package native

import (
	"errors"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

const nativeHead = "apiVersion: batch/v1\nkind: Job\n"

func TestReadNativeRefuses(t *testing.T) {
	for text, want := range map[string]string{
		nativeHead + "spec:\n  parallelism: $N\n  completions: ${M:-2}":            "j.yaml:4: parallelism needs a number and has the variable $N (so do others: ${M:-2})",
		nativeHead + "spec: {c: [{resources: {limits: {nvidia.com/gpu: $GPUS}}}]}": "nvidia.com/gpu needs a number and has the variable $GPUS",
		nativeHead + "metadata: {labels: {version: 2}}":                            "metadata.labels must map names to text",
		nativeHead + "metadata: {name: 7}":                                         "metadata.name must be text",
		nativeHead + "---\nname: x":                                                "j.yaml:4: this is no Kubernetes object",
		nativeHead + "kind: Job":                                                   "j.yaml:3",
		strings.Repeat(nativeHead+"---\n", 101):                                    "at most 100",
	} {
		_, err := Read(&job.Native{Source: "j.yaml", Data: []byte(text)})
		if !errors.Is(err, job.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func TestReadNativeLeavesVariablesInTextAndOpensLists(t *testing.T) {
	objects, err := Read(&job.Native{Data: []byte(`
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ConfigMap, data: {replicas: $N}}
- apiVersion: batch/v1
  kind: Job
  spec: {template: {metadata: {labels: {replicas: $N}}, spec: {containers: [{args: [--port=$PORT], env: [{name: port, value: $PORT}]}]}}}`)})
	if err != nil || len(objects) != 2 || objects[1].GetKind() != "Job" {
		t.Errorf("got %v, %v", objects, err)
	}
}

func FuzzReadNative(f *testing.F) {
	f.Add(nativeHead + "metadata: {labels: {a: b}}\nspec: {replicas: $N, limits: {cpu: 1}}")
	f.Add("kind: List\nitems: [1, {apiVersion: v1, kind: Secret, spec: []}]")
	f.Fuzz(func(t *testing.T, text string) {
		objects, err := Read(&job.Native{Data: []byte(text)})
		if err != nil && !errors.Is(err, job.ErrInvalid) {
			t.Errorf("an error of no kind: %v", err)
		}
		for _, o := range objects {
			if _, err := o.MarshalJSON(); err != nil {
				t.Error(err)
			}
		}
	})
}
