package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/limitrange"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/job"
)

// checkRecovery says whether a job would get away from a lost node, and whether one is lost now.
func (c *cluster) checkRecovery(ctx context.Context) job.Check {
	const name = "recovery"
	namespace := c.api.Namespace()
	pod := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: render.KeeperAccount, Labels: render.SiteMeta(c.withSiteMeta(new(job.Spec))).Labels},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: layout.MainContainer, Image: "none"}}},
	}
	if _, err := c.hasKeeperAccount(ctx, namespace, pod); errors.Is(err, errNoKeeperAccount) {
		return checks.Warned(name, "a job would wait for a lost node for ever: "+err.Error(), applyRoles)
	} else if err != nil {
		return checks.Warned(name, err.Error(), applyRoles)
	}
	pods, err := c.api.ListPods(ctx, namespace, kube.Labelled(layout.LabelSubmission))
	if kube.Optional(err) != nil {
		return checks.Failed(name, err, "")
	}
	var lost []string
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodRunning && (kube.Pod{Pod: pod}).NodeLost() {
			lost = append(lost, pod.Spec.NodeName)
		}
	}
	if len(lost) > 0 {
		slices.Sort(lost)
		return checks.Warned(name, "the cluster has lost touch with "+strings.Join(slices.Compact(lost), ", ")+", where jobs have pods", "tell its administrators; `stint ls` shows the jobs")
	}
	return checks.Passed(name, "a job with --retries moves off a lost node by itself")
}

// checkDisk finds a limit on what a pod may write to its node's disk. With none it has nothing to say.
func (c *cluster) checkDisk(ctx context.Context) job.Check {
	const name = "disk"
	ranges, err := c.api.LimitRanges(ctx, c.api.Namespace())
	if kube.IsAbsentOrForbidden(err) {
		return job.Check{}
	} else if err != nil {
		return checks.Failed(name, err, "")
	}
	limit, limited := limitrange.Ranges(ranges).DefaultLimit(corev1.ResourceEphemeralStorage)
	if !limited || c.target.Defaults.Resources.Disk > job.Bytes(limit) {
		return job.Check{}
	}
	return checks.Warned(name, fmt.Sprintf("a job that writes more than %sB to its node's disk is evicted and fails, under the namespace's LimitRange", job.Bytes(limit)),
		"pass --disk, or set it in the target's defaults")
}
