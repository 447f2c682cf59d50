package render

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

const unpatched = `{metadata: {labels: {a: "1"}}, spec: {containers: [{name: main, env: [{name: A, value: "1"}]}]}}`

func fromYAML[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestAPodPatchIsMerged(t *testing.T) {
	for name, test := range map[string]struct{ patch, want string }{
		"a list is merged by name, and the job's container stays first": {
			`spec: {containers: [{name: side}, {name: main, env: [{name: B, value: "2"}]}]}`,
			`{metadata: {labels: {a: "1"}}, spec: {containers: [{name: main, env: [{name: B, value: "2"}, {name: A, value: "1"}]}, {name: side}]}}`,
		},
		"an item is deleted": {
			`spec: {containers: [{name: main, env: [{name: A, $patch: delete}]}]}`,
			`{metadata: {labels: {a: "1"}}, spec: {containers: [{name: main, env: []}]}}`,
		},
		"a map is replaced, whether or not the pod had it": {
			`metadata: {labels: {$patch: replace, b: "2"}, annotations: {$patch: replace, c: "3"}}`,
			`{metadata: {labels: {b: "2"}, annotations: {c: "3"}}, spec: {containers: [{name: main, env: [{name: A, value: "1"}]}]}}`,
		},
	} {
		got, err := patchPod(fromYAML[corev1.PodTemplateSpec](t, unpatched), fromYAML[map[string]any](t, test.patch))
		if diff := cmp.Diff(fromYAML[corev1.PodTemplateSpec](t, test.want), got); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got)\n%s", name, err, diff)
		}
	}
}

func TestMistakesInAPodPatchAreNamed(t *testing.T) {
	for patch, want := range map[string]string{
		`containers: []`:                               `field "containers"`,
		`spec: {containers: [{image: x}]}`:             "merge key: name",
		`spec: {$patch: add}`:                          "unknown patch type: add",
		`spec: {containers: {name: single}}`:           "spec.containers",
		`spec: {containers: [{name: []}, {name: []}]}`: "wrong type",
	} {
		_, err := patchPod(fromYAML[corev1.PodTemplateSpec](t, unpatched), fromYAML[map[string]any](t, patch))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", patch, err, want)
		}
	}
}
