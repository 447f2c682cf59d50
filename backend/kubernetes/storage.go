package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// withStorage is the strategy for a target with a claim or a bucket. The job tree is there, and
// each job has a receipt in the cluster, so a job can be read after the cluster has deleted it.
type withStorage struct {
	*cluster
	location layout.Location
	medium
}

func (s withStorage) prepare(r *render.Job) error {
	r.Plan.Site.Mirror = s.location.InPod()
	r.NeedsReceipt = true
	return nil
}

// addBundle puts small code in Secrets, which needs no helper pod, and uploads the rest.
func (s withStorage) addBundle(ctx context.Context, r *render.Job, bundle driver.Bundle) error {
	isCode := slices.Contains([]string{r.Request.Code.Script, r.Request.Code.Digest, r.Request.Code.Parent}, bundle.Digest)
	// The files' times and the git repository come last. They go where the rest went, so that they are kept as long.
	followsCode := (bundle.Digest == r.Request.Code.Times || bundle.Digest == r.Request.Code.Repository) && len(r.Uploads) == 0
	// A retry has no Pack, and finds each bundle where the first job had it.
	if (isCode || followsCode || bundle.Pack == nil) && !bundle.Keep {
		if added, err := s.addInline(ctx, r, bundle); added || err != nil {
			return err
		}
	}
	r.Uploads = append(r.Uploads, bundle)
	return nil
}

// layersFrom leaves in one piece the code that is sure to fit in Secrets.
func (withStorage) layersFrom() int64 { return int64(maxInline) }

func (s withStorage) openForNew(ctx context.Context, r *render.Job) (storage.Store, error) {
	return s.open(ctx, r.Namespace, func() (*job.Spec, error) { return r.Spec, nil })
}

func (s withStorage) checkID(ctx context.Context, r *render.Job) error {
	store, err := s.openForNew(ctx, r)
	if err != nil {
		return err
	}
	for _, id := range []string{r.Spec.ID, job.TrialID(r.Spec.ID, 0)} {
		if numbers, err := (jobdir.Reader{Store: store}).AttemptNumbers(ctx, id); err != nil {
			return err
		} else if len(numbers) > 0 {
			return job.Errorf(job.ErrExists, "%s/%s holds an earlier job", s.location.URI, jobdir.Job(id))
		}
	}
	return nil
}

func (s withStorage) stage(ctx context.Context, r *render.Job) (undo func(context.Context) error, err error) {
	if len(r.Uploads) == 0 {
		return nil, nil
	}
	store, err := s.openForNew(ctx, r)
	if err != nil {
		return nil, err
	}
	undo = func(ctx context.Context) error { return store.Remove(ctx, lifecycle.PlanFile(r.Spec.ID)) }
	// The secrets travel in a Secret, so this request has none.
	delivery := lifecycle.Delivery{Request: &driver.Request{Spec: *r.Spec, Bundles: r.Uploads, RetryOf: r.Request.RetryOf}, Plan: r.Plan}
	if err := lifecycle.Deliver(ctx, store, &delivery); err != nil {
		return undo, fmt.Errorf("uploading to %s: %w", s.location.URI, err)
	}
	return undo, nil
}

// commit makes the job's receipt valid. Until now it would have stood for a job that never existed.
func (s withStorage) commit(ctx context.Context, r *render.Job) error {
	return s.api.PatchMetadata(ctx, layout.ReceiptPath(r.Namespace, r.Prefix), kube.Fields{"annotations": kube.Fields{layout.AnnotationSubmitting: nil}})
}

func (withStorage) outlivesPods() bool { return true }

func (s withStorage) readTree(ctx context.Context, v *view.Job, read func(jobdir.Reader) error) error {
	store, err := s.openFor(ctx, v)
	if err != nil {
		return err
	}
	return read(jobdir.Reader{Store: store})
}

