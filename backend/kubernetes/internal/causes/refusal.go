package causes

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/job"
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
	for _, match := range ratioRefusal.FindAllStringSubmatch(message, -1) {
		fixes = append(fixes, ratioFix(match[1], match[2]))
	}
	fixes = append(fixes, quotaFix(message), PolicyFix(message))
	return strings.Join(slices.DeleteFunc(fixes, func(fix string) bool { return fix == "" }), "; ")
}

var ratioRefusal = regexp.MustCompile(`(cpu|memory) max limit to request ratio per \w+ is ([\d.]+m?)`)

func ratioFix(resource, ratio string) string {
	times := strconv.FormatFloat(amountOf(ratio), 'g', 6, 64)
	flag := map[string]string{"cpu": "--cpus", "memory": "--memory"}[resource]
	return fmt.Sprintf("set both %s and kubernetes.%sLimit, with the limit at most %s times %[1]s", flag, resource, times)
}

// refusalSubject matches the words in which the server names the object that it refuses.
var refusalSubject = regexp.MustCompile(`^.*?"[^"]*" is forbidden: `)

// WithoutSubject drops from a refusal the name of the object, which is new at each try.
func WithoutSubject(message string) string { return refusalSubject.ReplaceAllString(message, "") }

// OfRefusal explains the warning of a controller that could not create a pod.
func OfRefusal(message string) job.Cause {
	cause := job.Cause{Reason: PodRefused, Message: message, Fix: RefusalFix(message), Permanent: strings.Contains(message, "violates PodSecurity")}
	if why := WithoutSubject(message); why != message {
		cause.Message = "its pod is refused: " + why
	}
	if excess := AboveQuota(message); excess != "" {
		return job.Cause{Reason: job.ReasonCannotFit, Permanent: true, Message: "it can never fit: " + excess, Fix: AskForLess}
	}
	if strings.Contains(message, "exceeded quota") {
		cause.Reason = job.ReasonQuota
		cause.Fix = "wait for other pods in the namespace to end, or ask for less"
	}
	return cause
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
