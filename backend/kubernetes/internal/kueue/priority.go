package kueue

import (
	"context"
	"errors"
	"math"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/job"
)

// CheckClass refuses a WorkloadPriorityClass that is known not to exist.
func (c *Client) CheckClass(ctx context.Context, name string) error {
	if err := c.get(ctx, "workloadpriorityclasses", "", name, nil); errors.Is(err, job.ErrNotFound) {
		return job.Errorf(job.ErrInvalid, "%w: `kubectl get workloadpriorityclasses` shows the classes", err)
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
