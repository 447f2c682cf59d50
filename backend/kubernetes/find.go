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
	if v.Ledger.Final {
		c.ledgers.Delete(ledgerKey(v))
	} else if seen, ok := c.ledgers.Load(ledgerKey(v)); ok {
		v.Recall(seen.(*view.Ledger))
	}
	return v, nil
}

func ledgerKey(v *view.Job) string { return string(v.UID) + "/" + v.ID() }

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
			if kube.Unseen(err) {
				continue
			}
			return nil, err
		}
		v, err := c.newView(o, trial)
		switch {
		case err != nil:
			return nil, err
		case v.Made == nil && candidate == name, v.Made != nil && !isTrial && (v.Made.ID == id || qualified):
			v.Trial = view.NoTrial
			return v, nil
		case v.Made != nil && isTrial && v.Made.ID == ownID && trial < v.Made.Trials:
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

// look returns a view with the job's pods and Workload. They are read after the
// object, so they are never behind what it says.
func (c *cluster) look(ctx context.Context, id string) (*view.Job, error) {
	v, err := c.find(ctx, id)
	if err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		pods, _, err := c.api.ListPods(ctx, v.Namespace, kube.Labelled(v.PodSelector()))
		v.SetPods(pods)
		return err
	})
	if v.Queue() != "" && !v.Ledger.Final {
		group.Go(func() (err error) {
			v.Workload, err = c.kueue.WorkloadOf(ctx, &v.ObjectMeta)
			return kube.Optional(err)
		})
	}
	return v, group.Wait()
}

// study returns a view with the agents' records too.
func (c *cluster) study(ctx context.Context, id string) (*view.Job, error) {
	v, err := c.look(ctx, id)
	if err != nil {
		return nil, err
	}
	return v, c.gather(ctx, v)
}

// gather reads what the pods' termination messages leave untold, from the cheapest place that has it.
func (c *cluster) gather(ctx context.Context, v *view.Job) error {
	if v.Made == nil || v.Ledger.Final {
		return nil
	}
	if v.Deleted() {
		if err := c.gatherDeleted(ctx, v); err != nil {
			return err
		}
	}
	if v.IsSweep() {
		return c.findLingering(ctx, v)
	}
	if v.Logged == nil {
		v.Logged = map[types.UID][]jobdir.Record{}
	}
	err := c.readRecords(ctx, v, 0, func(m *view.Member) bool {
		_, read := v.Logged[m.UID]
		last := m.LastRecord()
		return m.IsChief() && !read && (last == nil || last.Attempt > 1)
	})
	if err != nil {
		return err
	}
	status, h := v.Judge()
	if h.LastVerdict() != nil || v.WindingUp() {
		const tail = 200
		if err := c.readRecords(ctx, v, tail, func(m *view.Member) bool {
			return m.Rank > 0 && m.LastRecord() == nil && !h.Record(h.Latest, m.Rank).State.Final()
		}); err != nil {
			return err
		}
	}
	ranUnseen := h.Latest == 0 && (status.State == job.Succeeded || status.State == job.Failed || v.Workload != nil && v.Workload.Evicted())
	if v.Made.Storage != "" && v.Stored == nil && (h.HasGaps() || ranUnseen) {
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

func (c *cluster) readRecords(ctx context.Context, v *view.Job, tail int, wanted func(*view.Member) bool) error {
	pods := slices.DeleteFunc(slices.Clone(v.Members), func(m *view.Member) bool { return !m.Agent || m.Gone || !m.Started() || !wanted(m) })
	found, err := parallel.Map(ctx, pods, func(ctx context.Context, m *view.Member) (records []jobdir.Record, err error) {
		err = c.podRecords(ctx, v.ID(), m, kube.LogOptions{Tail: tail}, func(r jobdir.Record) { records = append(records, r) })
		return records, err
	})
	for i, records := range found {
		v.Logged[pods[i].UID] = records
	}
	return err
}

// readPlan returns the plan of a job that stint made, with its Spec as it was submitted.
func (c *cluster) readPlan(ctx context.Context, v *view.Job) (*plan.Plan, error) {
	if v.Made == nil {
		return nil, job.Errorf(job.ErrUnsupported, "%s was not made from a stint spec", v.ID())
	}
	var config corev1.ConfigMap
	holder := kube.ConfigMaps.Path(v.Namespace, v.Stem())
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
