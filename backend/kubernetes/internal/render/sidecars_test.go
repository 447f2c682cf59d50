package render

import (
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestEachSidecarGetsACloserThatMaySignalIt(t *testing.T) {
	for pod, want := range map[string]map[int64]int{
		`{containers: [{name: main}, {name: a, securityContext: {runAsUser: 7}}]}`:                                                        {7: 1},
		`{containers: [{name: main}, {name: a, securityContext: {runAsUser: 7}}, {name: b}]}`:                                             {0: 2},
		`{securityContext: {runAsUser: 5}, containers: [{name: b}, {name: main}, {name: a, securityContext: {runAsUser: 7}}, {name: c}]}`: {5: 2, 7: 1},
	} {
		var spec corev1.PodSpec
		if err := yaml.Unmarshal([]byte(pod), &spec); err != nil {
			t.Fatal(err)
		}
		if got := SidecarUsers(&spec); !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", pod, got, want)
		}
	}
}
