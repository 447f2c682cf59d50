package kubernetes

import (
	"context"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/base/parallel"
)

func (c *cluster) Delete(ctx context.Context, id string) error {
	v, err := c.findWithPods(ctx, id)
	if err != nil {
		return err
	}
	if err := c.strategyOf(v).remove(ctx, v); err != nil {
		return err
	}
	if v.Record == nil {
		if err := os.RemoveAll(c.savedLogsDir(v)); err != nil {
			return err
		}
	}
	if err := c.api.Remove(ctx, v.Path()); err != nil || v.Prefix() == "" {
		return err
	}
	if err := kube.Optional(c.removeMarkers(ctx, v)); err != nil {
		return err
	}
	// The cluster deletes what the job owns, but a submit that died may have left objects with no owner.
	return c.forEachChild(ctx, v.Namespace, layout.LabelSubmission+"="+v.Prefix(), func(ctx context.Context, path string, _ *metav1.PartialObjectMetadata) error {
		return c.api.Remove(ctx, path)
	})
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
