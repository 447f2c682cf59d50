package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/agentparts"
	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/marker"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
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

// isOld reports whether the submit that made an object must have ended or died by now.
func isOld(o *metav1.ObjectMeta) bool { return lifecycle.SubmitDied(o.CreationTimestamp.Time, 0) }

// usage is what a namespace's jobs and pods still use.
type usage struct {
	// jobs holds the objects that stint made, by prefix.
	jobs map[string]*kinds.Object
	// active holds the prefixes that have a pod that has not ended.
	active map[string]bool
	// agents holds the agents that the job records name. parts holds the ConfigMaps that active pods mount.
	agents, parts map[string]bool
	// helpers holds the helper and marker pods that ended or never started.
	helpers []*corev1.Pod
}

// Prune removes what no job uses. It deletes no job's files, since a job that the cluster deleted is still listed.
func (c *cluster) Prune(ctx context.Context, options driver.PruneOptions) (deleted, spared []string, err error) {
	if options.DryRun {
		return nil, nil, nil
	}
	namespace := c.api.Namespace()
	c.clearAbandoned(ctx)
	used, err := c.findUsage(ctx, namespace)
	if err != nil {
		return nil, nil, err
	}
	err = parallel.Each(ctx, used.helpers, func(ctx context.Context, pod *corev1.Pod) error {
		return c.api.Remove(ctx, kube.Pods.Path(namespace, pod.Name))
	})
	collect := func(store storage.Store) error { return lifecycle.Collect(ctx, store) }
	return nil, nil, errors.Join(err, c.pruneHelperParents(ctx, namespace), c.pruneOrphans(ctx, namespace, used), c.strategy.prune(ctx, collect))
}

// PruneCache implements [driver.CachePruner].
func (c *cluster) PruneCache(ctx context.Context, options driver.CachePruneOptions) (environments int, err error) {
	err = c.strategy.prune(ctx, func(store storage.Store) (err error) {
		environments, err = lifecycle.PruneCache(ctx, store, options)
		return err
	})
	return environments, err
}

func (c *cluster) findUsage(ctx context.Context, namespace string) (*usage, error) {
	used := &usage{jobs: map[string]*kinds.Object{}, active: map[string]bool{}, agents: map[string]bool{}, parts: map[string]bool{}}
	objects, err := kinds.List(ctx, c.api, namespace, "")
	if err != nil {
		return nil, err
	}
	for _, o := range objects {
		if prefix := o.Prefix(); prefix != "" && !kinds.IsOwnedByJob(o) {
			used.jobs[prefix] = o
		}
		if d, err := layout.ReadJobRecord(&o.ObjectMeta); errors.Is(err, job.ErrUnsupported) {
			return nil, err // a newer stint made it, so what it uses is unknown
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
		stuck := main.Pending() && isOld(&pod.ObjectMeta)
		useless := stuck || main.Ended()
		switch {
		case useless && (pod.Labels[layout.LabelPart] == layout.PartHelper || pod.Labels[marker.Label] != ""):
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

// pruneOrphans removes unused agents, and objects that a dead submit left with no owner. If their job exists, it becomes their owner.
func (c *cluster) pruneOrphans(ctx context.Context, namespace string, used *usage) error {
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
