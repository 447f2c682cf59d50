package render

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
)

// QuotaUse returns the least that the job, or one of its trials, needs at once, under the names that a ResourceQuota has for it.
func (r *Job) QuotaUse() corev1.ResourceList {
	use := corev1.ResourceList{}
	for _, role := range r.Spec.ResolvedRoles() {
		count := role.Count
		if r.Spec.Nodes.Elastic() {
			count = min(count, r.Spec.Nodes.Min)
		}
		add := func(prefix corev1.ResourceName, amounts corev1.ResourceList) {
			for name, amount := range amounts {
				amount.Mul(int64(count))
				amount.Add(use[prefix+name])
				use[prefix+name] = amount
			}
		}
		each := r.requirements(*role.Resources)
		one := *quantity.NewQuantity(1, quantity.DecimalSI)
		add("", corev1.ResourceList{corev1.ResourcePods: one, "count/pods": one})
		add("requests.", each.Requests)
		add("limits.", each.Limits)
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		use[name] = use["requests."+name]
	}
	// A quota counts no limit on an extended resource.
	for name := range use {
		if strings.HasPrefix(string(name), "limits.") && strings.Contains(string(name), "/") {
			delete(use, name)
		}
	}
	return use
}
