package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/job"
)

func (c *cluster) Delete(ctx context.Context, id string) error {
	v, err := c.findWithPods(ctx, id)
	if err != nil {
		return err
	}
	if err := c.deleteStored(ctx, v); err != nil && v.Deleted() {
		return fmt.Errorf("%w (to forget the job and leave its files: kubectl delete -n %s configmap %s)", err, v.Namespace, v.Prefix()+layout.ReceiptSuffix)
	} else if err != nil {
		return fmt.Errorf("%w (to delete the job and leave its files: kubectl delete -n %s %s %s)", err, v.Namespace, v.Resource.Plural+"."+v.Resource.Group, v.Name)
	}
	c.uncollected.Delete(id)
	if v.Record == nil {
		if err := os.RemoveAll(c.savedLogsDir(v)); err != nil {
			return err
		}
	}
	// The receipt goes first, or for a moment it would stand in for the job.
	if v.Storage().URI != "" {
		if err := c.api.Remove(ctx, receiptPath(v)); err != nil {
			return err
		}
	}
	if err := c.api.Remove(ctx, v.Path()); err != nil || v.Prefix() == "" {
		return err
	}
	// The cluster collects what the job owns, but not what a submit that died left with no owner.
	return c.forEachChild(ctx, v.Namespace, layout.LabelSubmission+"="+v.Prefix(), func(ctx context.Context, path string, _ *metav1.PartialObjectMetadata) error {
		return c.api.Remove(ctx, path)
	})
}

func (c *cluster) deleteStored(ctx context.Context, v *view.Job) error {
	if v.Storage().URI == "" {
		return nil
	}
	status := v.Status()
	ran := status.StartedAt != nil && status.Reason != job.ReasonCannotStart || v.Workload.Evicted()
	if !ran && !v.Record.Staged && !v.Deleted() {
		return nil
	}
	store, err := c.storageOf(ctx, v)
	if errors.Is(err, job.ErrNotFound) {
		return nil // the claim is gone
	} else if err != nil {
		return err
	}
	return lifecycle.Remove(ctx, store, v.Record.ID, v.Record.Trials)
}

// forEachChild visits the objects, of the types that are made for jobs, that a label selector matches.
func (c *cluster) forEachChild(ctx context.Context, namespace, selector string, visit func(context.Context, string, *metav1.PartialObjectMetadata) error) error {
	resources, err := kinds.ChildResources(ctx, c.api)
	if err != nil {
		return err
	}
	return parallel.Each(ctx, resources, func(ctx context.Context, res kube.Resource) error {
		children, err := c.api.ListMetadata(ctx, res.Path(namespace), selector)
		for _, child := range children {
			if err := visit(ctx, res.Path(namespace, child.Name), &child); err != nil {
				return err
			}
		}
		return kube.Optional(err)
	})
}