func (s withStorage) listFiles(ctx context.Context, v *view.Job, set driver.FileSet) (files []job.File, err error) {
	status, h := v.StatusAndHistory()
	// The records can save a look into storage, which for a claim takes a pod. They
	// are trusted only for a single attempt, since an earlier one may have had other replicas.
	mayHaveFiles := func(replica job.Replica) bool {
		record := h.Record(1, replica.Rank)
		return !record.Counted || countFiles(record, set) > 0
	}
	leftNone := status.State.Final() && h.Latest == 1 && !slices.ContainsFunc(status.Replicas, mayHaveFiles)
	switch {
	case status.Attempt == 0 || leftNone:
		return nil, nil
	case status.State == job.Running && set.Checkpoints:
		s.callAgents(ctx, v, control.Sync)
	case status.State == job.Running:
		// A pod's own files are newer than a bucket's copy. With a claim it has none, since the job works there.
		files, err = s.listPodFiles(ctx, v, set)
		if err != nil || len(files) > 0 {
			return files, err
		}
	}
	err = s.readTree(ctx, v, func(tree jobdir.Reader) (err error) {
		files, err = tree.ListFiles(ctx, v.ID(), set)
		return err
	})
	return withSource("", files), err
}

// annotate also writes to the receipt, which will outlive the job's object.
func (s withStorage) annotate(ctx context.Context, v *view.Job, annotations kube.Fields) error {
	metadata := kube.Fields{"annotations": annotations}
	var group errgroup.Group
	group.Go(func() error { return s.api.PatchMetadata(ctx, v.Path(), metadata) })
	if !v.Deleted() {
		group.Go(func() error { return kube.Optional(s.api.PatchMetadata(ctx, v.ReceiptPath(), metadata)) })
	}
	return group.Wait()
}

func (withStorage) afterPull(context.Context, *view.Job) error { return nil }

func (s withStorage) remove(ctx context.Context, v *view.Job) error {
	status := v.Status()
	started := status.StartedAt != nil && status.Reason != job.ReasonCannotStart
	if started || v.Workload.Evicted() || v.Record.Staged || v.Deleted() {
		store, err := s.openFor(ctx, v)
		if err == nil {
			err = lifecycle.Remove(ctx, store, v.Record.ID, v.Record.Trials)
		} else if errors.Is(err, job.ErrNotFound) {
			err = nil // the claim is gone
		}
		if err != nil && v.Deleted() {
			return fmt.Errorf("%w (to forget the job and leave its files: kubectl delete -n %s configmap %s)", err, v.Namespace, v.Prefix()+layout.ReceiptSuffix)
		} else if err != nil {
			return fmt.Errorf("%w (to delete the job and leave its files: kubectl delete -n %s %s.%s %s)", err, v.Namespace, v.Resource.Plural, v.Resource.Group, v.Name)
		}
	}
	// The receipt goes before the job's object, or for a moment it would stand in for the job.
	return s.api.Remove(ctx, v.ReceiptPath())
}

func (s withStorage) prune(ctx context.Context, clean func(storage.Store) error) error {
	errNoImage := errors.New("no image")
	// A helper pod needs an image that works: that of a job that succeeded, or the target's helperImage.
	store, err := s.open(ctx, s.api.Namespace(), func() (*job.Spec, error) {
		objects, err := kinds.List(ctx, s.api, s.api.Namespace(), "")
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			if o.Prefix() == "" || kinds.IsOwnedByJob(o) {
				continue
			}
			if v, err := s.newView(o, view.NoTrial); err == nil && v.Progress.State == job.Succeeded {
				if p, err := s.readPlan(ctx, v); err == nil {
					return &p.Spec, nil
				}
			}
		}
		if s.settings.HelperImage == "" {
			return nil, errNoImage
		}
		return &job.Spec{}, nil
	})
	if err != nil {
		return ignore.Errors(err, errNoImage)
	}
	return clean(store)
}
