package kubernetes

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

func (c *cluster) Get(ctx context.Context, id string) (*job.Status, error) {
	v, err := c.findWithPods(ctx, id)
	if err != nil {
		return nil, err
	}
	var status *job.Status
	var p *plan.Plan
	var events []job.Event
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
	status.Events = withFaultEvents(events, status.Attempts)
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

// reconcile returns the view's status. It also saves what is new in the job's history, and cleans up after an ended job.
func (c *cluster) reconcile(ctx context.Context, v *view.Job) (*job.Status, error) {
	if v.Record == nil {
		return v.Status(), nil
	}
	status, h := v.StatusAndHistory()
	c.avoidFaultyNodes(ctx, v, status)
	c.releaseLostPods(ctx, v, status)
	c.dismissLaunchers(ctx, v)
	annotations := kube.Fields{}
	if !v.IsSweep() {
		saved, text := v.HistoryToSave(status, h)
		if saved != nil {
			c.histories.Store(historyKey(v), saved)
		}
		if text != "" {
			annotations[layout.AnnotationSavedHistory] = text
		}
		if status.State.Final() && h.Inferred && (v.Replicas() > 1 || len(v.LostPods()) > 0) {
			// If rank 0 dies, the other pods exit as if preempted and Kubernetes restarts them, so stop them here.
			// So does a pod whose node comes back.
			if err := kube.Optional(c.markStopped(ctx, v)); err != nil {
				return nil, err
			}
		}
		if v.OutOfDisk() && !v.Saved.Complete {
			if err := kube.Optional(c.markStopped(ctx, v)); err != nil {
				return nil, err
			}
			c.callAgents(ctx, v, func(ctx context.Context, conn io.ReadWriteCloser) error {
				return control.Stop(ctx, conn, job.ReasonCancelled, "a replica has run out of disk space")
			})
		}
		// An operator may fail the job before rank 0 has judged the attempt in which a pod was lost.
		if v.Batch == nil && v.Progress.State == job.Failed && !v.Record.OperatorLed && !h.Concluded() {
			// The agents would wait until their start timeout for a peer that never comes.
			c.callAgents(ctx, v, func(ctx context.Context, conn io.ReadWriteCloser) error {
				return control.Stop(ctx, conn, job.ReasonCancelled, "the operator has failed the job")
			})
		}
	}
	if summary := v.SummaryToSave(*status); summary != "" {
		annotations[layout.AnnotationSummary] = summary
	}
	if err := c.eraseSecrets(ctx, v, status, annotations); err != nil {
		return nil, err
	}
	if status.State.Final() && !status.Unpulled {
		c.pullReminders.Delete(status.ID)
	}
	return status, nil
}

// eraseSecrets deletes the secrets of an ended job, and writes the annotations. A user who may only read does neither.
func (c *cluster) eraseSecrets(ctx context.Context, v *view.Job, status *job.Status, annotations kube.Fields) error {
	if v.KeepsSecrets() && status.State.Final() {
		if err := c.api.Remove(ctx, kube.Secrets.Path(v.Namespace, v.Prefix()+layout.PrivateSuffix)); err == nil {
			annotations[layout.AnnotationErased] = "true"
		} else if !kube.IsAbsentOrForbidden(err) {
			return err
		}
	}
	if len(annotations) == 0 {
		return nil
	}
	return kube.Optional(c.strategyOf(v).annotate(ctx, v, annotations))
}
