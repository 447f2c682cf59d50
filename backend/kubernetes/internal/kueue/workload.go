package kueue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

// Workload is Kueue's object for one job, with the fields that both versions share.
type Workload struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Active    *bool
		Priority  *int
		QueueName string
		PodSets   []struct {
			Name     string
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
		// ResourceRequests is what Kueue counts for all the pods of each set, while the workload waits.
		ResourceRequests []struct {
			Name      string
			Resources corev1.ResourceList
		}
	}
}

func (w *Workload) Active() bool { return w.Spec.Active == nil || *w.Spec.Active }

func (w *Workload) Is(condition string) bool {
	return meta.IsStatusConditionTrue(w.Status.Conditions, condition)
}

// Evicted reports whether there is a Workload and it was ever evicted.
func (w *Workload) Evicted() bool {
	return w != nil && meta.FindStatusCondition(w.Status.Conditions, "Evicted") != nil
}

func (w *Workload) waits() bool { return w.Active() && !w.Is("QuotaReserved") && !w.Is("Finished") }

func newestWorkload(all []*Workload) *Workload {
	if len(all) == 0 {
		return nil
	}
	// Times are in whole seconds, so a Workload can tie with the one that replaced it.
	live := func(w *Workload) int {
		if w.DeletionTimestamp != nil || w.Is("Finished") {
			return 0
		}
		return 1
	}
	return slices.MaxFunc(all, func(a, b *Workload) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), live(a)-live(b), cmp.Compare(a.Name, b.Name))
	})
}

func (c *Client) WorkloadOf(ctx context.Context, o *metav1.ObjectMeta) (*Workload, error) {
	all, err := list[Workload](ctx, c, "workloads", o.Namespace, labelJobUID+"="+string(o.UID))
	return newestWorkload(all), err
}

// TrackWorkload reports a job's newest Workload, which may be nil, at once and after each change.
func (c *Client) TrackWorkload(ctx context.Context, o *metav1.ObjectMeta, report func(*Workload)) error {
	workloads, err := c.served(ctx, "workloads")
	if err != nil {
		return err
	}
	known := map[types.UID]*Workload{}
	return c.api.Track(ctx, workloads.Path(o.Namespace), kube.Labelled(labelJobUID+"="+string(o.UID)), func(changes []kube.Change) {
		for _, change := range changes {
			delete(known, change.UID)
			if w := new(Workload); !change.Deleted && json.Unmarshal(change.Raw, w) == nil {
				known[change.UID] = w
			}
		}
		report(newestWorkload(slices.Collect(maps.Values(known))))
	})
}

// patchWorkload changes the spec of a job's Workload, waiting for Kueue to make it.
func (c *Client) patchWorkload(ctx context.Context, o *metav1.ObjectMeta, spec kube.Fields) error {
	workloads, err := c.served(ctx, "workloads")
	if err != nil {
		return err
	}
	deadline := time.Now().Add(workloadTimeout)
	return backoff.Poll(ctx, 75*time.Millisecond, 300*time.Millisecond, func() (bool, error) {
		w, err := c.WorkloadOf(ctx, o)
		switch {
		case err != nil:
			return false, err
		case w != nil:
			return true, c.api.Patch(ctx, workloads.Path(o.Namespace, w.Name), kube.Fields{"spec": spec})
		case time.Now().After(deadline):
			return false, job.Errorf(job.ErrState, "Kueue has made no Workload for %s in %s: check that its controller runs", o.Name, workloadTimeout)
		}
		return false, nil
	})
}

// SetActive deactivates a job's Workload, which evicts its pods, or undoes that.
func (c *Client) SetActive(ctx context.Context, o *metav1.ObjectMeta, active bool) error {
	return c.patchWorkload(ctx, o, kube.Fields{"active": active})
}

// CheckClass refuses a WorkloadPriorityClass that is known not to exist.
func (c *Client) CheckClass(ctx context.Context, name string) error {
	if err := c.get(ctx, "workloadpriorityclasses", "", name, nil); errors.Is(err, job.ErrNotFound) {
		return job.Errorf(job.ErrInvalid, "%w: correct kubernetes.workloadPriorityClass; `kubectl get workloadpriorityclasses` shows the classes", err)
	}
	return nil
}

// PriorityClassOf returns a class of that value, if there is one that this user can see.
func (c *Client) PriorityClassOf(ctx context.Context, priority int) (string, error) {
	if priority < math.MinInt32 || priority > math.MaxInt32 {
		return "", job.Errorf(job.ErrInvalid, "priority %d is outside Kueue's range of %d to %d", priority, math.MinInt32, math.MaxInt32)
	}
	type class struct {
		Metadata metav1.ObjectMeta
		Value    int
	}
	classes, err := list[class](ctx, c, "workloadpriorityclasses", "", "")
	if i := slices.IndexFunc(classes, func(c *class) bool { return c.Value == priority }); i >= 0 {
		return classes[i].Metadata.Name, nil
	}
	return "", kube.Optional(err)
}

func (c *Client) SetPriority(ctx context.Context, o *metav1.ObjectMeta, priority int) error {
	err := c.patchWorkload(ctx, o, kube.Fields{"priority": priority})
	if errors.Is(err, job.ErrForbidden) {
		return job.Errorf(job.ErrForbidden, "no WorkloadPriorityClass is known to have the value %d, and %w: name a class in kubernetes.workloadPriorityClass", priority, err)
	}
	return err
}
