package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/job"
)

// This file holds doctor's checks of the rules that a namespace has for pods.

// checkPods has the server admit the pod of a job that sets nothing but the target's defaults.
func (c *cluster) checkPods(ctx context.Context) job.Check {
	spec := c.target.Defaults
	spec.ID = "stint-doctor"
	spec.Image = cmp.Or(spec.Image, c.settings.HelperImage, "busybox")
	kind := cmp.Or(cmp.Or(spec.Kubernetes, &job.Kubernetes{}).Kind, c.settings.Kind, kinds.Default.Info().Name)
	r, err := render.New(&driver.Request{Spec: spec}, c.renderTarget(), kind)
	var found admission
	if err == nil {
		found, err = c.admitJob(ctx, r)
	}
	if err == nil && r.PriorityClass != "" {
		err = c.kueue.CheckClass(ctx, r.PriorityClass)
	}
	refusal, refused := errors.AsType[refusedPods](err)
	switch {
	case refused:
		return checks.Failed("pods", refusal.error, cmp.Or(refusal.fix, "change the target's defaults to suit, with kubernetes.podPatch if need be"))
	case err != nil:
		return checks.Failed("pods", err, "correct the target's defaults")
	case found.unseen:
		return checks.Warned("pods", "not fully checked, since the namespace's quota is full or you may not create pods", "run `stint doctor` again later")
	case found.unclosed:
		problem, fix := found.unclosedSidecars()
		return checks.Warned("pods", problem, fix)
	}
	message := "the namespace admits a job with the target's defaults"
	if len(r.Sidecars.Annotations) > 0 {
		message += "; its service mesh is asked for a native sidecar"
	}
	if len(found.injected) > 0 {
		message += "; it adds " + strings.Join(found.injected, " and ") + " to each pod, which stint stops when the job ends"
	}
	return checks.Passed("pods", "%s", message)
}

// checkLimits finds full quotas, and the limits that a job gets without having asked for them.
func (c *cluster) checkLimits(ctx context.Context) job.Check {
	ranges, rangesErr := c.api.LimitRanges(ctx, c.api.Namespace())
	quotas, quotasErr := c.api.ResourceQuotas(ctx, c.api.Namespace())
	if err := cmp.Or(rangesErr, quotasErr); kube.DeniedByRole(err) {
		return checks.Warned("limits", "you may not list the namespace's LimitRanges or ResourceQuotas, so stint may not fit its own pods to them",
			"ask an administrator to apply the current deploy/role.yaml")
	} else if err != nil {
		return checks.Failed("limits", err, "")
	}
	if short := c.lacksObjects(quotas); len(short) > 0 {
		return checks.Failed("limits", errors.New("no job can be submitted: "+strings.Join(short, ", ")), causes.FreeObjects)
	}
	var problems, fixes []string
	if full := fullQuotas(quotas); len(full) > 0 {
		problems = append(problems, strings.Join(full, ", "))
		fixes = append(fixes, "wait for room, free some with `stint prune`, or ask for a larger quota")
	}
	if limits, settings := c.unaskedLimits(ranges); len(limits) > 0 {
		problems = append(problems, "a LimitRange holds a job that sets no limit to "+strings.Join(limits, " and "))
		fixes = append(fixes, "set "+strings.Join(settings, " and ")+" in the target's defaults")
	}
	if len(problems) > 0 {
		return checks.Warned("limits", strings.Join(problems, "; "), strings.Join(fixes, "; "))
	}
	return checks.Passed("limits", "no quota is full, and no LimitRange sets a job's limits unasked")
}

// lacksObjects names the quotas that have no room for the objects of the smallest job.
func (c *cluster) lacksObjects(quotas []*corev1.ResourceQuota) (short []string) {
	needed := map[string]int64{"jobs.batch": 1, "secrets": 1, "configmaps": 1}
	if c.storage.URI != "" {
		needed["configmaps"]++ // the receipt
	}
	for _, quota := range quotas {
		for _, name := range slices.Sorted(maps.Keys(quota.Status.Hard)) {
			hard, used := quota.Status.Hard[name], quota.Status.Used[name]
			if need := needed[strings.TrimPrefix(string(name), "count/")]; need > 0 && used.Value()+need > hard.Value() {
				short = append(short, fmt.Sprintf("quota %s has %s of its %s %s in use, and a job needs %d", quota.Name, &used, &hard, name, need))
			}
		}
	}
	return short
}

