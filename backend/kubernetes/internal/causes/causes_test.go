package causes

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
)

func TestAnImageThatCannotBePulledIsToldOnce(t *testing.T) {
	const pulling = `failed to pull and unpack image "docker.io/library/pyton:3": failed to resolve reference "docker.io/library/pyton:3": `
	for why, permanent := range map[string]bool{"pull access denied, repository does not exist": true, "failed to do request: i/o timeout": false} {
		for reason, message := range map[string]string{"ErrImagePull": pulling + why, "ImagePullBackOff": `Back-off pulling image "pyton:3": ErrImagePull: ` + pulling + why} {
			cause := ofImage("pyton:3", &corev1.ContainerStateWaiting{Reason: reason, Message: message})
			if cause.Message != "image pyton:3 cannot be pulled: "+why || cause.Permanent != permanent {
				t.Errorf("%s: got %+v", reason, cause)
			}
		}
	}
}

func TestTheSchedulersAsidesAreDropped(t *testing.T) {
	const why = "0/1 nodes are available: 1 Insufficient cpu."
	cause := OfPod(kube.Pod{Pod: &corev1.Pod{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: why + " no new claims to deallocate, preemption: 0/1 nodes are available",
	}}}}})
	if !strings.HasSuffix(cause.Message, why) {
		t.Errorf("got %q", cause.Message)
	}
}
