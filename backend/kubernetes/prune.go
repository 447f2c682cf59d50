package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/agentparts"
	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/marker"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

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
	return nil, nil, errors.Join(err, c.pruneHelperParents(ctx, namespace), c.pruneOrphans(ctx, namespace, used), c.pruneAgents(ctx, namespace, used), c.strategy.prune(ctx, collect))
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

// pruneOrphans removes the objects that a dead submit left with no owner. If their job exists, it becomes their owner.
func (c *cluster) pruneOrphans(ctx context.Context, namespace string, used *usage) error {
	return c.forEachChild(ctx, namespace, layout.LabelManagedBy+"="+layout.ManagedBy, func(ctx context.Context, path string, child *metav1.PartialObjectMetadata) error {
		prefix := child.Labels[layout.LabelSubmission]
		switch {
		case child.Labels[layout.LabelPart] != "" || prefix == "" || len(child.OwnerReferences) > 0:
		case used.jobs[prefix] != nil:
			return c.adopt(ctx, used.jobs[prefix], path)
		case isOld(&child.ObjectMeta) && !used.active[prefix]:
			return c.api.Remove(ctx, path)
		}
		return nil
	})
}

func (used *usage) needsPart(name string) bool {
	return used.parts[name] || used.agents[agentparts.NameOf(name)]
}

// pruneAgents removes the old parts of agents that no job uses.
func (c *cluster) pruneAgents(ctx context.Context, namespace string, used *usage) error {
	selector := layout.LabelManagedBy + "=" + layout.ManagedBy + "," + layout.LabelPart + "=" + layout.PartAgent
	parts, err := c.api.ListMetadata(ctx, kube.ConfigMaps.Path(namespace), selector)
	if err != nil {
		return err
	}
	var unused []string
	for _, part := range parts {
		if isOld(&part.ObjectMeta) && !used.needsPart(part.Name) {
			unused = append(unused, part.Name)
		}
	}
	// The parts of a batch are held in memory.
	for batch := range slices.Chunk(unused, parallel.Limit) {
		if err := c.removeParts(ctx, namespace, batch); err != nil {
			return err
		}
	}
	return nil
}

// removeParts deletes parts of agents, and puts back those that a job has begun to use meanwhile.
// A submit checks the parts again after it has made its job, so the later of the two puts a part back.
func (c *cluster) removeParts(ctx context.Context, namespace string, names []string) error {
	parts, err := parallel.Map(ctx, names, func(ctx context.Context, name string) (*corev1.ConfigMap, error) {
		return c.agents.Download(ctx, namespace, name)
	})
	if err != nil {
		return err
	}
	// An interrupt must not leave a part deleted that a job has just begun to use.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	removeErr := parallel.Each(ctx, names, func(ctx context.Context, name string) error {
		return c.api.Remove(ctx, kube.ConfigMaps.Path(namespace, name))
	})
	used, usageErr := c.findUsage(ctx, namespace)
	restoreErr := parallel.Each(ctx, parts, func(ctx context.Context, part *corev1.ConfigMap) error {
		if part == nil || usageErr == nil && !used.needsPart(part.Name) {
			return nil
		}
		return ignore.Errors(c.api.Create(ctx, kube.ConfigMaps.Path(namespace), part, nil), job.ErrExists)
	})
	return errors.Join(removeErr, usageErr, restoreErr)
}
