package mergepatch

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

type object = map[string]any

const original = `{"metadata": {"labels": {"a": "1", "b": "2"}, "finalizers": ["a", "b"]}, "spec": {
	"containers": [
		{"name": "a", "image": "one", "args": ["x"], "env": [{"name": "a", "value": "1"}, {"name": "b", "value": "2"}, {"name": "c"}],
		 "ports": [{"containerPort": 1}], "securityContext": {"runAsUser": 9007199254740993}},
		{"name": "b", "image": "two", "env": [{"name": "c"}]}],
	"volumes": [{"name": "a", "configMap": {"name": "m", "items": [{"key": "k", "path": "p"}]}}, {"name": "b", "emptyDir": {}}],
	"tolerations": [{"key": "a"}]}}`

func decode[T any](t testing.TB, text []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// randomPatch puts directives only where the original has something, since elsewhere apimachinery drops the whole value.
func randomPatch(r *rand.Rand) object {
	some := func(fields object, order ...string) object {
		for _, name := range order {
			switch r.IntN(8) {
			case 0:
				fields[name] = nil
			case 1, 2, 3:
				delete(fields, name)
			}
		}
		return fields
	}
	named := func(directives bool, item func(name string) object) []any {
		list := []any{}
		for _, i := range r.Perm(5)[:r.IntN(5)] {
			name := string(rune('a' + i))
			fields := item(name)
			if directives && r.IntN(5) == 0 {
				fields = object{directive: "delete"}
			}
			fields["name"] = name
			list = append(list, fields)
		}
		if directives && r.IntN(10) == 0 {
			list = []any{object{directive: "replace"}, object{"name": "z"}}
		}
		return list
	}
	container := func(name string) object {
		return some(object{
			"image": "three", "args": []any{"y"}, "ports": []any{object{"containerPort": 1 + r.IntN(2), "name": "p"}},
			"securityContext": object{"privileged": true},
			"env":             named(name == "a", func(string) object { return some(object{"value": "9"}, "value") }),
		}, "image", "args", "ports", "securityContext", "env")
	}
	volume := func(string) object {
		return some(object{"emptyDir": object{"medium": "Memory"}, "configMap": object{"items": []any{object{"key": "q", "path": "r"}}}}, "emptyDir", "configMap")
	}
	labels := some(object{"a": "3", "c": "4"}, "a", "c")
	if how := r.IntN(8); how < 2 {
		labels = object{directive: []string{"replace", "delete"}[how], "d": "5"}
	}
	return object{
		"metadata": some(object{"labels": labels, "finalizers": []any{"c", "b"}}, "labels", "finalizers"),
		"spec": some(object{
			"containers": named(true, container), "initContainers": named(false, func(string) object { return container("") }),
			"volumes": named(true, volume), "tolerations": []any{object{"key": "b"}}, "hostNetwork": true,
		}, "containers", "initContainers", "volumes", "tolerations", "hostNetwork"),
	}
}

func TestAgreesWithKubernetes(t *testing.T) {
	pod := decode[corev1.PodTemplateSpec](t, []byte(original))
	for seed := range uint64(2000) {
		patch := randomPatch(rand.New(rand.NewPCG(seed, 0)))
		text, _ := json.Marshal(patch)
		theirs, err := strategicpatch.StrategicMergePatch([]byte(original), text, pod)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		got, err := Apply(pod, patch)
		if diff := cmp.Diff(decode[corev1.PodTemplateSpec](t, theirs), got); err != nil || diff != "" {
			t.Fatalf("%s: %v (-theirs +ours)\n%s", text, err, diff)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	pod := decode[corev1.PodTemplateSpec](t, []byte(original))
	for patch, want := range map[string]string{
		`{"containers": []}`:                           `unknown field "containers"`,
		`{"spec": {"containers": [{"image": "x"}]}}`:   "spec: containers: each item needs its name",
		`{"spec": {"$patch": "add"}}`:                  "replace or delete, not add",
		`{"spec": {"$retainKeys": ["containers"]}}`:    `unknown field "$retainKeys"`,
		`{"spec": {"containers": {"name": "single"}}}`: "spec.containers",
	} {
		if _, err := Apply(pod, decode[object](t, []byte(patch))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", patch, err, want)
		}
	}
}

func FuzzApplyLeavesTheOriginal(f *testing.F) {
	f.Add([]byte(original))
	f.Add([]byte(`{"spec": {"$patch": {}, "volumes": [{"name": [], "$patch": []}, 1]}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var patch object
		if json.Unmarshal(text, &patch) != nil {
			return
		}
		pod := decode[corev1.PodTemplateSpec](t, []byte(original))
		_, _ = Apply(pod, patch)
		if diff := cmp.Diff(decode[corev1.PodTemplateSpec](t, []byte(original)), pod); diff != "" {
			t.Error(diff)
		}
	})
}
