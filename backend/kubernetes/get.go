package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/plan"
	"github.com/stintml/stint/job"
)

// maxLedger leaves most of the 256 KiB that annotations may take to others.
const maxLedger = 64 << 10

// servedKind is a kind that this cluster has.
type servedKind struct {
	kind     kind
	resource resource
}

// operatorKinds returns the kinds, other than the default one, that were served a short while ago.
func (c *cluster) operatorKinds(ctx context.Context) (served []servedKind, err error) {
	for _, k := range kinds[1:] {
		info := k.info()
		r, ok, err := c.catalog.lookup(ctx, info.group, info.plural, info.versions...)
		if err != nil {
			return nil, optional(err)
		}
		if ok {
			served = append(served, servedKind{k, r})
		}
	}
	return served, nil
}

// find returns a view of a job's object alone. A job that others made is known by its name, or by KIND/NAME.
func (c *cluster) find(ctx context.Context, id string) (*view, error) {
	ownID, trial, isTrial := job.SplitTrialID(id)
	if !isTrial {
		trial = noTrial
	}
	kindName, name, qualified := strings.Cut(id, "/")
	if !qualified {
		kindName, name = "", id
	}
	var hidden error
	for _, candidate := range slices.Compact([]string{objectName(ownID), name}) {
		if !isName(candidate) || qualified && candidate != name {
			continue
		}
		o, err := c.getObject(ctx, kindName, candidate)
		if errors.Is(err, job.ErrForbidden) {
			hidden = err
		}
		if err != nil {
			if unseen(err) {
				continue
			}
			return nil, err
		}
		v, err := c.newView(o, trial)
		switch {
		case err != nil:
			return nil, err
		case v.made == nil && candidate == name, v.made != nil && !isTrial && (v.made.ID == id || qualified):
			v.trial = noTrial
			return v, nil
		case v.made != nil && isTrial && v.made.ID == ownID && trial < v.made.Trials:
			return v, nil
		}
	}
	if hidden != nil {
		return nil, hidden
	}
	return nil, job.Errorf(job.ErrNotFound, "no job %q in namespace %s", id, c.api.namespace())
}

func (c *cluster) getObject(ctx context.Context, kindName, name string) (*object, error) {
	get := func(served servedKind) (*object, error) {
		if kindName != "" && served.kind.info().name != kindName {
			return nil, job.ErrNotFound
		}
		var raw json.RawMessage
		if err := c.api.get(ctx, served.resource.path(c.api.namespace(), name), &raw); err != nil {
			return nil, err
		}
		o, err := newObject(served.kind, served.resource, raw)
		if err == nil && o.DeletionTimestamp != nil {
			return nil, job.ErrNotFound
		}
		return o, err
	}
	o, firstErr := get(servedKind{batchJob{}, jobResource})
	if !unseen(firstErr) {
		return o, firstErr
	}
	others, err := c.operatorKinds(ctx)
	if err != nil {
		return nil, err
	}
	objects, errs := make([]*object, len(others)), make([]error, len(others))
	var wg sync.WaitGroup
	for i, served := range others {
		wg.Go(func() { objects[i], errs[i] = get(served) })
	}
	wg.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return !unseen(err) }); i >= 0 {
		return objects[i], errs[i]
	}
	return nil, firstErr
}

// look returns a view with the job's pods and Workload. They are read after the
// object, so they are never behind what it says.
func (c *cluster) look(ctx context.Context, id string) (*view, error) {
	v, err := c.find(ctx, id)
	if err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		pods, _, err := c.api.listPods(ctx, v.Namespace, labelled(v.podSelector()))
		v.setPods(pods)
		return err
	})
	if v.queue() != "" && !v.ledger.Final {
		group.Go(func() (err error) {
			v.workload, err = c.workloadOf(ctx, v.object)
			return optional(err)
		})
	}
	return v, group.Wait()
}

// study returns a view with the agents' records too.
func (c *cluster) study(ctx context.Context, id string) (*view, error) {
	v, err := c.look(ctx, id)
	if err != nil {
		return nil, err
	}
	return v, c.gather(ctx, v)
}

// gather reads what the pods' termination messages leave untold, from the cheapest place that has it.
func (c *cluster) gather(ctx context.Context, v *view) error {
	if v.made == nil || v.isSweep() || v.ledger.Final {
		return nil
	}
	if v.logged == nil {
		v.logged = map[types.UID][]jobdir.Record{}
	}
	err := c.readRecords(ctx, v, 0, func(m *member) bool {
		_, read := v.logged[m.UID]
		last := m.lastRecord()
		return m.isChief() && !read && (last == nil || last.Attempt > 1)
	})
	if err != nil {
		return err
	}
	status, h := v.assess(v.chiefOutcomes()(v.trial))
	if h.verdict(h.latest) != nil || v.windingUp() {
		const tail = 200
		if err := c.readRecords(ctx, v, tail, func(m *member) bool {
			return m.rank > 0 && m.lastRecord() == nil && !h.records[[2]int{h.latest, m.rank}].State.Final()
		}); err != nil {
			return err
		}
	}
	ranUnseen := h.latest == 0 && (status.State == job.Succeeded || status.State == job.Failed || v.workload != nil && v.workload.evicted())
	if v.made.Storage != "" && v.stored == nil && (h.hasGaps() || ranUnseen) {
		v.stored = []jobdir.Record{}
		store, err := c.storageOf(ctx, v)
		if err == nil {
			v.stored, err = jobdir.Reader{Store: store}.AllRecords(ctx, v.id())
			v.stored = append([]jobdir.Record{}, v.stored...)
		}
		if err != nil && ctx.Err() == nil {
			c.target.Notify("the earlier attempts of " + v.id() + " cannot be read: " + err.Error())
		}
	}
	return ctx.Err()
}

