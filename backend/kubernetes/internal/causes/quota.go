package causes

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
)

// This file is about ResourceQuotas.

const (
	// AskForLess answers a job that is larger than a quota.
	AskForLess = "ask for less, or ask an administrator for a larger quota"
	// FreeObjects answers a full quota on the objects that jobs are made of.
	FreeObjects = "a job keeps its objects after it has ended, so remove old jobs with `stint rm` or `stint prune`, or ask for a larger quota"
)

// quotaRefusal matches the server's words, in which each list is like "cpu=2,pods=1".
var quotaRefusal = regexp.MustCompile(`exceeded quota: ([^,]+), requested: (\S+), used: \S+, limited: ([^\s:]+)`)

// amountOf returns 0 for what is not a quantity.
func amountOf(text string) float64 {
	amount, _ := quantity.ParseQuantity(text)
	return amount.AsApproximateFloat64()
}

func amountsOf(list string) corev1.ResourceList {
	amounts := corev1.ResourceList{}
	for item := range strings.SplitSeq(list, ",") {
		name, text, _ := strings.Cut(item, "=")
		if amount, err := quantity.ParseQuantity(text); err == nil {
			amounts[corev1.ResourceName(name)] = amount
		}
	}
	return amounts
}

// AboveQuota says what a refused pod needs more of than the quota has when nothing else runs, if anything.
func AboveQuota(message string) string {
	match := quotaRefusal.FindStringSubmatch(message)
	if match == nil {
		return ""
	}
	return Excess("each pod", amountsOf(match[2]), match[1], amountsOf(match[3]))
}

// Excess says what the subject needs more of than a quota's hard limits allow, if anything. Both lists use a quota's names.
func Excess(subject string, need corev1.ResourceList, quota string, hard corev1.ResourceList) string {
	for _, name := range slices.Sorted(maps.Keys(hard)) {
		if asked, most := need[name], hard[name]; asked.Cmp(most) > 0 {
			plain := corev1.ResourceName(strings.TrimPrefix(strings.TrimPrefix(strings.TrimPrefix(string(name), "requests."), "limits."), "count/"))
			return fmt.Sprintf("%s needs %s, and the namespace's quota %s allows %s in all (%s)",
				subject, Amount(plain, asked.AsApproximateFloat64()), quota, Amount(plain, most.AsApproximateFloat64()), name)
		}
	}
	return ""
}

// ObjectQuotaFix answers the refusal of an object, other than a pod, by a quota on their number.
func ObjectQuotaFix(message string) string {
	if match := quotaRefusal.FindStringSubmatch(message); match != nil {
		for name := range amountsOf(match[2]) {
			counted := strings.HasPrefix(string(name), "count/") && name != "count/pods"
			if counted || slices.Contains([]corev1.ResourceName{corev1.ResourceSecrets, corev1.ResourceConfigMaps, corev1.ResourceServices}, name) {
				return FreeObjects
			}
		}
	}
	return ""
}
