package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/internal/plan"
	"github.com/stintml/stint/job"
)

const (
	leaderPort = 29399
	// defaultParallel bounds a sweep that sets no limit of its own.
	defaultParallel = 100
	// exitKilled is the code of a container whose agent was killed.
	exitKilled = 137
)

// batchJob is the default kind: an Indexed Job whose agents meet through a headless Service.
type batchJob struct{}

func (batchJob) info() kindInfo {
	return kindInfo{name: "job", group: jobResource.Group, plural: jobResource.Plural, versions: []string{"v1"}}
}

// podGroup is a run of ranks that one pod template can serve.
type podGroup struct {
	role             job.Role
	firstRank, count int
}

func podGroups(spec *job.Spec) (groups []podGroup) {
	rank := 0
	for _, role := range spec.ResolvedRoles() {
		if n := len(groups) - 1; n >= 0 && groups[n].role.Image == role.Image && *groups[n].role.Resources == *role.Resources {
			groups[n].count += role.Count
		} else {
			groups = append(groups, podGroup{role, rank, role.Count})
		}
		rank += role.Count
	}
	return groups
}

func (batchJob) render(r *rendering) (any, error) {
	groups := podGroups(r.spec)
	if len(groups) > 1 {
		differ := fmt.Sprintf("roles %s and %s differ in image or resources, so each needs a Job of its own", groups[0].role.Name, groups[1].role.Name)
		switch {
		case r.queue != "":
			return nil, job.Errorf(job.ErrUnsupported, "%s, and Kueue would admit them apart: make them alike, or use --kind pytorchjob, tfjob or mpijob", differ)
		case r.spec.Sweep != nil || r.spec.Nodes.Elastic():
			return nil, job.Errorf(job.ErrUnsupported, "%s, which a sweep or an elastic job cannot have: make them alike", differ)
		}
	}
	if r.spec.Sweep != nil && r.spec.Nodes.Elastic() {
		return nil, job.Errorf(job.ErrUnsupported, "the trials of a sweep cannot be elastic on Kubernetes: give one number of nodes")
	}
	peers := len(r.spec.Slots()) > 1 || r.spec.Nodes.Elastic()
	if peers {
		r.addChild(serviceResource, corev1.Service{ObjectMeta: r.childMeta(""), Spec: corev1.ServiceSpec{
			ClusterIP: corev1.ClusterIPNone, PublishNotReadyAddresses: true, Selector: map[string]string{labelSubmission: r.stem},
		}})
		r.plan.Site.Leader = fmt.Sprintf("%s-%s.%s:%d", r.name, plan.FirstIndex, r.stem, leaderPort)
	}
	var chief *batchv1.Job
	for i, group := range groups {
		pod, err := r.podTemplate(group.role, podOptions{
			firstRank: group.firstRank, indexField: "metadata.annotations['" + batchv1.JobCompletionIndexAnnotation + "']",
		})
		if err != nil {
			return nil, err
		}
		if peers {
			pod.Spec.Subdomain = r.stem
		} else if pod.Spec.ActiveDeadlineSeconds == nil {
			pod.Spec.ActiveDeadlineSeconds = backstop(r)
		}
		rendered := indexedJob(r, pod, group.count)
		if i == 0 {
			rendered.ObjectMeta, rendered.Spec.TTLSecondsAfterFinished = r.objectMeta(), r.ttlSeconds()
			chief = rendered
		} else {
			rendered.ObjectMeta = r.childMeta("-" + strconv.Itoa(i))
			r.dependents = append(r.dependents, manifest{jobResource, rendered})
		}
	}
	if r.spec.Sweep != nil {
		sweep(r, chief, groups[0].count)
	}
	return chief, nil
}

// indexedJob leaves retries to the agents. The controller only replaces a pod that was
// disrupted or whose agent was killed, and it never deletes one because another failed.
func indexedJob(r *rendering, pod corev1.PodTemplateSpec, count int) *batchv1.Job {
	onCodes := func(action batchv1.PodFailurePolicyAction, operator batchv1.PodFailurePolicyOnExitCodesOperator, codes ...int32) batchv1.PodFailurePolicyRule {
		return batchv1.PodFailurePolicyRule{Action: action, OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{
			ContainerName: new(mainContainer), Operator: operator, Values: codes,
		}}
	}
	rendered := &batchv1.Job{Spec: batchv1.JobSpec{
		CompletionMode:       new(batchv1.IndexedCompletion),
		Completions:          new(int32(count)),
		Parallelism:          new(int32(count)),
		BackoffLimitPerIndex: new(int32(r.spec.Retries)),
		PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{
			onCodes(batchv1.PodFailurePolicyActionIgnore, batchv1.PodFailurePolicyOnExitCodesOpIn, plan.ExitDisrupted, plan.ExitRetry),
			onCodes(batchv1.PodFailurePolicyActionFailIndex, batchv1.PodFailurePolicyOnExitCodesOpNotIn, exitKilled),
			{Action: batchv1.PodFailurePolicyActionIgnore, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{
				{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue},
			}},
		}},
		Template: pod,
	}}
	if r.suspended {
		rendered.Spec.Suspend = new(true)
	}
	return rendered
}

