package kubernetes

import (
	"context"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/job"
)

// reconcile returns the view's status, once the secrets of an ended job are erased and the ledger has what is new.
func (c *cluster) reconcile(ctx context.Context, v *view.Job) (*job.Status, error) {
	if v.Record == nil {
		return v.Status(), nil
	}
	var status *job.Status
	annotations := kube.Fields{}
	if v.IsSweep() {
		status = v.Status()
	} else {
		var h *view.History
		status, h = v.Judge()
		l, text := v.HistoryToSave(status, h)
		if l != nil {
			c.histories.Store(historyKey(v), l)
		}
		if text != "" {
			annotations[layout.AnnotationSavedHistory] = text
		}
		if status.State.Final() && h.Inferred && v.Replicas() > 1 {
			// Its peers take a lost rank 0 for a disruption, and would be started again.
			if err := kube.Optional(c.markStopped(ctx, v)); err != nil {
				return nil, err
			}
		}
		// An operator may fail the job before rank 0 has judged the attempt in which a pod was lost.
		if verdict := h.LastVerdict(); v.Batch == nil && v.Progress.State == job.Failed && !v.Record.OperatorLed && (verdict == nil || verdict.Again) {
			c.dismissAgents(ctx, v)
		}
	}
	if summary := v.SummaryToSave(*status); summary != "" {
		annotations[layout.AnnotationSummary] = summary
	}
	if err := c.eraseSecrets(ctx, v, status, annotations); err != nil {
		return nil, err
	}
	if status.State.Final() && !status.Unpulled {
		c.uncollected.Delete(status.ID)
	}
	return status, nil
}

// eraseSecrets erases those of an ended job, and writes the annotations. A user who may only read does neither.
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
	return kube.Optional(c.annotate(ctx, v, annotations))
}

// dismissAgents frees the nodes of agents that wait for a peer that their operator will not
// replace. Where that fails, they leave by themselves at the job's start timeout.
func (c *cluster) dismissAgents(ctx context.Context, v *view.Job) {
	c.callAgents(ctx, v, func(ctx context.Context, conn io.ReadWriteCloser) error {
		return control.Stop(ctx, conn, job.ReasonCancelled, "the operator has failed the job")
	})
}

// annotate writes to the job's object, and to the receipt that will outlive it.
func (c *cluster) annotate(ctx context.Context, v *view.Job, annotations kube.Fields) error {
	patch := kube.Fields{"metadata": kube.Fields{"annotations": annotations}}
	var group errgroup.Group
	group.Go(func() error { return c.api.Patch(ctx, v.Path(), patch) })
	if v.Storage().URI != "" && !v.Deleted() {
		group.Go(func() error { return kube.Optional(c.api.Patch(ctx, receiptPath(v), patch)) })
	}
	return group.Wait()
}
