package kubernetes

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/agentparts"
	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/job"
)

// This file keeps a helper from waiting behind the jobs of the default queue. Kueue leaves a pod alone
// if its controller is a queued job or such a job's pod, so the helper is given one.

// standInsTried bounds the dry runs in search of a controller.
const standInsTried = 4

// createOutsideQueue creates a helper whose controller is a held Job, which lasts only for the moment of the creation.
// If the namespace refuses that Job, an existing object stands in. With none, the helper is queued, and whyQueued is set.
func (c *cluster) createOutsideQueue(ctx context.Context, pod *corev1.Pod, agent *agentparts.Agent) (whyQueued string, err error) {
	parts, err := c.api.ListMetadata(ctx, kube.ConfigMaps.Path(pod.Namespace), layout.LabelPart+"="+layout.PartAgent)
	if err != nil {
		return "", err
	}
	at := slices.IndexFunc(parts, func(p metav1.PartialObjectMetadata) bool { return p.Name == agent.PartName(0) })
	if at < 0 {
		return "", job.Errorf(job.ErrState, "ConfigMap %s has just been deleted: try again", agent.PartName(0))
	}
	create := func(controller metav1.OwnerReference) error {
		// A second owner keeps the pod when the first is deleted.
		pod.OwnerReferences = []metav1.OwnerReference{controller, {APIVersion: kube.ConfigMaps.APIVersion(), Kind: kube.ConfigMaps.Kind, Name: parts[at].Name, UID: parts[at].UID}}
		return c.api.Create(ctx, kube.Pods.Path(pod.Namespace), pod, nil)
	}
	defer c.removeSoon(ctx, kube.Jobs.Path(pod.Namespace, pod.Name))
	parent, refusal := c.createHelperParent(ctx, pod)
	if refusal == nil {
		return "", backoff.Retry(ctx, kube.MaxTries, 75*time.Millisecond, func() (bool, error) {
			err := create(controllerRef(kube.Jobs, parent))
			// Kueue's cache may not have the Job yet.
			return err != nil && strings.Contains(err.Error(), "not found"), err
		})
	} else if !kube.IsRejected(refusal) {
		return "", refusal
	}
	standIns, err := c.standInControllers(ctx, pod.Namespace)
	if err != nil {
		return "", err
	}
	for _, controller := range standIns {
		trial := *pod
		trial.OwnerReferences = []metav1.OwnerReference{controller}
		var admitted corev1.Pod
		if c.api.DryRun(ctx, kube.Pods.Path(pod.Namespace), trial, &admitted) == nil && !kueue.Gates(&admitted) {
			return "", create(controller)
		}
	}
	if c.target.Queue != "" {
		pod.Labels[kueue.LabelQueue] = c.target.Queue
	}
	whyQueued = "the Job that would keep it out of the queue is refused: " + causes.WithoutSubject(withFix(refusal).Error())
	return whyQueued, c.api.Create(ctx, kube.Pods.Path(pod.Namespace), pod, nil)
}

func (c *cluster) createHelperParent(ctx context.Context, pod *corev1.Pod) (*batchv1.Job, error) {
	parent := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Annotations: pod.Annotations, Labels: merge.Maps(pod.Labels, map[string]string{kueue.LabelQueue: layout.HoldQueue})},
		// ManagedBy keeps the Job controller away, which may delete the pod as one too many.
		Spec: batchv1.JobSpec{Suspend: new(true), ManagedBy: new(layout.Domain + layout.PartHelper), Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec,
		}},
	}
	err := c.api.Create(ctx, kube.Jobs.Path(pod.Namespace), parent, parent)
	if errors.Is(err, job.ErrExists) {
		err = c.api.Get(ctx, kube.Jobs.Path(pod.Namespace, pod.Name), parent)
	}
	return parent, err
}

// standInControllers returns objects of stint's that no controller would act for: the jobs' pods, and the Jobs that have ended.
func (c *cluster) standInControllers(ctx context.Context, namespace string) (refs []metav1.OwnerReference, err error) {
	objects, err := kinds.List(ctx, c.api, namespace, kinds.Default.Info().Name)
	if err != nil {
		return nil, err
	}
	for _, o := range objects {
		queued := o.Prefix() != "" && o.Labels[kueue.LabelQueue] != "" && o.DeletionTimestamp == nil
		if queued && o.Batch != nil && hasEnded(o.Batch) && len(refs) < standInsTried/2 {
			refs = append(refs, controllerRef(kube.Jobs, &o.ObjectMeta))
		}
	}
	pods, err := c.api.ListPods(ctx, namespace, kube.Labelled(layout.LabelSubmission))
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil && len(refs) < standInsTried {
			refs = append(refs, controllerRef(kube.Pods, pod))
		}
	}
	return refs, err
}

func hasEnded(j *batchv1.Job) bool {
	return slices.ContainsFunc(j.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed)
	})
}

func controllerRef(resource kube.Resource, o metav1.Object) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: resource.APIVersion(), Kind: resource.Kind, Name: o.GetName(), UID: o.GetUID(), Controller: new(true)}
}

// pruneHelperParents removes the Jobs that a command was killed before it could remove.
func (c *cluster) pruneHelperParents(ctx context.Context, namespace string) error {
	parents, err := c.api.ListMetadata(ctx, kube.Jobs.Path(namespace), layout.LabelPart+"="+layout.PartHelper)
	for _, parent := range parents {
		if isOld(&parent.ObjectMeta) {
			err = errors.Join(err, c.api.Remove(ctx, kube.Jobs.Path(namespace, parent.Name)))
		}
	}
	return err
}
