package render

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/agentparts"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/limitrange"
	"github.com/stintml/stint/job"
)

const (
	helperLifetime = 24 * time.Hour
	sessionPipe    = layout.WorkDir + "/session"
)

// HelperSession returns the command that serves a location's files from a helper pod.
func HelperSession(l layout.Location) []string {
	return []string{"sh", "-c", helperSessionScript, "stint", l.InPod()}
}

// The helper's main process reads a named pipe that its one session holds open. So the pod
// ends when its client exits or dies, and after two minutes if no client connects.
const (
	helperScript = `trap 'exit 0' TERM
` + unpackScript + `mkfifo ` + sessionPipe + `
(sleep 120; : >` + sessionPipe + `) &
cat ` + sessionPipe + ` & wait $!`
	helperSessionScript = `until [ -p ` + sessionPipe + ` ]; do sleep 0.05 2>/dev/null || sleep 1; done
exec ` + layout.AgentPath + ` serve "$1" 3>` + sessionPipe
)

// helperOptions returns the options of a job that its helper needs in order to start and to read the job's files.
func helperOptions(o job.Kubernetes) *job.Kubernetes {
	meta := SiteMeta(o)
	shared := &job.Kubernetes{
		Labels: meta.Labels, Annotations: meta.Annotations,
		ServiceAccount: o.ServiceAccount, Tolerations: o.Tolerations, RunAsUser: o.RunAsUser,
		ImagePullPolicy: o.ImagePullPolicy, ImagePullSecrets: o.ImagePullSecrets,
	}
	if arch := o.NodeSelector[corev1.LabelArchStable]; arch != "" {
		shared.NodeSelector = map[string]string{corev1.LabelArchStable: arch}
	}
	if patch, ok := o.PodPatch["spec"].(kube.Fields); ok && patch["securityContext"] != nil {
		shared.PodPatch = kube.Fields{"spec": kube.Fields{"securityContext": patch["securityContext"]}}
	}
	return shared
}

// idleSize is for a container that must fit wherever there is any room.
var idleSize = limitrange.Size{
	CPU:    limitrange.Amount{Limit: 100, LeastLimit: 100},
	Memory: limitrange.Amount{Limit: 64 << 20, LeastLimit: 64 << 20},
}

// HelperSizes returns the sizes to try for a helper: one that copies files quickly, and one for a quota that is nearly full.
func HelperSizes(ranges limitrange.Ranges) []corev1.ResourceRequirements {
	quick := limitrange.Size{
		CPU:    limitrange.Amount{Request: 20, Limit: 1000, LeastLimit: 400},
		Memory: limitrange.Amount{Request: 64 << 20, Limit: 512 << 20, LeastLimit: 256 << 20},
	}
	return []corev1.ResourceRequirements{ranges.ForPod(quick), ranges.ForPod(idleSize)}
}

// HelperPod returns a pod that mounts a claim and waits for [HelperSession]. It still needs one of the [HelperSizes].
func HelperPod(target Target, l layout.Location, image string, options job.Kubernetes, agents []*agentparts.Agent, restricted bool) (*corev1.Pod, error) {
	options = *helperOptions(options)
	template := corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		RestartPolicy:                 corev1.RestartPolicyNever,
		TerminationGracePeriodSeconds: new(int64(1)),
		ActiveDeadlineSeconds:         new(int64(helperLifetime.Seconds())),
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		ServiceAccountName:            options.ServiceAccount,
		NodeSelector:                  options.NodeSelector,
		ImagePullSecrets:              references(options.ImagePullSecrets),
		Tolerations:                   tolerations(options.Tolerations),
		Containers: []corev1.Container{{
			Name: layout.MainContainer, Image: image, ImagePullPolicy: corev1.PullPolicy(options.ImagePullPolicy),
			Command:                  []string{"sh", "-c", helperScript},
			Env:                      []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"}},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
	}}
	spec := &template.Spec
	mountAgent(spec, agents)
	mountClaim(spec, l)
	chooseUser(spec, target, options, restricted)
	template, err := patchPod(template, options.PodPatch)
	meta := SiteMeta(options)
	meta.Labels[layout.LabelManagedBy] = layout.ManagedBy
	meta.Labels[layout.LabelPart] = layout.PartHelper
	return &corev1.Pod{ObjectMeta: meta, Spec: template.Spec}, err
}