func (c *cluster) readRecords(ctx context.Context, v *view, tail int, wanted func(*member) bool) error {
	pods := slices.DeleteFunc(slices.Clone(v.members), func(m *member) bool { return !m.agent || m.gone || !m.started() || !wanted(m) })
	found := make([][]jobdir.Record, len(pods))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for i, m := range pods {
		group.Go(func() error {
			return c.podRecords(ctx, v.id(), m, logOptions{tail: tail}, func(r jobdir.Record) { found[i] = append(found[i], r) })
		})
	}
	err := group.Wait()
	for i, m := range pods {
		v.logged[m.UID] = found[i]
	}
	return err
}

// settle returns the view's status, once the secrets of an ended job are erased and the ledger has what is new.
func (c *cluster) settle(ctx context.Context, v *view) (*job.Status, error) {
	if v.made == nil {
		return v.status(), nil
	}
	var status *job.Status
	annotations := fields{}
	if v.isSweep() {
		status = v.status()
	} else {
		var h *history
		status, h = v.assess(v.chiefOutcomes()(v.trial))
		if text := c.updateLedger(v, status, h); text != "" {
			annotations[annotationLedger] = text
		}
		if status.State.Final() && h.guessed && v.size() > 1 {
			// Its peers take a lost rank 0 for a disruption, and would be started again.
			if err := optional(c.markStopped(ctx, v)); err != nil {
				return nil, err
			}
		}
		if verdict := h.verdict(h.latest); v.batch == nil && v.progress.state == job.Failed && verdict != nil && verdict.Again {
			c.dismissAgents(ctx, v)
		}
	}
	if err := c.eraseSecrets(ctx, v, status, annotations); err != nil {
		return nil, err
	}
	if status.State.Final() && !status.Unpulled {
		c.uncollected.Delete(status.ID)
	}
	return status, nil
}

func (c *cluster) updateLedger(v *view, status *job.Status, h *history) (annotation string) {
	l := &ledger{Version: formatVersion, Final: status.State.Final()}
	for _, record := range h.sorted() {
		if l.Final || h.verdict(record.Attempt) != nil {
			l.Records = append(l.Records, record)
		}
	}
	// An attempt that was retried in place is in its pod's log, which is read anyway.
	podLost := v.anyPod(func(m *member) bool { return m.isChief() && (m.ended() || m.DeletionTimestamp != nil) }) || v.stored != nil
	if !l.knowsMoreThan(v.ledger) || !l.Final && !podLost || v.logged == nil {
		return ""
	}
	for _, e := range h.eras {
		waits := v.anyPod(func(m *member) bool { return m.UID == e.Pod && !m.ended() && m.DeletionTimestamp == nil })
		if !waits || l.Final {
			l.Eras = append(l.Eras, e)
		}
	}
	if v.trial != noTrial && l.Final && h.latest <= 1 {
		return ""
	}
	c.ledgers.Store(v.ledgerKey(), l)
	text, _ := json.Marshal(l) // plain data
	if len(text) > maxLedger {
		brief := *l
		brief.Records = slices.DeleteFunc(slices.Clone(l.Records), func(r jobdir.Record) bool { return r.Rank > 0 })
		brief.Final = false
		text, _ = json.Marshal(brief)
	}
	if v.trial != noTrial || len(text) > maxLedger {
		return ""
	}
	return string(text)
}

// eraseSecrets erases those of an ended job, and writes the annotations. A user who may only read does neither.
func (c *cluster) eraseSecrets(ctx context.Context, v *view, status *job.Status, annotations fields) error {
	if v.keepsSecrets() && status.State.Final() {
		if err := c.api.remove(ctx, secretResource.path(v.Namespace, v.stem()+privateSuffix)); err == nil {
			annotations[annotationErased] = "true"
		} else if !unseen(err) {
			return err
		}
	}
	if len(annotations) == 0 {
		return nil
	}
	return optional(c.annotate(ctx, v, annotations))
}

func (v *view) keepsSecrets() bool {
	return v.made != nil && v.made.Private && v.trial == noTrial && v.Annotations[annotationErased] == ""
}

func (c *cluster) annotate(ctx context.Context, v *view, annotations fields) error {
	return c.api.patch(ctx, v.path(), fields{"metadata": fields{"annotations": annotations}})
}

func (c *cluster) Get(ctx context.Context, id string) (*job.Status, error) {
	v, err := c.look(ctx, id)
	if err != nil {
		return nil, err
	}
	var (
		status *job.Status
		p      *plan.Plan
		events []job.Event
	)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if err = c.gather(ctx, v); err == nil {
			status, err = c.settle(ctx, v)
		}
		return err
	})
	group.Go(func() (err error) {
		if v.made != nil {
			p, err = c.readPlan(ctx, v)
		}
		return optional(err)
	})
	group.Go(func() (err error) {
		events, err = c.jobEvents(ctx, v)
		return optional(err)
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if p != nil {
		status.Spec, status.Code = &p.Spec, &p.Code
		if v.trial != noTrial && p.Spec.Sweep != nil {
			status.Params = p.Spec.Sweep.Params(v.trial)
		}
	}
	status.Events, status.Links = events, c.links(v)
	return status, nil
}
