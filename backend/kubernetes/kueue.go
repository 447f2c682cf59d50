package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/job"
)

const (
	labelJobUID = kueueGroup + "/job-uid"
	// defaultQueue is the LocalQueue that Kueue gives to a job that names none.
	defaultQueue = "default"
	// workloadTimeout is how long Kueue may take to notice a new job.
	workloadTimeout = time.Minute
)

var kueueVersions = []string{"v1beta2", "v1beta1"}

// kueue returns one of Kueue's resources, or [job.ErrNotFound] where Kueue is not installed.
func (c *cluster) kueue(ctx context.Context, plural string) (resource, error) {
	r, ok, err := c.catalog.require(ctx, kueueGroup, plural, kueueVersions...)
	if !ok && err == nil {
		err = job.Errorf(job.ErrNotFound, "Kueue is not installed on this cluster")
	}
	return r, err
}

func (c *cluster) getKueue(ctx context.Context, plural, namespace, name string, out any) error {
	r, err := c.kueue(ctx, plural)
	if err != nil {
		return err
	}
	return c.api.get(ctx, r.path(namespace, name), out)
}

func listKueue[T any](ctx context.Context, c *cluster, plural, namespace, selector string) ([]*T, error) {
	r, err := c.kueue(ctx, plural)
	if err != nil {
		return nil, err
	}
	items, _, err := listAll[*T](ctx, c.api, request{path: r.path(namespace), query: labelled(selector)})
	return items, err
}

// workload is Kueue's account of one job, in the fields that both versions share.
type workload struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Active    *bool
		Priority  *int
		QueueName string
		PodSets   []struct {
			Count    int
			MinCount *int
			Template struct {
				Spec struct {
					Containers []struct{ Resources corev1.ResourceRequirements }
				}
			}
		}
	}
	Status struct {
		Conditions      []metav1.Condition
		AdmissionChecks []struct{ Name, State, Message string }
	}
}

func (w *workload) active() bool { return w.Spec.Active == nil || *w.Spec.Active }
func (w *workload) is(condition string) bool {
	return meta.IsStatusConditionTrue(w.Status.Conditions, condition)
}
func (w *workload) evicted() bool {
	return meta.FindStatusCondition(w.Status.Conditions, "Evicted") != nil
}
func (w *workload) waits() bool { return w.active() && !w.is("QuotaReserved") && !w.is("Finished") }

// cause says why Kueue has not admitted the workload, in Kueue's words.
func (w *workload) cause() *job.Cause {
	if w.is("QuotaReserved") {
		for _, check := range w.Status.AdmissionChecks {
			if check.State != "Ready" {
				return &job.Cause{Reason: "AdmissionCheck", Message: strings.TrimSuffix(fmt.Sprintf("admission check %s is %s: %s", check.Name, check.State, check.Message), ": ")}
			}
		}
		return nil
	}
	condition := meta.FindStatusCondition(w.Status.Conditions, "QuotaReserved")
	if condition == nil {
		return nil
	}
	cause := &job.Cause{Reason: reasonQuota, Message: condition.Message}
	switch {
	case strings.Contains(condition.Message, "maximum capacity") && !strings.Contains(condition.Message, "unused quota"),
		strings.Contains(condition.Message, "unavailable in ClusterQueue"):
		cause.Reason, cause.Permanent, cause.Fix = reasonCannotFit, true, "ask for less, or use another queue"
	case condition.Reason == "Inadmissible":
		cause.Reason, cause.Fix = reasonQueue, "`stint queues` shows the queues"
		cause.Permanent = strings.Contains(condition.Message, "doesn't exist")
	}
	return cause
}

