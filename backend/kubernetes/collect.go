package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/agentparts"
	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/job"
)

// orphanAge is longer than a submit takes between making a part and the job that uses it.
const orphanAge = time.Hour

func isOld(o *metav1.ObjectMeta) bool { return time.Since(o.CreationTimestamp.Time) > orphanAge }

// usage is what a namespace's jobs and pods still use.
type usage struct {
	// jobs holds the objects that stint made, by prefix.
	jobs map[string]*kinds.Object
	// active holds the prefixes that have a pod that has not ended.
	active map[string]bool
	// agents holds the names of the agents that the jobs describe, and parts those of the ConfigMaps that such pods mount.
	agents, parts map[string]bool
	// helpers holds the helper pods that ended or never started.
	helpers []*corev1.Pod
}

func (c *cluster) Collect(ctx context.Context) error {
	namespace := c.api.Namespace()
	used, err := c.findUsage(ctx, namespace)
	if err != nil {
		return err
	}
	err = parallel.Each(ctx, used.helpers, func(ctx context.Context, pod *corev1.Pod) error {
		return c.api.Remove(ctx, kube.Pods.Path(namespace, pod.Name))
	})
	return errors.Join(err, c.collectOrphans(ctx, namespace, used), c.collectBundles(ctx, namespace, used))
}

func (c *cluster) findUsage(ctx context.Context, namespace string) (*usage, error) {
	used := &usage{jobs: map[string]*kinds.Object{}, active: map[string]bool{}, agents: map[string]bool{}, parts: map[string]bool{}}
	objects, err := kinds.List(ctx, c.api, namespace, "")
	if err != nil {
		return nil, err
	}
	for _, o := range objects {
		if prefix := o.Labels[layout.LabelSubmission]; prefix != "" && !kinds.IsOwnedByJob(o) {
			used.jobs[prefix] = o
		}
		if d, err := layout.ReadJobRecord(&o.ObjectMeta); errors.Is(err, job.ErrUnsupported) {
			return nil, err // there is no telling what it uses
		} else if d != nil {
			for _, name := range d.Agents {
				used.agents[name] = true
			}
		}
	}
	// A job of a kind that this user cannot list still shows by its pods.
	pods, err := c.api.ListPods(ctx, namespace, kube.Labelled(layout.LabelManagedBy+"="+layout.ManagedBy))
	for _, pod := range pods {
		main := kube.Pod{Pod: pod, Container: layout.MainContainer}
		switch {
		case pod.Labels[layout.LabelPart] == layout.PartHelper && (main.Ended() || main.Pending() && isOld(&pod.ObjectMeta)):
			used.helpers = append(used.helpers, pod)
		case !main.Ended():
			used.addPod(pod)
		}
	}
	return used, err
}

func (used *usage) addPod(pod *corev1.Pod) {
	used.active[pod.Labels[layout.LabelSubmission]] = true
	for _, volume := range pod.Spec.Volumes {
		for _, source := range cmp.Or(volume.Projected, &corev1.ProjectedVolumeSource{}).Sources {
			if source.ConfigMap != nil {
				used.parts[source.ConfigMap.Name] = true
			}
		}
	}
}

// collectOrphans removes unused agents and what a submit left when it died, or gives that its owner.
func (c *cluster) collectOrphans(ctx context.Context, namespace string, used *usage) error {
	return c.forEachChild(ctx, namespace, layout.LabelManagedBy+"="+layout.ManagedBy, func(ctx context.Context, path string, child *metav1.PartialObjectMetadata) error {
		prefix := child.Labels[layout.LabelSubmission]
		part := child.Labels[layout.LabelPart]
		switch {
		case part == layout.PartAgent:
			if isOld(&child.ObjectMeta) && !used.parts[child.Name] && !used.agents[agentparts.NameOf(child.Name)] {
				return c.api.Remove(ctx, path)
			}
		case part != "" || prefix == "" || len(child.OwnerReferences) > 0:
		case used.jobs[prefix] != nil:
			return c.adopt(ctx, used.jobs[prefix], path)
		case isOld(&child.ObjectMeta) && !used.active[prefix]:
			return c.api.Remove(ctx, path)
		}
		return nil
	})
}

// collectBundles needs an image to reach a claim with: the target's, a job's, or that of a helper that is already there.
func (c *cluster) collectBundles(ctx context.Context, namespace string, used *usage) error {
	if c.storage.URI == "" {
		return nil
	}
	errNoImage := errors.New("no image")
	store, err := c.openStorage(ctx, namespace, c.storage, func() (*job.Spec, error) {
		for _, o := range used.jobs {
			if v, err := c.newView(o, view.NoTrial); err == nil && v.Record != nil && v.Progress.State == job.Succeeded {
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
	return lifecycle.Collect(ctx, store)
}
