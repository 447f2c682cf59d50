package causes

import (
	"slices"
	"strings"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
)

// settingsByRefusal pairs the words of the API server's own admission plugins with the setting that answers them.
var settingsByRefusal = []struct{ words, fix string }{
	{"must be less than or equal to cpu limit", "set kubernetes.cpuLimit to at least --cpus, since a LimitRange may give a lower limit by default"},
	{"must be less than or equal to memory limit", "set kubernetes.memoryLimit to at least --memory"},
	{"minimum cpu usage per", "raise --cpus"},
	{"minimum memory usage per", "raise --memory"},
	{"minimum ephemeral-storage usage per", "raise --disk"},
	{"maximum cpu usage per", "keep --cpus and kubernetes.cpuLimit within that maximum"},
	{"maximum memory usage per", "keep --memory and kubernetes.memoryLimit within that maximum"},
	{"maximum ephemeral-storage usage per", "lower --disk"},
	{"cpu max limit to request ratio", "set kubernetes.cpuLimit within that ratio of --cpus"},
	{"memory max limit to request ratio", "set kubernetes.memoryLimit within that ratio of --memory"},
	{"no PriorityClass with name", "correct kubernetes.priorityClass: `kubectl get priorityclasses` shows the classes"},
	{"error looking up service account", "correct kubernetes.serviceAccount: `kubectl get serviceaccounts` shows the accounts"},
	{"violates PodSecurity", "set kubernetes.runAsUser, and drop host mounts and namespaces"},
}

// RefusalFix names the settings that would get a job's pod past a refusal, if they are known.
func RefusalFix(message string) string {
	var fixes []string
	for _, known := range settingsByRefusal {
		if strings.Contains(message, known.words) {
			fixes = append(fixes, known.fix)
		}
	}
	fixes = append(fixes, quotaFix(message), PolicyFix(message))
	return strings.Join(slices.DeleteFunc(fixes, func(fix string) bool { return fix == "" }), "; ")
}

// quotaFix answers a quota that counts something which the pod leaves out: "must specify limits.cpu for: main; memory for: main".
func quotaFix(message string) string {
	_, missing, _ := strings.Cut(message, "must specify")
	missing = strings.NewReplacer("limits.cpu", "limit", "limits.memory", "memory").Replace(missing)
	var settings []string
	for _, pair := range [][2]string{{"cpu for:", "--cpus"}, {"memory for:", "--memory"}, {"limit for:", "kubernetes.cpuLimit"}} {
		if strings.Contains(missing, pair[0]) {
			settings = append(settings, pair[1])
		}
	}
	if len(settings) == 0 {
		return ""
	}
	return "set " + strings.Join(settings, " and ") + ", which the namespace's quota counts"
}

// PolicyFix answers a site's own policy, as far as its words show what it wants.
func PolicyFix(message string) string {
	if !strings.Contains(message, "ValidatingAdmissionPolicy") && !strings.Contains(message, "admission webhook") {
		return ""
	}
	for _, what := range []string{"label", "annotation"} {
		if strings.Contains(strings.ToLower(message), what) {
			return "put the " + what + " under kubernetes." + what + "s in the target's defaults"
		}
	}
	return ""
}

// ClaimFix answers a message that says that a pod's user may not write to a claim.
func ClaimFix(message string) string {
	if !strings.Contains(message, layout.ClaimsDir+"/") || !strings.Contains(message, "permission denied") {
		return ""
	}
	return "give the claim to a group of the pod's with kubernetes.podPatch {spec: {securityContext: {fsGroup: GROUP, fsGroupChangePolicy: OnRootMismatch}}}, " +
		"or set kubernetes.runAsUser to its owner"
}
