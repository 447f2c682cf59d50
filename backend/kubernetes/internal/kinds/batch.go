package kinds

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/protocol/stranded"
	"github.com/stintml/stint/job"
)

// defaultParallel bounds a sweep that sets no limit of its own.
const defaultParallel = 100

// batchJob is the default kind: an Indexed Job whose agents meet through a headless Service.
type batchJob struct{}

func (batchJob) Info() Info {
	return Info{Name: "job", group: kube.Jobs.Group, plural: kube.Jobs.Plural, versions: []string{"v1"}}
}

func (batchJob) Render(r *render.Job) (any, error) {
	groups := render.PodGroups(r.Spec)
	if len(groups) > 1 {
		differ := fmt.Sprintf("roles %s and %s differ in image or resources, so each needs a Job of its own", groups[0].Role.Name, groups[1].Role.Name)
		switch {
		case r.Queue != "":
			return nil, job.Errorf(job.ErrUnsupported, "%s, and Kueue would admit them apart: make them alike, or use --kind pytorchjob, tfjob or mpijob", differ)
		case r.Spec.Sweep != nil || r.Spec.Nodes.Elastic():
			return nil, job.Errorf(job.ErrUnsupported, "%s, which a sweep or an elastic job cannot have: make them alike", differ)
		}
	}
	if r.Spec.Sweep != nil && r.Spec.Nodes.Elastic() {
		return nil, job.Errorf(job.ErrUnsupported, "the trials of a sweep cannot be elastic on Kubernetes: give one number of nodes")
	}
	peers := r.HasPeers()
	if peers {
		r.AddService(layout.LabelSubmission)
		r.SetLeader(r.Name + "-" + plan.FirstIndex + "." + r.Prefix)
	}
	var chief *batchv1.Job
	for i, group := range groups {
		pod, err := r.PodTemplate(group.Role, render.PodOptions{FirstRank: group.FirstRank, IndexField: completionIndex})
		if err != nil {
			return nil, err
		}
		if peers {
			pod.Spec.Subdomain = r.Prefix
		} else if pod.Spec.ActiveDeadlineSeconds == nil {
			pod.Spec.ActiveDeadlineSeconds = podDeadline(r)
		}
		if i == 0 && peers && !r.HoldsFiles() {
			pod.Annotations[stranded.AnnotationReplicas] = strconv.Itoa(group.Count)
		}
		rendered := indexedJob(r, pod, group.Count)
		if i == 0 {
			rendered.ObjectMeta = r.ObjectMeta()
			rendered.Spec.TTLSecondsAfterFinished = r.TTLSeconds()
			chief = rendered
		} else {
			rendered.ObjectMeta = r.ChildMeta("-" + strconv.Itoa(i))
			r.Dependents = append(r.Dependents, render.Manifest{Resource: kube.Jobs, Body: rendered})
		}
	}
	if r.Spec.Sweep != nil {
		sweep(r, chief, groups[0].Count)
	}
	return chief, nil
}

// indexedJob leaves retries to the agents. The controller only replaces a pod that was
// disrupted or whose agent was killed, and it never deletes one because another failed.
func indexedJob(r *render.Job, pod corev1.PodTemplateSpec, count int) *batchv1.Job {
	r.ReplacesPods(0)
	r.RepeatAfterLoss(&pod)
	onCodes := func(action batchv1.PodFailurePolicyAction, operator batchv1.PodFailurePolicyOnExitCodesOperator, codes ...int32) batchv1.PodFailurePolicyRule {
		return batchv1.PodFailurePolicyRule{Action: action, OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{
			ContainerName: new(layout.MainContainer), Operator: operator, Values: codes,
		}}
	}
	rendered := &batchv1.Job{Spec: batchv1.JobSpec{
		CompletionMode:       new(batchv1.IndexedCompletion),
		Completions:          new(int32(count)),
		Parallelism:          new(int32(count)),
		BackoffLimitPerIndex: new(int32(r.Spec.Retries)),
		PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{
			onCodes(batchv1.PodFailurePolicyActionIgnore, batchv1.PodFailurePolicyOnExitCodesOpIn, plan.ExitDisrupted, plan.ExitRetry),
			onCodes(batchv1.PodFailurePolicyActionFailIndex, batchv1.PodFailurePolicyOnExitCodesOpNotIn, layout.ExitKilled),
			{Action: batchv1.PodFailurePolicyActionIgnore, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{
				{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue},
			}},
		}},
		Template: pod,
	}}
	if r.HasClosers() {
		// A sidecar that is stopped may fail the pod of a job that succeeded, which must not run again.
		sidecarFailed := onCodes(batchv1.PodFailurePolicyActionFailIndex, batchv1.PodFailurePolicyOnExitCodesOpNotIn, 0)
		sidecarFailed.OnExitCodes.ContainerName = nil
		policy := rendered.Spec.PodFailurePolicy
		policy.Rules = append(policy.Rules, onCodes(batchv1.PodFailurePolicyActionCount, batchv1.PodFailurePolicyOnExitCodesOpIn, layout.ExitKilled), sidecarFailed)
	}
	if r.Suspended {
		rendered.Spec.Suspend = new(true)
	}
	return rendered
}

