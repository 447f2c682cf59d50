package kubernetes

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/cloud"
	"github.com/stintml/stint/job"
)

// orphanAge is longer than a submit takes between making a part and the job that uses it.
const orphanAge = time.Hour

func (c *cluster) Collect(ctx context.Context, _ driver.CollectOptions) error {
	namespace := c.api.Namespace()
	objects, err := kinds.List(ctx, c.api, namespace, "")
	if err != nil {
		return err
	}
	owners, agents := map[string]*kinds.Object{}, map[string]bool{}
	for _, o := range objects {
		if stem := o.Labels[layout.LabelSubmission]; stem != "" && !kinds.IsPart(o) {
			owners[stem] = o
		}
		d, err := layout.Describe(&o.ObjectMeta)
		if errors.Is(err, job.ErrUnsupported) {
			return err // there is no telling what it uses
		}
		if d != nil {
			for _, name := range d.Agents {
				agents[name] = true
			}
		}
	}
	// A job of a kind that this user cannot list still shows by its pods.
	pods, _, err := c.api.ListPods(ctx, namespace, kube.Labelled(layout.LabelManagedBy+"="+layout.ManagedBy))
	if err != nil {
		return err
	}
	inUse := map[string]bool{}
	for _, pod := range pods {
		m := kube.Pod{Pod: pod, Container: layout.MainContainer}
		if pod.Labels[layout.LabelPart] == layout.PartHelper && m.Ended() {
			err = errors.Join(err, c.api.Remove(ctx, kube.Pods.Path(namespace, pod.Name)))
			continue
		}
		for _, volume := range pod.Spec.Volumes {
			if volume.Projected != nil && !m.Ended() {
				for _, source := range volume.Projected.Sources {
					if source.ConfigMap != nil {
						inUse[source.ConfigMap.Name] = true
					}
				}
			}
		}
	}
	err = errors.Join(err, c.eachChild(ctx, namespace, layout.LabelManagedBy+"="+layout.ManagedBy, func(ctx context.Context, path string, child *metav1.PartialObjectMetadata) error {
		stem := child.Labels[layout.LabelSubmission]
		switch {
		case len(child.OwnerReferences) > 0 || inUse[child.Name]:
		case owners[stem] != nil:
			return c.adopt(ctx, owners[stem], path)
		case time.Since(child.CreationTimestamp.Time) < orphanAge:
		case stem != "", child.Labels[layout.LabelPart] == layout.PartAgent && !agents[child.Name[:max(strings.LastIndexByte(child.Name, '-'), 0)]]:
			return c.api.Remove(ctx, path)
		}
		return nil
	}))
	return errors.Join(err, c.collectBundles(ctx, objects))
}

// collectBundles needs an image to reach a claim with: the target's, a job's, or that of a helper that is already there.
func (c *cluster) collectBundles(ctx context.Context, objects []*kinds.Object) error {
	l := c.storage
	if l.URI == "" {
		return nil
	}
	errNoImage := errors.New("no image")
	store, err := c.openStorage(ctx, c.api.Namespace(), l, func() (*job.Spec, error) {
		for _, o := range slices.Backward(objects) {
			if v, err := c.newView(o, view.NoTrial); err == nil && v.Made != nil && v.Progress.State == job.Succeeded {
				if p, err := c.readPlan(ctx, v); err == nil {
					return &p.Spec, nil
				}
			}
		}
		if c.settings.HelperImage == "" {
			return nil, errNoImage
		}
		return &job.Spec{}, nil
	})
	if errors.Is(err, errNoImage) {
		return nil
	} else if err != nil {
		return err
	}
	return cloud.Collect(ctx, store)
}
