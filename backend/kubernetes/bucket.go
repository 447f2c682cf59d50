package kubernetes

import (
	"context"
	"strings"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
)

// bucket is storage in S3, which the client reaches directly.
type bucket struct {
	*cluster
	location layout.Location
}

func (b bucket) openFor(ctx context.Context, _ *view.Job) (storage.Store, error) {
	return b.open(ctx, "", nil)
}

func (b bucket) open(context.Context, string, func() (*job.Spec, error)) (storage.Store, error) {
	return b.stores.get(b.location.URI, func() (storage.Store, func(), error) {
		store, err := s3.New(b.location.URI, s3.Options{Endpoint: b.settings.S3.Endpoint, Region: b.settings.S3.Region})
		if err != nil {
			return nil, nil, err
		}
		return store, nil, nil
	})
}

func (b bucket) doctor(ctx context.Context) job.Check {
	passed := "you can write to " + b.location.URI + "; `stint doctor --probe` tests that pods can"
	return checks.Of("storage", b.checkAccess(ctx), passed, "check your AWS credentials and the target's storage and s3 settings")
}

func (b bucket) checkAccess(ctx context.Context) error {
	store, err := b.openFor(ctx, nil)
	if err != nil {
		return err
	}
	name := "doctor/" + naming.NewID()
	if err := store.Put(ctx, name, strings.NewReader("")); err != nil {
		return err
	}
	if err := store.Remove(ctx, name); err != nil || b.settings.S3.Secret == "" {
		return err
	}
	return b.api.Get(ctx, kube.Secrets.Path(b.api.Namespace(), b.settings.S3.Secret), nil)
}
