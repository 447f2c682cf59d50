package kubernetes

import (
	"context"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

func (c *cluster) Get(ctx context.Context, id string) (*job.Status, error) {
	v, err := c.findWithPods(ctx, id)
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
		if err := c.loadRecords(ctx, v); err != nil {
			return err
		}
		status, err = c.reconcile(ctx, v)
		return err
	})
	group.Go(func() (err error) {
		if v.Record != nil {
			p, err = c.readPlan(ctx, v)
		}
		return kube.Optional(err)
	})
	group.Go(func() (err error) {
		events, err = c.jobEvents(ctx, v)
		return kube.Optional(err)
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if p != nil {
		status.Spec = &p.Spec
		status.Code = &p.Code
		if v.Trial != view.NoTrial && p.Spec.Sweep != nil {
			status.Params = p.Spec.Sweep.Params(v.Trial)
		}
	}
	if v.Deleted() {
		status.Warnings = append(status.Warnings, "the cluster has deleted this job; its logs and files are in "+v.Record.Storage)
	}
	status.Events = events
	status.Links = c.links(v)
	return status, nil
}

// jobEvents returns the events of the job's object and the warnings of its first pods.
func (c *cluster) jobEvents(ctx context.Context, v *view.Job) ([]job.Event, error) {
	var uids []types.UID
	if v.Trial == view.NoTrial {
		uids = append(uids, v.UID)
	}
	for _, pod := range v.Current() {
		if len(uids) <= podsExamined && !v.IsSweep() {
			uids = append(uids, pod.UID)
		}
	}
	lists, err := parallel.Map(ctx, uids, func(ctx context.Context, uid types.UID) ([]*corev1.Event, error) {
		return c.api.Events(ctx, v.Namespace, uid)
	})
	var events []job.Event
	for _, e := range slices.Concat(lists...) {
		if e.InvolvedObject.UID == v.UID || e.Type == corev1.EventTypeWarning {
			events = append(events, job.Event{Time: kube.EventTime(e), Reason: e.Reason, Message: e.Message})
		}
	}
	slices.SortStableFunc(events, func(a, b job.Event) int { return a.Time.Compare(b.Time) })
	return events, err
}

func (c *cluster) links(v *view.Job) (links []job.Link) {
	if v.Deleted() {
		return nil
	}
	pod := ""
	if pods := v.Current(); len(pods) > 0 {
		pod = pods[0].Name
	}
	fill := strings.NewReplacer("{{namespace}}", v.Namespace, "{{name}}", v.Name, "{{pod}}", pod)
	for _, name := range slices.Sorted(maps.Keys(c.settings.Links)) {
		address := c.settings.Links[name]
		if pod != "" || !strings.Contains(address, "{{pod}}") {
			links = append(links, job.Link{Name: name, URL: fill.Replace(address)})
		}
	}
	return links
}
