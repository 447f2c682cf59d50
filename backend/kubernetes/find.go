package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// newView is [view.Of] with the history that this process remembers.
func (c *cluster) newView(o *kinds.Object, trial int) (*view.Job, error) {
	v, err := view.Of(o, trial)
	if err != nil {
		return nil, err
	}
	if v.Saved.Complete {
		c.histories.Delete(historyKey(v))
	} else if seen, ok := c.histories.Load(historyKey(v)); ok {
		v.Recall(seen.(*view.SavedHistory))
	}
	return v, nil
}

func historyKey(v *view.Job) string { return string(v.UID) + "/" + v.ID() }

// find returns a view of a job's object alone. A job that stint did not make is known by its name, or by KIND/NAME.
func (c *cluster) find(ctx context.Context, id string) (*view.Job, error) {
	c.clearAbandoned(ctx)
	ownID, trial, isTrial := job.SplitTrialID(id)
	if !isTrial {
		trial = view.NoTrial
	}
	kindName, name, qualified := strings.Cut(id, "/")
	candidates := []string{name}
	if !qualified {
		kindName = ""
		name = id
		candidates = slices.Compact([]string{layout.ObjectName(ownID), name})
	}
	var forbidden error
	for _, candidate := range candidates {
		if !kube.IsName(candidate) {
			continue
		}
		o, err := kinds.Get(ctx, c.api, kindName, candidate)
		if errors.Is(err, job.ErrForbidden) {
			forbidden = err
		}
		if kube.IsAbsentOrForbidden(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		v, err := c.newView(o, trial)
		switch {
		case err != nil:
			return nil, err
		case v.Record == nil:
			if candidate == name {
				v.Trial = view.NoTrial
				return v, nil
			}
		case !isTrial && qualified, v.Record.ID == ownID && trial < v.Record.Trials:
			return v, nil
		}
	}
	if forbidden != nil {
		return nil, forbidden
	}
	if job.ValidID(ownID) {
		o, err := c.findDeleted(ctx, ownID)
		if err != nil {
			return nil, err
		}
		if o != nil && trial < o.Receipt.Trials {
			return c.newView(o, trial)
		}
	}
	return nil, job.Errorf(job.ErrNotFound, "no job %q in namespace %s", id, c.api.Namespace())
}

// findWithPods returns a view with the job's pods and Workload. They are read after the
// object, so they are never older than it.
func (c *cluster) findWithPods(ctx context.Context, id string) (*view.Job, error) {
	v, err := c.find(ctx, id)
	if err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		pods, err := c.api.ListPods(ctx, v.Namespace, kube.Labelled(v.PodSelector()))
		v.SetPods(pods)
		c.markSilentPods(v)
		return err
	})
	if v.Queue() != "" && !v.Saved.Complete {
		group.Go(func() (err error) {
			v.Workload, err = c.kueue.WorkloadOf(ctx, &v.ObjectMeta)
			return kube.Optional(err)
		})
	}
	return v, group.Wait()
}

// findWithRecords returns a view with the agents' records too.
func (c *cluster) findWithRecords(ctx context.Context, id string) (*view.Job, error) {
	v, err := c.findWithPods(ctx, id)
	if err != nil {
		return nil, err
	}
	return v, c.loadRecords(ctx, v)
}

// readPlan returns the plan of a job that stint made, with its Spec as it was submitted.
func (c *cluster) readPlan(ctx context.Context, v *view.Job) (*plan.Plan, error) {
	if v.Trial == view.NoTrial {
		return c.fetchPlan(ctx, v)
	}
	return c.plans.Get(ctx, string(v.UID), func() (*plan.Plan, error) { return c.fetchPlan(ctx, v) })
}

func (c *cluster) fetchPlan(ctx context.Context, v *view.Job) (*plan.Plan, error) {
	if v.Record == nil {
		return nil, job.Errorf(job.ErrUnsupported, "%s was not made from a stint spec", v.ID())
	}
	var config corev1.ConfigMap
	holder := kube.ConfigMaps.Path(v.Namespace, v.Prefix())
	if v.Deleted() {
		holder = v.Path()
	}
	if err := c.api.Get(ctx, holder, &config); err != nil {
		return nil, fmt.Errorf("reading the plan of job %s: %w", v.ID(), err)
	}
	if config.Data[layout.KeyPlan] == "" {
		return nil, job.Errorf(job.ErrNotFound, "the plan of job %s was deleted with it", v.ID())
	}
	p, err := plan.Decode([]byte(config.Data[layout.KeyPlan]))
	if err == nil {
		p.Spec.Output = cmp.Or(config.Data[layout.KeyOutput], p.Spec.Output)
	}
	return p, err
}
