// Package marker defines the pod that keeps a Kubernetes job off a faulty node.
//
// A running job's pod template cannot be changed. But the scheduler also honours the anti-affinity of the pods that are
// already on a node, so an idle pod there keeps the job's pods away, whichever controller makes them. The agent or
// the client creates it, whichever is first. It is plain JSON, since the agent has no room for Kubernetes' types.
package marker

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

const (
	// Lifetime is how long a marker stays, since it also keeps an autoscaler from removing the node.
	Lifetime = time.Hour
	// Label is on a marker. Its value is the job's submission.
	Label = "stintml.github.io/avoids"
	// SubmissionLabel is on the pods that a marker keeps away.
	SubmissionLabel = "stintml.github.io/submission"
)

// Name returns the name of the marker for an attempt that has ended. Attempts' numbers
// will not do, since an agent with no storage counts from 1.
func Name(submission string, attempt job.Attempt) string {
	return submission + "-avoid-" + strconv.FormatInt(cmp.Or(attempt.FinishedAt, &time.Time{}).UnixMicro(), 36)
}

// Variables that name the pod of an agent whose job is in a Kueue queue.
const (
	EnvPodName = "STINT_POD_NAME"
	EnvPodUID  = "STINT_POD_UID"
)

// Owner is an object that a marker goes with.
type Owner struct{ APIVersion, Kind, Name, UID string }

// Pod returns the marker for the node of an attempt's fault. The plan must have a [plan.Replacement].
//
// For a job in a queue, the first owner must be one of its pods, and becomes the marker's controller. Kueue would
// take any other marker into the default queue, and a pod that names its node cannot wait. The job itself
// will not do, since its controller would count the marker among its pods.
func Pod(p *plan.Plan, attempt job.Attempt, owners ...Owner) map[string]any {
	type fields = map[string]any
	site := p.Site.Replacement
	options := cmp.Or(p.Spec.Kubernetes, &job.Kubernetes{})
	var pullSecrets []fields
	for _, name := range options.ImagePullSecrets {
		pullSecrets = append(pullSecrets, fields{"name": name})
	}
	seconds := int(Lifetime.Seconds())
	container := fields{
		"name":            "main",
		"image":           p.Spec.ResolvedRoles()[0].Image,
		"imagePullPolicy": "IfNotPresent",
		"command":         []string{"sh", "-c", fmt.Sprintf("trap 'exit 0' TERM; sleep %d & wait", seconds)},
		"env":             []fields{{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}},
		// It asks for nothing, so that a full node admits it.
		"resources":       fields{"requests": fields{"cpu": "0", "memory": "0"}, "limits": fields{"cpu": "100m", "memory": "64Mi"}},
		"securityContext": fields{"allowPrivilegeEscalation": false, "capabilities": fields{"drop": []string{"ALL"}}},
	}
	if site.Resources != nil {
		container["resources"] = site.Resources
	}
	var references []fields
	for i, owner := range owners {
		references = append(references, fields{"apiVersion": owner.APIVersion, "kind": owner.Kind, "name": owner.Name, "uid": owner.UID, "controller": i == 0})
	}
	keepAway := fields{"topologyKey": "kubernetes.io/hostname", "labelSelector": fields{"matchLabels": fields{SubmissionLabel: site.Submission}}}
	return fields{
		"apiVersion": "v1",
		"kind":       "Pod",
		"metadata": fields{
			"name":            Name(site.Submission, attempt),
			"labels":          merge.Maps(site.Labels, map[string]string{"app.kubernetes.io/managed-by": "stint", Label: site.Submission}),
			"annotations":     site.Annotations,
			"ownerReferences": references,
		},
		"spec": fields{
			"nodeName":                     attempt.Fault.Node,
			"affinity":                     fields{"podAntiAffinity": fields{"requiredDuringSchedulingIgnoredDuringExecution": []fields{keepAway}}},
			"containers":                   []fields{container},
			"restartPolicy":                "Never",
			"activeDeadlineSeconds":        seconds + 60,
			"automountServiceAccountToken": false,
			"enableServiceLinks":           false,
			"serviceAccountName":           options.ServiceAccount,
			"imagePullSecrets":             pullSecrets,
			// With a lower priority, the job's own pod would preempt it.
			"priorityClassName": options.PriorityClass,
			"securityContext":   fields{"runAsUser": site.User, "runAsNonRoot": true, "seccompProfile": fields{"type": "RuntimeDefault"}},
		},
	}
}
