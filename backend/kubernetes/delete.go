package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/cloud"
	"github.com/stintml/stint/job"
)

// orphanAge is longer than a submit takes between making a part and the job that uses it.
const orphanAge = time.Hour

var childResources = []resource{configMapResource, secretResource, serviceResource}

func (c *cluster) Delete(ctx context.Context, id string) error {
	v, err := c.look(ctx, id)
	if err != nil {
		return err
	}
	if v.trial != noTrial {
		return job.Errorf(job.ErrInvalid, "%s is one trial of a sweep: delete all of %s", id, v.made.ID)
	}
	if err := c.deleteStored(ctx, v); err != nil {
		return fmt.Errorf("%w (to delete the job and leave its files: kubectl delete -n %s %s %s)", err, v.Namespace, v.resource.Plural+"."+v.resource.Group, v.Name)
	}
	c.uncollected.Delete(id)
	if err := c.api.remove(ctx, v.path()); err != nil || v.stem() == "" {
		return err
	}
	// The cluster collects what the job owns, but a submit may have died before it set the owners.
	return c.eachChild(ctx, v.Namespace, labelSubmission+"="+v.stem(), func(ctx context.Context, path string, _ *metav1.PartialObjectMetadata) error {
		return c.api.remove(ctx, path)
	})
}

func (c *cluster) deleteStored(ctx context.Context, v *view) error {
	if v.storage().uri == "" {
		return nil
	}
	status := v.status()
	ran := status.StartedAt != nil && status.Reason != job.ReasonCannotStart || v.workload != nil && v.workload.evicted()
	if !ran && !v.made.Staged {
		return nil
	}
	store, err := c.storageOf(ctx, v)
	if errors.Is(err, job.ErrNotFound) {
		return nil // the claim is gone
	} else if err != nil {
		return err
	}
	return cloud.Remove(ctx, store, v.made.ID, v.made.Trials)
}

func (c *cluster) eachChild(ctx context.Context, namespace, selector string, visit func(context.Context, string, *metav1.PartialObjectMetadata) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, res := range childResources {
		group.Go(func() error {
			children, err := c.api.listMetadata(ctx, res.path(namespace), selector)
			for _, child := range children {
				if err := visit(ctx, res.path(namespace, child.Name), &child); err != nil {
					return err
				}
			}
			return optional(err)
		})
	}
	return group.Wait()
}

func (c *cluster) Collect(ctx context.Context, _ driver.CollectOptions) error {
	namespace := c.api.namespace()
	objects, err := c.listObjects(ctx, namespace, "")
	if err != nil {
		return err
	}
	owners, agents := map[string]*object{}, map[string]bool{}
	for _, o := range objects {
		if stem := o.Labels[labelSubmission]; stem != "" && !isPart(o) {
			owners[stem] = o
		}
		d, err := describe(o)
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
	pods, _, err := c.api.listPods(ctx, namespace, labelled(labelManagedBy+"="+managedBy))
	if err != nil {
		return err
	}
	inUse := map[string]bool{}
	for _, pod := range pods {
		m := &member{Pod: pod, container: mainContainer}
		if pod.Labels[labelPart] == partHelper && m.ended() {
			err = errors.Join(err, c.api.remove(ctx, podResource.path(namespace, pod.Name)))
			continue
		}
		for _, volume := range pod.Spec.Volumes {
			if volume.Projected != nil && !m.ended() {
				for _, source := range volume.Projected.Sources {
					if source.ConfigMap != nil {
						inUse[source.ConfigMap.Name] = true
					}
				}
			}
		}
	}
	err = errors.Join(err, c.eachChild(ctx, namespace, labelManagedBy+"="+managedBy, func(ctx context.Context, path string, child *metav1.PartialObjectMetadata) error {
		stem := child.Labels[labelSubmission]
		switch {
		case len(child.OwnerReferences) > 0 || inUse[child.Name]:
		case owners[stem] != nil:
			return c.adopt(ctx, owners[stem], path)
		case time.Since(child.CreationTimestamp.Time) < orphanAge:
		case stem != "", child.Labels[labelPart] == partAgent && !agents[child.Name[:max(strings.LastIndexByte(child.Name, '-'), 0)]]:
			return c.api.remove(ctx, path)
		}
		return nil
	}))
	return errors.Join(err, c.collectBundles(ctx, objects))
}

// collectBundles needs an image to reach a claim with: the target's, a job's, or that of a helper that is already there.
func (c *cluster) collectBundles(ctx context.Context, objects []*object) error {
	l, _ := parseStorage(c.settings.Storage) // checked when the driver was opened
	if l.uri == "" {
		return nil
	}
	errNoImage := errors.New("no image")
	store, err := c.openStorage(ctx, c.api.namespace(), l, func() (*job.Spec, error) {
		for _, o := range slices.Backward(objects) {
			if v, err := c.newView(o, noTrial); err == nil && v.made != nil && v.progress.state == job.Succeeded {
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
