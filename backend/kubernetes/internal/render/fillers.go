package render

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/internal/protocol/plan"
)

// SucceedFrom makes the pods with this index or a higher one succeed at once, with no agent.
func SucceedFrom(pod *corev1.PodSpec, index int) {
	script := &pod.Containers[0].Command[2]
	*script = strings.Replace(*script, runScript, fmt.Sprintf("[ \"$%s\" -lt %d ] || exit 0\n", plan.EnvPodIndex, index)+runScript, 1)
}
