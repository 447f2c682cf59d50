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
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// newView is [view.Of] with what this process has already seen of the job.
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

// find returns a view of a job's object alone. A job that others made is known by its name, or by KIND/NAME.
func (c *cluster) find(ctx context.Context, id string) (*view.Job, error) {
	ownID, trial, isTrial := job.SplitTrialID(id)
	if !isTrial {
		trial = view.NoTrial
	}
	kindName, name, qualified := strings.Cut(id, "/")
	if !qualified {
		kindName = ""
		name = id
	}
	var hidden error
	for _, candidate := range slices.Compact([]string{layout.ObjectName(ownID), name}) {
		if !kube.IsName(candidate) || qualified && candidate != name {
			continue
		}
		o, err := kinds.Get(ctx, c.api, kindName, candidate)
		if errors.Is(err, job.ErrForbidden) {
			hidden = err
		}
		if err != nil {
			if kube.IsAbsentOrForbidden(err) {
				continue
			}
			return nil, err
		}
		v, err := c.newView(o, trial)
		switch {
		case err != nil:
			return nil, err
		case v.Record == nil && candidate == name, v.Record != nil && !isTrial && (v.Record.ID == id || qualified):
			v.Trial = view.NoTrial
			return v, nil
		case v.Record != nil && isTrial && v.Record.ID == ownID && trial < v.Record.Trials:
			return v, nil
		}
	}
	if hidden != nil {
		return nil, hidden
	}
	if job.ValidID(ownID) {
		switch o, err := c.findDeleted(ctx, ownID); {
		case err != nil:
			return nil, err
		case o != nil && trial < o.Receipt.Trials:
			return c.newView(o, trial)
		}
	}
	return nil, job.Errorf(job.ErrNotFound, "no job %q in namespace %s", id, c.api.Namespace())
}

// findWithPods returns a view with the job's pods and Workload. They are read after the
// object, so they are never behind what it says.
func (c *cluster) findWithPods(ctx context.Context, id string) (*view.Job, error) {
	v, err := c.find(ctx, id)
	if err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		pods, err := c.api.ListPods(ctx, v.Namespace, kube.Labelled(v.PodSelector()))
		v.SetPods(pods)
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

// loadRecords reads what the pods' termination messages leave untold, from the cheapest place that has it.
func (c *cluster) loadRecords(ctx context.Context, v *view.Job) error {
	if v.Record == nil || v.Saved.Complete {
		return nil
	}
	if v.Deleted() {
		if err := c.loadDeletedRecords(ctx, v); err != nil {
			return err
		}
	}
	if v.IsSweep() {
		return c.findEndedAgents(ctx, v)
	}
	if v.Logged == nil {
		v.Logged = map[types.UID][]jobdir.Record{}
	}
	err := c.readRecords(ctx, v, 0, func(pod *view.Pod) bool {
		_, read := v.Logged[pod.UID]
		last := pod.LastRecord()
		return pod.IsChief() && !read && (last == nil || last.Attempt > 1)
	})
	if err != nil {
		return err
	}
	status, h := v.Judge()
	if h.LastVerdict() != nil || v.AgentsAreEnding() {
		const tail = 200
		if err := c.readRecords(ctx, v, tail, func(pod *view.Pod) bool {
			return pod.Rank > 0 && pod.LastRecord() == nil && !h.Record(h.Latest, pod.Rank).State.Final()
		}); err != nil {
			return err
		}
	}
	ranUnseen := h.Latest == 0 && (status.State == job.Succeeded || status.State == job.Failed || v.Workload.Evicted())
	if v.Record.Storage != "" && v.Stored == nil && (h.HasGaps() || ranUnseen) {
		v.Stored = []jobdir.Record{}
		store, err := c.storageOf(ctx, v)
		if err == nil {
			v.Stored, err = jobdir.Reader{Store: store}.AllRecords(ctx, v.ID())
			v.Stored = append([]jobdir.Record{}, v.Stored...)
		}
		if err != nil && ctx.Err() == nil {
			c.target.Notify("the earlier attempts of " + v.ID() + " cannot be read: " + err.Error())
		}
	}
	return ctx.Err()
}

func (c *cluster) readRecords(ctx context.Context, v *view.Job, tail int, wanted func(*view.Pod) bool) error {
	pods := slices.DeleteFunc(slices.Clone(v.Pods), func(pod *view.Pod) bool { return !pod.Agent || pod.Gone || !pod.Started() || !wanted(pod) })
	found, err := parallel.Map(ctx, pods, func(ctx context.Context, pod *view.Pod) (records []jobdir.Record, err error) {
		err = c.podRecords(ctx, v.ID(), pod, kube.LogOptions{Tail: tail}, func(r jobdir.Record) { records = append(records, r) })
		return records, err
	})
	for i, records := range found {
		v.Logged[pods[i].UID] = records
	}
	return err
}

// readPlan returns the plan of a job that stint made, with its Spec as it was submitted.
func (c *cluster) readPlan(ctx context.Context, v *view.Job) (*plan.Plan, error) {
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
