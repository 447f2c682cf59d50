package kubernetes

import (
	"context"
	"io"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/job"
)

// reconcile returns the view's status. It also saves what is new in the job's history, and cleans up after an ended job.
func (c *cluster) reconcile(ctx context.Context, v *view.Job) (*job.Status, error) {
	if v.Record == nil {
		return v.Status(), nil
	}
	status, h := v.StatusAndHistory()
	annotations := kube.Fields{}
	if !v.IsSweep() {
		saved, text := v.HistoryToSave(status, h)
		if saved != nil {
			c.histories.Store(historyKey(v), saved)
		}
		if text != "" {
			annotations[layout.AnnotationSavedHistory] = text
		}
		if status.State.Final() && h.Inferred && v.Replicas() > 1 {
			// If rank 0 dies, the other pods exit as if preempted and Kubernetes restarts them, so stop them here.
			if err := kube.Optional(c.markStopped(ctx, v)); err != nil {
				return nil, err
			}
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
