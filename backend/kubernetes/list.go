package kubernetes

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/job"
)

// List makes one request for each page of each kind and of stint's pods, however many jobs there are.
func (c *cluster) List(ctx context.Context, filter job.Filter) ([]job.Status, error) {
	if filter.TrialsOf != "" {
		return c.listTrials(ctx, filter.TrialsOf)
	}
	namespace := c.api.namespace()
	if filter.AllNamespaces {
		namespace = ""
	}
	if _, err := kindNamed(filter.Kind); err != nil {
		return nil, err
	}
	var objects []*object
	pods := map[string][]*corev1.Pod{}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		objects, err = c.listObjects(groupCtx, namespace, filter.Kind)
		return err
	})
	group.Go(func() error {
		all, _, err := c.api.listPods(groupCtx, namespace, labelled(labelSubmission))
		for _, pod := range all {
			key := pod.Namespace + "/" + pod.Labels[labelSubmission]
			pods[key] = append(pods[key], pod)
		}
		return optional(err)
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}

	list := make([]job.Status, 0, len(objects))
	group, groupCtx = errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for _, o := range objects {
		if isPart(o) || o.DeletionTimestamp != nil {
			continue
		}
		v, err := c.newView(o, noTrial)
		if err != nil {
			status := (&view{object: o, trial: noTrial}).identity()
			status.State, status.Message = job.Unknown, err.Error()
			list = append(list, *status)
			continue
		}
		v.setPods(pods[o.Namespace+"/"+v.stem()])
		status := v.status()
		if v.keepsSecrets() && status.State.Final() {
			group.Go(func() error { return c.eraseSecrets(groupCtx, v, status, fields{}) })
		}
		list = append(list, *status)
	}
	return list, group.Wait()
}

// isPart reports whether an object belongs to another job, as the Job of an MPIJob's launcher does.
func isPart(o *object) bool {
	if o.batch != nil && o.Annotations[annotationJob] == "" && o.batch.Spec.Template.Annotations[annotationFirstRank] != "" {
		return true
	}
	return slices.ContainsFunc(o.OwnerReferences, func(owner metav1.OwnerReference) bool {
		group, _, _ := strings.Cut(owner.APIVersion, "/")
		return owner.Kind != "CronJob" && (owner.Kind == "JobSet" || slices.ContainsFunc(kinds, func(k kind) bool { return k.info().group == group }))
	})
}

// listObjects returns the jobs of one kind, or of all that this user may list.
func (c *cluster) listObjects(ctx context.Context, namespace, kindName string) ([]*object, error) {
	wanted := func(k kind) bool { return kindName == "" || strings.EqualFold(k.info().name, kindName) }
	lists := make([][]*object, len(kinds))
	group, ctx := errgroup.WithContext(ctx)
	if wanted(batchJob{}) {
		group.Go(func() error {
			_, err := listPages(ctx, c.api, request{path: jobResource.path(namespace), accept: acceptProtobuf}, func(page *batchv1.JobList) metav1.ListMeta {
				for i := range page.Items {
					lists[0] = append(lists[0], batchObject(&page.Items[i]))
				}
				return page.ListMeta
			})
			return err
		})
	}
	group.Go(func() error {
		others, err := c.operatorKinds(ctx)
		for i, served := range others {
			if !wanted(served.kind) {
				continue
			}
			group.Go(func() error {
				items, _, err := listAll[json.RawMessage](ctx, c.api, request{path: served.resource.path(namespace)})
				for _, raw := range items {
					if o, err := newObject(served.kind, served.resource, raw); err == nil {
						lists[i+1] = append(lists[i+1], o)
					}
				}
				if kindName != "" {
					return err
				}
				return optional(err)
			})
		}
		return err
	})
	err := group.Wait()
	return slices.Concat(lists...), err
}

func (c *cluster) listTrials(ctx context.Context, id string) ([]job.Status, error) {
	v, err := c.look(ctx, id)
	if err != nil || !v.isSweep() {
		return nil, err
	}
	trials := v.trials()
	p, err := c.readPlan(ctx, v)
	if err == nil && p.Spec.Sweep != nil && p.Spec.Sweep.Len() == len(trials) {
		for i := range trials {
			trials[i].Params = p.Spec.Sweep.Params(i)
		}
	}
	return trials, optional(err)
}
