package render

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/agentparts"
)

// A dry run has no agents, so the golden files do not show this.
func TestEveryPartOfEachAgentIsMounted(t *testing.T) {
	const mounts = `containers: [{volumeMounts: [{name: stint-in, mountPath: /stint/in, readOnly: true}, {name: stint-work, mountPath: /stint/work}]}]`
	amd := &agentparts.Agent{Arch: "amd64", Name: "amd", Count: 2}
	arm := &agentparts.Agent{Arch: "arm64", Name: "arm", Count: 1}
	for name, test := range map[string]struct {
		agents []*agentparts.Agent
		want   string
	}{
		"both architectures": {[]*agentparts.Agent{amd, arm}, `
volumes:
- {name: stint-in, projected: {sources: [{configMap: {name: amd-0}}, {configMap: {name: amd-1}}, {configMap: {name: arm-0}}]}}
- {name: stint-work, emptyDir: {}}`},
		"one architecture": {[]*agentparts.Agent{arm}, `
nodeSelector: {kubernetes.io/arch: arm64}
volumes:
- {name: stint-in, projected: {sources: [{configMap: {name: arm-0}}]}}
- {name: stint-work, emptyDir: {}}`},
	} {
		got := corev1.PodSpec{Containers: make([]corev1.Container, 1)}
		mountAgent(&got, test.agents)
		if diff := cmp.Diff(fromYAML[corev1.PodSpec](t, mounts+test.want), got); diff != "" {
			t.Errorf("%s (-want +got)\n%s", name, diff)
		}
	}
}
