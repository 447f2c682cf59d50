package causes

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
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