func newestWorkload(all []*workload) *workload {
	if len(all) == 0 {
		return nil
	}
	return slices.MaxFunc(all, func(a, b *workload) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
}

func (c *cluster) workloadOf(ctx context.Context, o *object) (*workload, error) {
	all, err := listKueue[workload](ctx, c, "workloads", o.Namespace, labelJobUID+"="+string(o.UID))
	return newestWorkload(all), err
}

// patchWorkload changes the spec of a job's Workload, waiting for Kueue to make it.
func (c *cluster) patchWorkload(ctx context.Context, o *object, spec fields) error {
	workloads, err := c.kueue(ctx, "workloads")
	if err != nil {
		return err
	}
	for tries, start := 1, time.Now(); time.Since(start) < workloadTimeout; tries++ {
		w, err := c.workloadOf(ctx, o)
		if err != nil {
			return err
		}
		if w != nil {
			return c.api.patch(ctx, workloads.path(o.Namespace, w.Name), fields{"spec": spec})
		}
		if err := sleep(ctx, backoff(tries)/4); err != nil {
			return err
		}
	}
	return job.Errorf(job.ErrState, "Kueue has made no Workload for %s in %s: check that its controller runs", o.Name, workloadTimeout)
}

func (c *cluster) setWorkloadPriority(ctx context.Context, o *object, priority int) error {
	err := c.patchWorkload(ctx, o, fields{"priority": priority})
	if errors.Is(err, job.ErrForbidden) {
		return job.Errorf(job.ErrForbidden, "no WorkloadPriorityClass is known to have the value %d, and %w: name a class in kubernetes.workloadPriorityClass", priority, err)
	}
	return err
}

// priorityClassOf returns a class of that value, if there is one that this user can see.
func (c *cluster) priorityClassOf(ctx context.Context, priority int) (string, error) {
	if priority < math.MinInt32 || priority > math.MaxInt32 {
		return "", job.Errorf(job.ErrInvalid, "priority %d is outside Kueue's range of %d to %d", priority, math.MinInt32, math.MaxInt32)
	}
	type class struct {
		Metadata metav1.ObjectMeta
		Value    int
	}
	classes, err := listKueue[class](ctx, c, "workloadpriorityclasses", "", "")
	if i := slices.IndexFunc(classes, func(c *class) bool { return c.Value == priority }); i >= 0 {
		return classes[i].Metadata.Name, nil
	}
	return "", optional(err)
}

func (c *cluster) reprioritize(ctx context.Context, v *view, priority int) error {
	class, err := c.priorityClassOf(ctx, priority)
	if err != nil {
		return err
	}
	if class != "" && class != v.Labels[labelPriorityClass] {
		// Kueue refuses a first class once the job runs.
		if err := c.api.patch(ctx, v.path(), fields{"metadata": fields{"labels": fields{labelPriorityClass: class}}}); !errors.Is(err, job.ErrInvalid) && !errors.Is(err, job.ErrForbidden) {
			return err
		}
	}
	return c.setWorkloadPriority(ctx, v.object, priority)
}

func errNoQueue(id string) error {
	return job.Errorf(job.ErrUnsupported, "a priority orders the jobs of a Kueue queue, and %s has none: add --queue, or set kubernetes.priorityClass for the pods", id)
}

func (c *cluster) pauseInKueue(ctx context.Context, v *view) error {
	if v.progress.suspended {
		// Kueue refuses this once it has let the job start.
		err := c.api.patch(ctx, v.path(), fields{"metadata": fields{
			"labels": fields{labelQueue: parkingQueue}, "annotations": fields{annotationQueue: v.queue()},
		}})
		if err != nil && !errors.Is(err, job.ErrInvalid) && !errors.Is(err, job.ErrForbidden) {
			return err
		}
		if err == nil {
			if w, err := c.workloadOf(ctx, v.object); err != nil || w == nil || !w.is("QuotaReserved") {
				return optional(err)
			}
		}
	}
	if v.progress.state.Final() {
		return nil
	}
	return c.patchWorkload(ctx, v.object, fields{"active": false})
}

func (c *cluster) resumeInKueue(ctx context.Context, v *view) error {
	if v.Labels[labelQueue] == parkingQueue {
		if err := c.api.patch(ctx, v.path(), fields{"metadata": fields{
			"labels": fields{labelQueue: v.queue()}, "annotations": fields{annotationQueue: nil},
		}}); err != nil {
			return err
		}
	}
	if v.workload == nil || v.workload.active() {
		return nil
	}
	return c.patchWorkload(ctx, v.object, fields{"active": true})
}

// consultKueue settles the job's queue and priority class, and refuses a job that the queue can never admit.
func (c *cluster) consultKueue(ctx context.Context, r *rendering) error {
	var queue localQueue
	// A cluster without Kueue is not asked again for each job that has no queue.
	_, installed, err := c.catalog.lookup(ctx, kueueGroup, "localqueues", kueueVersions...)
	if err == nil && !installed && r.queue == "" {
		err = job.ErrNotFound
	} else if err == nil {
		err = c.getKueue(ctx, "localqueues", r.namespace, cmp.Or(r.queue, defaultQueue), &queue)
	}
	switch {
	case err == nil:
		r.queue = queue.Name
	case !unseen(err):
		return err
	case r.queue != "" && errors.Is(err, job.ErrNotFound):
		return c.noSuchQueue(ctx, r)
	case r.queue == "" && (r.priorityClass != "" || r.spec.Priority != nil && *r.spec.Priority != 0):
		return errNoQueue("this job")
	case r.queue == "":
		return nil
	}
	if r.spec.Priority != nil && *r.spec.Priority != 0 {
		if r.priorityClass, err = c.priorityClassOf(ctx, *r.spec.Priority); err != nil {
			return err
		}
	} else if r.priorityClass != "" {
		if err := c.getKueue(ctx, "workloadpriorityclasses", "", r.priorityClass, nil); errors.Is(err, job.ErrNotFound) {
			return job.Errorf(job.ErrInvalid, "%w: `kubectl get workloadpriorityclasses` shows the classes", err)
		}
	}
	return c.checkFits(ctx, r, &queue)
}

func (c *cluster) noSuchQueue(ctx context.Context, r *rendering) error {
	queues, err := listKueue[localQueue](ctx, c, "localqueues", r.namespace, "")
	if errors.Is(err, job.ErrNotFound) {
		return job.Errorf(job.ErrInvalid, "there is no queue %q: %w, so submit with no queue", r.queue, err)
	}
	names := make([]string, len(queues))
	for i, queue := range queues {
		names[i] = queue.Name
	}
	return job.Errorf(job.ErrInvalid, "there is no queue %q in namespace %s, which has: %s", r.queue, r.namespace, cmp.Or(strings.Join(names, ", "), "none"))
}

func (c *cluster) checkFits(ctx context.Context, r *rendering, queue *localQueue) error {
	var cluster clusterQueue
	if queue.Spec.ClusterQueue == "" {
		return nil
	}
	if err := c.getKueue(ctx, "clusterqueues", "", queue.Spec.ClusterQueue, &cluster); err != nil || cluster.cohort() != "" {
		return optional(err)
	}
	copies := 1
	if r.spec.Sweep != nil {
		copies = min(max(r.spec.Sweep.MaxParallel, 1), r.spec.Sweep.Len())
	}
	asked := map[corev1.ResourceName]float64{}
	for _, role := range r.spec.ResolvedRoles() {
		gpu, _ := r.gpuType(role.Resources.GPUType) // checked already
		for name, amount := range r.requirements(*role.Resources, cmp.Or(r.options.GPUResource, gpu.Resource, defaultGPUResource)).Requests {
			asked[name] += amount.AsApproximateFloat64() * float64(role.Count*copies)
		}
	}
	for name, limit := range cluster.quota() {
		if asked[name] > limit {
			return job.Errorf(job.ErrInvalid, "cannot fit on %q: %s asked, queue %s holds at most %s",
				c.target.Name, amountOf(name, asked[name]), queue.Name, amountOf(name, limit))
		}
	}
	return nil
}
