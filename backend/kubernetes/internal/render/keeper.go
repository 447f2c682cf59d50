package render

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/internal/protocol/stranded"
)

const (
	// KeeperAccount is the service account that deploy/role.yaml makes for the keeper.
	KeeperAccount = "stint-keeper"
	// keeperPatience gets a keeper off a lost node well before the pods that it looks after are evicted.
	keeperPatience = 30
	keeperRestarts = 10000
	keeperScript   = unpackScript + `exec ` + layout.AgentPath + ` keep "$1"`
)

// RepeatAfterLoss labels the pods of a job that runs again after it has lost a node, and gives the job a keeper.
func (r *Job) RepeatAfterLoss(pod *corev1.PodTemplateSpec) {
	if retry.RepeatsLost(r.Spec) {
		pod.Labels[stranded.Label] = "true"
		r.NeedsKeeper = true
	}
}

// Keeper returns the job's keeper (see internal/agent/keeper), still with the job's own service account.
// Its name is a digest, so jobs share a keeper if theirs would be the same.
func (r *Job) Keeper(image string) (*batchv1.Job, error) {
	pod, err := HelperPod(r.target, layout.Location{}, image, r.Options, r.Agents, r.Restricted)
	if err != nil {
		return nil, err
	}
	pod.Labels[layout.LabelPart] = layout.PartKeeper
	spec := &pod.Spec
	spec.RestartPolicy = corev1.RestartPolicyOnFailure
	spec.ActiveDeadlineSeconds = nil
	spec.AutomountServiceAccountToken = new(true)
	spec.Containers[0].Resources = r.Limits.ForPod(idleSize)
	// The job's GPU nodes may be the only ones.
	spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Key: r.gpuResource(*r.Spec.ResolvedRoles()[0].Resources), Operator: corev1.TolerationOpExists})
	for _, taint := range []string{corev1.TaintNodeUnreachable, corev1.TaintNodeNotReady} {
		spec.Tolerations = append(spec.Tolerations, corev1.Toleration{
			Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(keeperPatience)),
		})
	}
	text, _ := json.Marshal(pod) // plain data
	name := fmt.Sprintf("stint-keeper-%.5x", sha256.Sum256(text))
	spec.Containers[0].Command = []string{"sh", "-c", keeperScript, "stint", name}
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: pod.Labels, Annotations: pod.Annotations},
		Spec:       batchv1.JobSpec{BackoffLimit: new(int32(keeperRestarts)), Template: corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: *spec}},
	}, nil
}