// backstop ends a pod whose agent fails to enforce the time limit. The
// deadline also counts pulling the image and setting up, so it is generous.
func backstop(r *rendering) *int64 {
	if r.spec.Timeout == 0 {
		return nil
	}
	const padding = 2 * time.Hour
	attempt := (r.spec.Timeout.Std() + r.spec.GracePeriod() + padding).Seconds() + r.spec.Retry.MaxBackoff.Std().Seconds()
	if r.spec.Retry.Backoff != nil {
		attempt += r.spec.Retry.Backoff.Std().Seconds()
	}
	return new(int64(min(attempt*float64(r.spec.Retries+1), 1<<31-1)))
}

// sweep gives each trial a run of indexes. The controller starts the lowest first, so it paces them.
func sweep(r *rendering, rendered *batchv1.Job, size int) {
	trials := r.spec.Sweep.Len()
	parallel := min(cmp.Or(r.spec.Sweep.MaxParallel, max(defaultParallel/size, 1)), trials)
	rendered.Spec.Completions, rendered.Spec.Parallelism = new(int32(trials*size)), new(int32(parallel*size))
	main := &rendered.Spec.Template.Spec.Containers[0]
	main.Env = append(main.Env, corev1.EnvVar{Name: plan.EnvPodTrialSize, Value: strconv.Itoa(size)})
	if r.queue != "" && r.spec.Sweep.MaxParallel == 0 && size == 1 && parallel > 1 {
		// Kueue then admits as many at once as the quota has room for.
		rendered.Annotations[kueueGroup+"/job-min-parallelism"] = "1"
	}
}

func (batchJob) read(o *object) (progress, error) {
	spec, status := &o.batch.Spec, &o.batch.Status
	p := progress{
		state: job.Starting, suspended: spec.Suspend != nil && *spec.Suspend, started: timeOf(status.StartTime),
		gpus: podGPUs(&spec.Template.Spec) * int(*cmp.Or(spec.Parallelism, new(int32(1)))),
	}
	if status.Ready != nil && *status.Ready > 0 {
		p.state = job.Running
	}
	for _, condition := range status.Conditions {
		if condition.Status != corev1.ConditionTrue {
			continue
		}
		switch condition.Type {
		case batchv1.JobComplete:
			p.state, p.finished = job.Succeeded, timeOf(cmp.Or(status.CompletionTime, &condition.LastTransitionTime))
		case batchv1.JobFailed:
			p.state, p.reason, p.message, p.finished = job.Failed, job.ReasonError, condition.Message, timeOf(&condition.LastTransitionTime)
			if condition.Reason == batchv1.JobReasonDeadlineExceeded {
				p.reason = job.ReasonTimedOut
			}
		}
	}
	return p, nil
}

func (batchJob) podSelector(o *object) string {
	if stem := o.Labels[labelSubmission]; stem != "" && o.batch.Spec.Template.Labels[labelSubmission] == stem {
		return labelSubmission + "=" + stem
	}
	if o.batch.Spec.Selector == nil {
		return batchv1.JobNameLabel + "=" + o.Name
	}
	return metav1.FormatLabelSelector(o.batch.Spec.Selector)
}

func (batchJob) place(_ *object, pod *corev1.Pod) placement {
	index, err := strconv.Atoi(pod.Annotations[batchv1.JobCompletionIndexAnnotation])
	if err != nil {
		return placement{role: job.RoleMain, index: -1}
	}
	return placement{role: job.RoleWorker, index: index}
}

func (batchJob) suspend(ctx context.Context, c *cluster, o *object, suspended bool) error {
	patch := fields{"spec": fields{"suspend": suspended}}
	if stem := o.Labels[labelSubmission]; stem != "" {
		others, err := c.api.listMetadata(ctx, jobResource.path(o.Namespace), labelSubmission+"="+stem)
		if err != nil {
			return err
		}
		for _, other := range others {
			if other.UID == o.UID {
				continue
			}
			if err := c.api.patch(ctx, jobResource.path(o.Namespace, other.Name), patch); err != nil {
				return err
			}
		}
	}
	return c.api.patch(ctx, o.path(), patch)
}

func (batchJob) scale(ctx context.Context, c *cluster, o *object, workers int) error {
	d, err := describe(o)
	if err != nil {
		return err
	}
	if d != nil {
		for _, role := range d.Roles {
			if role.Name != job.RoleWorker {
				workers += role.Count
			}
		}
	}
	spec := fields{"parallelism": workers}
	if mode := o.batch.Spec.CompletionMode; mode != nil && *mode == batchv1.IndexedCompletion {
		spec["completions"] = workers
	}
	return c.api.patch(ctx, o.path(), fields{"spec": spec})
}