func fullQuotas(quotas []*corev1.ResourceQuota) (full []string) {
	for _, quota := range quotas {
		for _, name := range slices.Sorted(maps.Keys(quota.Status.Hard)) {
			hard := quota.Status.Hard[name]
			// A zero forbids something, such as load balancers. That matters only for the objects that a job needs.
			needed := slices.Contains([]string{"pods", "secrets", "configmaps", "services", "jobs.batch"}, strings.TrimPrefix(string(name), "count/"))
			computing := strings.Contains(string(name), "cpu") || strings.Contains(string(name), "memory") || kube.IsGPU(strings.TrimPrefix(string(name), "requests."))
			if (needed || (computing && !hard.IsZero())) && hard.Cmp(quota.Status.Used[name]) <= 0 {
				full = append(full, fmt.Sprintf("quota %s has none of its %s %s left", quota.Name, &hard, name))
			}
		}
	}
	return full
}

func (c *cluster) unaskedLimits(ranges []*corev1.LimitRange) (limits, settings []string) {
	options := cmp.Or(c.target.Defaults.Kubernetes, &job.Kubernetes{})
	for _, unasked := range []struct {
		name    corev1.ResourceName
		set     bool
		setting string
	}{
		{corev1.ResourceCPU, options.CPULimit > 0, "kubernetes.cpuLimit"},
		{corev1.ResourceMemory, options.MemoryLimit > 0 || c.target.Defaults.Resources.Memory > 0, "resources.memory"},
		{corev1.ResourceEphemeralStorage, c.target.Defaults.Resources.Disk > 0, "resources.disk"},
	} {
		for _, one := range ranges {
			for _, item := range one.Spec.Limits {
				if limit, ok := item.Default[unasked.name]; ok && !unasked.set && !slices.Contains(settings, unasked.setting) {
					limits = append(limits, causes.Amount(unasked.name, limit.AsApproximateFloat64()))
					settings = append(settings, unasked.setting)
				}
			}
		}
	}
	return limits, settings
}

// helperCheckTimeout is how long doctor waits for a helper pod, whose image may be large.
const helperCheckTimeout = 45 * time.Second

// checkHelper writes to the target's claim through a helper pod, as a job's user. It returns no check if there is no claim to try.
func (c *cluster) checkHelper(ctx context.Context) job.Check {
	if c.storage.Claim == "" {
		return job.Check{}
	}
	if cmp.Or(c.settings.HelperImage, c.target.Defaults.Image) == "" {
		return checks.Passed("helper", "not checked, since the target has no helperImage or default image; `stint doctor --probe --image IMAGE` tests the claim")
	}
	if errors.Is(c.api.Get(ctx, kube.Claims.Path(c.api.Namespace(), c.storage.Claim), nil), job.ErrNotFound) {
		return job.Check{} // the check of the storage says so
	}
	limited, cancel := context.WithTimeout(ctx, helperCheckTimeout)
	defer cancel()
	store, err := claim{c, c.storage}.open(limited, c.api.Namespace(), func() (*job.Spec, error) { return &c.target.Defaults, nil })
	if err != nil && limited.Err() != nil {
		return checks.Warned("helper", fmt.Sprintf("a helper pod did not start within %s", helperCheckTimeout),
			"see `kubectl get events` and the namespace's quota; if the image is large, set the target's helperImage to a small one")
	} else if err != nil {
		return checks.Failed("helper", err, "")
	}
	name := "doctor-" + naming.NewID()
	err = store.Put(ctx, name, strings.NewReader(""))
	if err == nil {
		err = store.Remove(ctx, name)
	}
	if err != nil {
		return checks.Failed("helper", fmt.Errorf("a pod cannot write to %s: %w", c.storage.URI, err), causes.ClaimFix(err.Error()))
	}
	if pod, borrowed := c.lenders.Load(store); borrowed {
		return checks.Passed("helper", "there is no room for a helper pod now, so the running pod %s wrote to %s", pod, c.storage.URI)
	}
	return checks.Passed("helper", "a helper pod started and wrote to %s", c.storage.URI)
}
