package kubernetes

import (
	"context"
	"errors"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/cache"
	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/job"
)

// This file learns from dry runs what a namespace would do to a job's pods.

// admission is what the dry runs showed.
type admission struct {
	// injected names the ordinary containers that the cluster adds, and unclosed says that nothing will stop them.
	injected []string
	unclosed bool
	// unseen says that a full quota, or the user's role, hid what the cluster adds.
	unseen bool
}

// admitJob refuses a job whose pods the namespace would refuse. It sets r's Restricted, Limits and Sidecars.
func (c *cluster) admitJob(ctx context.Context, r *render.Job) (found admission, err error) {
	r.Limits, err = c.api.LimitRanges(ctx, r.Namespace)
	if kube.Optional(err) != nil {
		return found, err
	}
	if err := c.checkFitsQuotas(ctx, r); err != nil {
		return found, err
	}
	groups := render.PodGroups(r.Spec)
	var first podTrial
	r.Restricted, err = admitPod(func(restricted bool) (err error) {
		r.Restricted = restricted
		first, err = c.tryPod(ctx, r, groups[0].Role)
		return err
	})
	for _, group := range groups[1:] {
		if err == nil {
			_, err = c.tryPod(ctx, r, group.Role)
		}
	}
	if err != nil {
		return found, explainRefusal(r, err)
	}
	remembered := cache.File(c.target.StateDir, "sidecars", c.api.Place())
	var last render.Sidecars
	cache.Read(remembered, &last)
	if first.admitted == nil {
		if kindTakesClosers(r) {
			r.Sidecars = last
		}
		return admission{unseen: true}, nil
	}
	found, err = c.planForSidecars(ctx, r, first)
	if err == nil && !found.unclosed && !reflect.DeepEqual(last, r.Sidecars) {
		cache.Write(remembered, r.Sidecars)
	}
	return found, err
}

// kindTakesClosers is false where an operator, and not stint, decides which containers a pod has or what they run.
func kindTakesClosers(r *render.Job) bool {
	sharedRuntime := r.Options.TrainJob != nil && r.Options.TrainJob.Runtime != ""
	return r.KindName != "spark" && !sharedRuntime
}

func (c *cluster) planForSidecars(ctx context.Context, r *render.Job, trial podTrial) (found admission, err error) {
	role := r.Spec.ResolvedRoles()[0]
	if native := render.NativeSidecarAnnotations(trial.injected()); len(native) > 0 {
		r.Sidecars.Annotations = native
		again, err := c.tryPod(ctx, r, role)
		if kube.IsRejected(err) {
			r.Sidecars.Annotations = nil
		} else if err != nil {
			return found, err
		} else if again.admitted != nil {
			trial = again
		}
	}
	found.injected = trial.injected()
	if len(found.injected) == 0 {
		return found, nil
	}
	if kindTakesClosers(r) && render.CanClose(trial.admitted) {
		r.Sidecars.Users = render.SidecarUsers(trial.admitted)
		for _, r.Sidecars.DefaultSize = range []bool{false, true} {
			if _, err := c.tryPod(ctx, r, role); !kube.IsRejected(err) {
				return found, err
			}
		}
	}
	r.Sidecars = render.Sidecars{Annotations: r.Sidecars.Annotations}
	found.unclosed = true
	return found, nil
}

// unclosedSidecars says what follows from sidecars that nothing stops, and what to do.
func (a admission) unclosedSidecars() (problem, fix string) {
	return "the cluster adds " + strings.Join(a.injected, " and ") + " to each pod, which stint cannot stop: unless it exits, the pod keeps its resources until `stint rm`",
		"have it injected as a native sidecar, or turn its injection off through kubernetes.labels or kubernetes.annotations"
}

// podTrial is a pod before and after a dry run. admitted is nil if the server did not show it.
type podTrial struct{ sent, admitted *corev1.PodSpec }

func (t podTrial) injected() []string { return render.Injected(t.sent, t.admitted) }

// tryPod has the server admit a role's pod. A full quota is no error, since the controller waits for room.
func (c *cluster) tryPod(ctx context.Context, r *render.Job, role job.Role) (podTrial, error) {
	template, err := r.PodTemplate(role, render.PodOptions{})
	if err != nil {
		return podTrial{}, err
	}
	pod := corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name = r.Prefix
	var admitted corev1.Pod
	err = c.api.DryRun(ctx, kube.Pods.Path(r.Namespace), pod, &admitted)
	unseen := kube.DeniedByRole(err)
	if kube.OverQuota(err) {
		if excess := causes.AboveQuota(err.Error()); excess != "" {
			return podTrial{}, c.cannotFit(excess)
		}
		// A smaller pod may still show what the cluster adds.
		pod.Spec.Containers[0].Resources = render.HelperSizes(r.Limits)[1]
		unseen = c.api.DryRun(ctx, kube.Pods.Path(r.Namespace), pod, &admitted) != nil
		err = nil
	}
	if unseen {
		return podTrial{sent: &pod.Spec}, nil
	}
	return podTrial{sent: &pod.Spec, admitted: &admitted.Spec}, err
}

// refusedPods is a namespace's refusal of a job's pods. fix may be empty.
type refusedPods struct {
	error
	fix string
}

func (e refusedPods) Error() string { return strings.TrimSuffix(e.error.Error()+": "+e.fix, ": ") }
func (e refusedPods) Unwrap() error { return e.error }

func explainRefusal(r *render.Job, err error) error {
	refusal, ok := errors.AsType[*kube.StatusError](err)
	badCredentials := errors.Is(err, job.ErrForbidden) && !kube.IsAbsentOrForbidden(err)
	if !ok || !kube.IsRejected(err) || badCredentials {
		return err
	}
	why := refusal.Error()
	if subject, rest, _ := strings.Cut(why, ": "); strings.Contains(subject, `"`+r.Prefix+`"`) {
		why = rest
	}
	return refusedPods{job.Errorf(refusal.Unwrap(), "namespace %s would refuse the job's pods: %s", r.Namespace, strings.TrimSuffix(why, ".")), causes.RefusalFix(why)}
}

// admitPod tries a pod with its image's own user, and then as a restricted one if the namespace demands that.
func admitPod(try func(restricted bool) error) (restricted bool, err error) {
	err = try(false)
	if errors.Is(err, job.ErrForbidden) && strings.Contains(err.Error(), "violates PodSecurity") {
		return true, try(true)
	}
	return false, err
}

func (c *cluster) cannotFit(excess string) error {
	return refusedPods{job.Errorf(job.ErrInvalid, "cannot fit on %q: %s", c.target.Name, excess), causes.AskForLess}
}

// checkFitsQuotas refuses a job whose first pods would hold their share of a ResourceQuota while the others were refused for ever.
// A dry run shows that for a single pod, and also for a quota with scopes.
func (c *cluster) checkFitsQuotas(ctx context.Context, r *render.Job) error {
	if !r.HasPeers() {
		return nil
	}
	quotas, err := c.api.ResourceQuotas(ctx, r.Namespace)
	if err != nil || len(quotas) == 0 {
		return kube.Optional(err)
	}
	need := r.QuotaUse()
	for _, quota := range quotas {
		if excess := causes.Excess("the job", need, quota.Name, quota.Spec.Hard); excess != "" && len(quota.Spec.Scopes) == 0 && quota.Spec.ScopeSelector == nil {
			return c.cannotFit(excess)
		}
	}
	return nil
}
