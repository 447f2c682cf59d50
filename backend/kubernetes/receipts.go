package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

// A job with storage has a receipt, which outlives it when a time to live or kubectl
// deletes it. The receipt then stands in for the job's object, and storage for its pods.

// receipts returns a namespace's receipts, newest first, without those whose submit is still going on.
func (c *cluster) receipts(ctx context.Context, namespace string) ([]metav1.PartialObjectMetadata, error) {
	all, err := c.api.ListMetadata(ctx, kube.ConfigMaps.Path(namespace), layout.LabelPart+"="+layout.PartReceipt)
	all = slices.DeleteFunc(all, func(receipt metav1.PartialObjectMetadata) bool {
		return receipt.Annotations[layout.AnnotationSubmitting] != "" && !isOld(&receipt.ObjectMeta)
	})
	slices.SortStableFunc(all, func(a, b metav1.PartialObjectMetadata) int {
		return b.CreationTimestamp.Compare(a.CreationTimestamp.Time)
	})
	return all, kube.Optional(err)
}

// readReceipt returns the object that stands in for a receipt's job.
func (c *cluster) readReceipt(ctx context.Context, namespace, name string) (*kinds.Object, error) {
	var config corev1.ConfigMap
	if err := c.api.Get(ctx, kube.ConfigMaps.Path(namespace, name), &config); err != nil {
		return nil, err
	}
	receipt, err := layout.ReadReceipt(&config)
	if err != nil {
		return nil, err
	}
	return kinds.DeletedObject(config.ObjectMeta, receipt)
}

// findDeleted returns the stand-in for the job of that ID, or nil if no receipt has the ID.
func (c *cluster) findDeleted(ctx context.Context, id string) (*kinds.Object, error) {
	// Each trial of a sweep asks, so the receipts are listed only once.
	if name, ok := c.receiptNames.Load(id); ok {
		o, err := c.readReceipt(ctx, c.api.Namespace(), name.(string))
		if !errors.Is(err, job.ErrNotFound) {
			return o, err
		}
	}
	all, err := c.receipts(ctx, c.api.Namespace())
	if err != nil {
		return nil, err
	}
	for _, meta := range all {
		if layout.NameOfPrefix(meta.Labels[layout.LabelSubmission]) != layout.ObjectName(id) {
			continue
		}
		o, err := c.readReceipt(ctx, meta.Namespace, meta.Name)
		if kube.Optional(err) != nil {
			return nil, err
		} else if err != nil || o.Receipt.ID != id {
			continue
		}
		if gone, err := c.isGone(ctx, o); !gone {
			return nil, err
		}
		c.receiptNames.Store(id, meta.Name)
		return o, nil
	}
	return nil, nil
}

// isGone reports whether the object of a receipt's job certainly does not exist.
func (c *cluster) isGone(ctx context.Context, o *kinds.Object) (bool, error) {
	resource, err := kinds.ResourceOf(ctx, c.api, o.Kind)
	if errors.Is(err, job.ErrUnsupported) {
		return true, nil // the CRD is gone
	}
	var live metav1.PartialObjectMetadata
	if err == nil {
		err = c.api.Get(ctx, resource.Path(o.Namespace, o.Name), &live)
	}
	if errors.Is(err, job.ErrNotFound) {
		return true, nil
	}
	return err == nil && live.DeletionTimestamp != nil, kube.Optional(err)
}

// listDeleted returns the jobs that have a receipt and are not among the live ones.
func (c *cluster) listDeleted(ctx context.Context, filter job.Filter, receipts []metav1.PartialObjectMetadata, live []*kinds.Object, pods podsByJob) ([]job.Status, error) {
	taken := map[[2]string]bool{}
	for _, o := range live {
		taken[[2]string{o.Namespace, o.Name}] = o.DeletionTimestamp == nil
	}
	receipts = slices.DeleteFunc(receipts, func(receipt metav1.PartialObjectMetadata) bool {
		key := [2]string{receipt.Namespace, layout.NameOfPrefix(receipt.Labels[layout.LabelSubmission])}
		hidden := taken[key]
		taken[key] = true
		return hidden
	})
	storageCtx, cancel := limitStorageWait(ctx, filter)
	defer cancel()
	lists, err := parallel.Map(ctx, receipts, func(ctx context.Context, meta metav1.PartialObjectMetadata) ([]job.Status, error) {
		if status := view.Summary(&meta.ObjectMeta); status != nil {
			return []job.Status{*status}, nil
		}
		v, err := c.viewOfDeleted(ctx, &meta.ObjectMeta, filter)
		if v == nil {
			return nil, err
		}
		v.SetPods(pods.of(v))
		status, err := c.statusFromStorage(storageCtx, v)
		if err != nil {
			status = v.Unread(err)
		}
		return []job.Status{*status}, ctx.Err()
	})
	return slices.Concat(lists...), err
}

// viewOfDeleted returns nil for a receipt that cannot be read, whose job exists, or that the filter is sure to leave out.
func (c *cluster) viewOfDeleted(ctx context.Context, meta *metav1.ObjectMeta, filter job.Filter) (*view.Job, error) {
	o, err := c.readReceipt(ctx, meta.Namespace, meta.Name)
	var v *view.Job
	if err == nil {
		v, err = c.newView(o, view.NoTrial)
	}
	if errors.Is(err, job.ErrInvalid) || errors.Is(err, job.ErrUnsupported) {
		c.target.Notify(err.Error())
		return nil, nil
	} else if err != nil {
		return nil, kube.Optional(err)
	}
	if !strings.HasPrefix(v.ID(), filter.IDPrefix) || cmp.Or(filter.Name, v.Record.Name) != v.Record.Name {
		return nil, nil
	}
	// The list of jobs may have missed it, if it is very new or of a kind that this user may not list.
	if gone, err := c.isGone(ctx, o); !gone {
		return nil, err
	}
	return v, nil
}
