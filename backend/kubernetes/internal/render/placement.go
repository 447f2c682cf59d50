package render

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
)

// staysPut keeps Karpenter and the cluster autoscaler from evicting a pod to pack the nodes more tightly.
var staysPut = map[string]string{
	"karpenter.sh/do-not-disrupt":                    "true",
	"cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}

// placeWithClaims keeps the pods of all jobs that mount a ReadWriteOnce claim on one node. The scheduler does not
// do that by itself, and a pod on another node would hold its GPUs while it waits for the volume.
func (r *Job) placeWithClaims(pod *corev1.PodTemplateSpec) {
	if len(r.OneNodeClaims) == 0 {
		return
	}
	together := new(corev1.PodAffinity)
	for _, claim := range r.OneNodeClaims {
		label := layout.ClaimLabel(claim)
		pod.Labels[label] = "true"
		// The first such pod may go anywhere, since it matches the term itself.
		together.RequiredDuringSchedulingIgnoredDuringExecution = append(together.RequiredDuringSchedulingIgnoredDuringExecution, corev1.PodAffinityTerm{
			TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{label: "true"}},
		})
	}
	pod.Spec.Affinity = &corev1.Affinity{PodAffinity: together}
}

// PlaceBeside sends a pod to the node of another, whose taints it then tolerates too.
func PlaceBeside(pod, other *corev1.Pod) {
	node := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{other.Spec.NodeName}}
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{node}}},
	}}}
	pod.Spec.Tolerations = append(pod.Spec.Tolerations, other.Spec.Tolerations...)
}