// podDeadline ends a pod whose agent fails to enforce the time limit. The
// deadline also counts pulling the image and setting up, so it is generous.
// A pod that waits with the job's files gets none, and nor does one that may run any number of attempts.
func podDeadline(r *render.Job) *int64 {
	if r.Spec.Timeout == 0 || r.HoldsFiles() || r.Spec.UntilDone {
		return nil
	}
	const padding = 2 * time.Hour
	attempt := (r.Spec.Timeout.Std() + r.Spec.GracePeriod() + padding).Seconds() + r.Spec.Retry.MaxBackoff.Std().Seconds()
	if r.Spec.Retry.Backoff != nil {
		attempt += r.Spec.Retry.Backoff.Std().Seconds()
	}
	return new(int64(min(attempt*float64(r.Spec.Retries+1), 1<<31-1)))
}

// sweep gives each trial a range of indexes. The controller starts the lowest first, so its parallelism limits the trials.
func sweep(r *render.Job, rendered *batchv1.Job, size int) {
	trials := r.Spec.Sweep.Len()
	parallel := min(cmp.Or(r.Spec.Sweep.MaxParallel, max(defaultParallel/size, 1)), trials)
	rendered.Spec.Completions = new(int32(trials * size))
	rendered.Spec.Parallelism = new(int32(parallel * size))
	main := &rendered.Spec.Template.Spec.Containers[0]
	main.Env = append(main.Env, corev1.EnvVar{Name: plan.EnvPodTrialSize, Value: strconv.Itoa(size)})
	if r.Queue != "" && parallel > 1 {
		// Kueue's waitForPodsReady evicts a Job with fewer ready or succeeded pods than its parallelism. A failed
		// trial is neither, so after the last trial has started, pods that succeed at once make up the number.
		*rendered.Spec.Completions += int32((parallel - 1) * size)
		render.SucceedFrom(&rendered.Spec.Template.Spec, trials*size)
	}
	if r.Queue != "" && r.Spec.Sweep.MaxParallel == 0 && size == 1 && parallel > 1 {
		// Kueue then admits as many at once as the quota has room for.
		rendered.Annotations[kueue.Group+"/job-min-parallelism"] = "1"
	}
}

func (batchJob) Read(o *Object) (Progress, error) {
	spec := &o.Batch.Spec
	status := &o.Batch.Status
	p := Progress{
		State: job.Starting, Suspended: spec.Suspend != nil && *spec.Suspend, Started: kube.TimeOf(status.StartTime),
		GPUs: kube.PodGPUs(&spec.Template.Spec) * int(*cmp.Or(spec.Parallelism, new(int32(1)))),
	}
	if status.Ready != nil && *status.Ready > 0 {
		p.State = job.Running
	}
	for _, condition := range status.Conditions {
		if condition.Status != corev1.ConditionTrue {
			continue
		}
		switch condition.Type {
		case batchv1.JobComplete:
			p.setState(job.Succeeded, cmp.Or(status.CompletionTime, &condition.LastTransitionTime))
		case batchv1.JobFailed:
			p.setState(job.Failed, &condition.LastTransitionTime)
			p.Message = condition.Message
			if condition.Reason == batchv1.JobReasonDeadlineExceeded {
				p.Reason = job.ReasonTimedOut
			}
		}
	}
	return p, nil
}

func (batchJob) PodSelector(o *Object) string {
	if prefix := o.Prefix(); prefix != "" && o.Batch.Spec.Template.Labels[layout.LabelSubmission] == prefix {
		return layout.LabelSubmission + "=" + prefix
	}
	if o.Batch.Spec.Selector == nil {
		return batchv1.JobNameLabel + "=" + o.Name
	}
	return metav1.FormatLabelSelector(o.Batch.Spec.Selector)
}

func (batchJob) Place(_ *Object, pod *corev1.Pod) Placement {
	index, err := strconv.Atoi(pod.Annotations[batchv1.JobCompletionIndexAnnotation])
	if err != nil {
		return Placement{Role: job.RoleMain, Index: -1}
	}
	return Placement{Role: job.RoleWorker, Index: index}
}

func (batchJob) Suspend(ctx context.Context, api *kube.Client, o *Object, suspended bool) error {
	patch := kube.Fields{"spec": kube.Fields{"suspend": suspended}}
	if prefix := o.Prefix(); prefix != "" {
		others, err := api.ListMetadata(ctx, kube.Jobs.Path(o.Namespace), layout.LabelSubmission+"="+prefix)
		if err != nil {
			return err
		}
		for _, other := range others {
			if other.UID == o.UID {
				continue
			}
			if err := api.Patch(ctx, kube.Jobs.Path(o.Namespace, other.Name), patch); err != nil {
				return err
			}
		}
	}
	return api.Patch(ctx, o.Path(), patch)
}

func (batchJob) Scale(ctx context.Context, api *kube.Client, o *Object, workers int) error {
	d, err := layout.ReadJobRecord(&o.ObjectMeta)
	if err != nil {
		return err
	}
	if d != nil {
		workers = d.ReplicasWith(workers)
	}
	spec := kube.Fields{"parallelism": workers}
	if mode := o.Batch.Spec.CompletionMode; mode != nil && *mode == batchv1.IndexedCompletion {
		spec["completions"] = workers
	}
	return api.Patch(ctx, o.Path(), kube.Fields{"spec": spec})
}

// completionIndex is the field of the downward API that numbers the pods of an Indexed Job.
const completionIndex = "metadata.annotations['" + batchv1.JobCompletionIndexAnnotation + "']"
