package limitrange

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestASizeIsMovedIntoTheRanges(t *testing.T) {
	size := Size{CPU: Amount{20, 1000, 200}, Memory: Amount{64 << 20, 512 << 20, 256 << 20}}
	for limits, want := range map[string]string{
		`[]`: "20m to 1, 64Mi to 512Mi",
		`[{type: Container, min: {cpu: 100m, memory: 1Gi}}]`:                                    "100m to 1, 1Gi to 1Gi",
		`[{type: Container, max: {cpu: 10m, memory: 128Mi}}]`:                                   "10m to 10m, 64Mi to 128Mi",
		`[{type: Container, maxLimitRequestRatio: {cpu: 3, memory: 1}}]`:                        "67m to 200m, 256Mi to 256Mi",
		`[{type: Container, min: {cpu: 300m}, maxLimitRequestRatio: {cpu: 1500m}}]`:             "300m to 450m, 64Mi to 512Mi",
		`[{type: Container, min: {cpu: 50m}, max: {cpu: 2}}, {type: Pod, min: {cpu: 70m}}]`:     "70m to 1, 64Mi to 512Mi",
		`[{type: Container, max: {cpu: 700m}}, {type: Container, max: {cpu: 500m}}]`:            "20m to 500m, 64Mi to 512Mi",
		`[{type: PersistentVolumeClaim, min: {storage: 1Gi}}, {type: Pod, max: {memory: 99M}}]`: "20m to 1, 64Mi to 99000000",
	} {
		var one corev1.LimitRange
		if err := yaml.Unmarshal([]byte(limits), &one.Spec.Limits); err != nil {
			t.Fatal(err)
		}
		fit := Ranges{&one}.ForPod(size)
		if got := fmt.Sprintf("%s to %s, %s to %s", fit.Requests.Cpu(), fit.Limits.Cpu(), fit.Requests.Memory(), fit.Limits.Memory()); got != want {
			t.Errorf("%s: got %s, want %s", limits, got, want)
		}
	}
}
