package kinds

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	batchv1 "k8s.io/api/batch/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/job"
)

// Operators returns the resources of the kinds, other than the default one, that the cluster serves.
func Operators(ctx context.Context, api *kube.Client) (served []kube.Resource, err error) {
	for _, k := range all[1:] {
		info := k.Info()
		r, ok, err := api.Lookup(ctx, info.group, info.plural, info.versions...)
		if err != nil {
			return nil, kube.Optional(err)
		}
		if ok {
			served = append(served, r)
		}
	}
	return served, nil
}

// ResourceOf returns the resource that serves a kind, or says what is missing.
func ResourceOf(ctx context.Context, api *kube.Client, k Kind) (kube.Resource, error) {
	if k == Default {
		return kube.Jobs, nil
	}
	info := k.Info()
	r, ok, err := api.Require(ctx, info.group, info.plural, info.versions...)
	if !ok && err == nil {
		err = job.Errorf(job.ErrUnsupported,
			"kind %s needs the CRD %s.%s (%s), which this cluster does not have: install its operator, or use --kind job, which needs none",
			info.Name, info.plural, info.group, strings.Join(info.versions, " or "))
	}
	return r, err
}

// Get returns the job of that name in the client's namespace: of the named kind, or with none of any.
func Get(ctx context.Context, api *kube.Client, kindName, name string) (*Object, error) {
	get := func(r kube.Resource) (*Object, error) {
		if kindName != "" && Of(r).Info().Name != kindName {
			return nil, job.ErrNotFound
		}
		var raw json.RawMessage
		if err := api.Get(ctx, r.Path(api.Namespace(), name), &raw); err != nil {
			return nil, err
		}
		o, err := NewObject(r, raw)
		if err == nil && o.DeletionTimestamp != nil {
			return nil, job.ErrNotFound
		}
		return o, err
	}
	o, firstErr := get(kube.Jobs)
	if !kube.IsAbsentOrForbidden(firstErr) {
		return o, firstErr
	}
	others, err := Operators(ctx, api)
	if err != nil {
		return nil, err
	}
	objects := make([]*Object, len(others))
	errs := make([]error, len(others))
	var wg sync.WaitGroup
	for i, r := range others {
		wg.Go(func() { objects[i], errs[i] = get(r) })
	}
	wg.Wait()
	for i, err := range errs {
		// If the user named the kind, they must learn that they may not read it.
		forbidden := kindName != "" && errors.Is(err, job.ErrForbidden)
		if forbidden || !kube.IsAbsentOrForbidden(err) {
			return objects[i], err
		}
	}
	return nil, firstErr
}

// List returns the jobs of one kind, or of all that this user may list.
func List(ctx context.Context, api *kube.Client, namespace, kindName string) ([]*Object, error) {
	wanted := func(k Kind) bool { return kindName == "" || strings.EqualFold(k.Info().Name, kindName) }
	lists := make([][]*Object, len(all))
	group, ctx := errgroup.WithContext(ctx)
	if wanted(Default) {
		group.Go(func() error {
			jobs, err := kube.List[batchv1.Job, batchv1.JobList](ctx, api, kube.Jobs.Path(namespace), nil)
			for _, batch := range jobs {
				lists[0] = append(lists[0], BatchObject(batch))
			}
			return err
		})
	}
	group.Go(func() error {
		others, err := Operators(ctx, api)
		for i, r := range others {
			if !wanted(Of(r)) {
				continue
			}
			group.Go(func() error {
				items, _, err := kube.ListJSON[json.RawMessage](ctx, api, kube.Request{Path: r.Path(namespace)})
				for _, raw := range items {
					if o, err := NewObject(r, raw); err == nil {
						lists[i+1] = append(lists[i+1], o)
					}
				}
				if kindName != "" {
					return err
				}
				return kube.Optional(err)
			})
		}
		return err
	})
	err := group.Wait()
	return slices.Concat(lists...), err
}

// ChildResources returns the types of the objects that are made before a job of any kind that this cluster has.
func ChildResources(ctx context.Context, api *kube.Client) ([]kube.Resource, error) {
	resources := []kube.Resource{kube.ConfigMaps, kube.Secrets, kube.Services}
	runtimes, ok, err := api.Lookup(ctx, trainerGroup, trainerRuntimes)
	if ok {
		resources = append(resources, runtimes)
	}
	return resources, kube.Optional(err)
}
