package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/cloud"
	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/parallel"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// PruneForgotten removes from storage the files of jobs that were deleted without stint, as their receipts tell.
func (c *cluster) PruneForgotten(ctx context.Context, options driver.PruneOptions) (deleted, spared []string, err error) {
	namespace := c.api.Namespace()
	receipts, _, err := kube.ListAll[*corev1.ConfigMap](ctx, c.api, kube.Request{
		Path: kube.ConfigMaps.Path(namespace), Query: kube.Labelled(layout.LabelPart + "=" + layout.PartReceipt),
	})
	if err != nil || len(receipts) == 0 {
		return nil, nil, err
	}
	used, err := c.takeCensus(ctx, namespace)
	if err != nil {
		return nil, nil, err
	}
	r := &redemption{cluster: c, options: options, unreachable: map[[2]string]bool{}}
	var errs []error
	for _, receipt := range receipts {
		if stem := receipt.Labels[layout.LabelSubmission]; used.jobs[stem] != nil || used.active[stem] || ctx.Err() != nil {
			continue
		}
		if err := r.redeem(ctx, receipt); err != nil {
			errs = append(errs, fmt.Errorf("the files of a deleted job: %w (to leave them for good: kubectl delete -n %s configmap %s)", err, namespace, receipt.Name))
		}
	}
	return r.deleted, r.spared, cmp.Or(ctx.Err(), errors.Join(errs...))
}

// redemption is one pass over a namespace's receipts.
type redemption struct {
	*cluster
	options driver.PruneOptions
	// unreachable holds a storage and image that were tried in vain. A helper that cannot start takes a while to tell.
	unreachable     map[[2]string]bool
	deleted, spared []string
}

// redeem removes a receipt and its files, on the terms on which a prune deletes jobs.
func (r *redemption) redeem(ctx context.Context, object *corev1.ConfigMap) error {
	if r.tooRecent(object.CreationTimestamp.Time) {
		return nil
	}
	receipt, location, err := layout.ReadReceipt(object)
	if err != nil {
		return err
	}
	way := [2]string{receipt.Storage, receipt.Pod.Image}
	if r.unreachable[way] {
		return nil
	}
	store, err := r.openStorage(ctx, object.Namespace, location, func() (*job.Spec, error) { return &receipt.Pod, nil })
	if location.Claim != "" && errors.Is(err, job.ErrNotFound) {
		return r.discard(ctx, object) // the claim is gone
	} else if err != nil {
		r.unreachable[way] = true
		return err
	}
	left, err := readRemains(ctx, store, receipt, object.Annotations)
	switch {
	case err != nil:
		return err
	case !left.ran && !aged(&object.ObjectMeta):
		return nil // it may be on its way in
	case r.tooRecent(left.finished):
		return nil
	}
	// Asked last, since the job may have been made after the census.
	switch stem, err := r.stemOf(ctx, receipt); {
	case kube.Unseen(err) || stem == object.Labels[layout.LabelSubmission]:
		return nil
	case err != nil:
		return err
	case stem != "":
		return r.discard(ctx, object) // the files are those of a later job with that ID
	case left.unpulled && !r.options.Force:
		r.target.Notify(fmt.Sprintf("the cluster deleted %s, so take its results from %s/%s", receipt.ID, location.URI, jobdir.Job(receipt.ID)))
		r.spared = append(r.spared, receipt.ID)
		return nil
	}
	if !r.options.DryRun {
		if err := cloud.Remove(ctx, store, receipt.ID, receipt.Trials); err != nil {
			return err
		}
	}
	r.deleted = append(r.deleted, receipt.ID)
	return r.discard(ctx, object)
}

func (r *redemption) tooRecent(t time.Time) bool {
	return r.options.OlderThan > 0 && time.Since(t) < r.options.OlderThan
}

func (r *redemption) discard(ctx context.Context, receipt *corev1.ConfigMap) error {
	if r.options.DryRun {
		return nil
	}
	return r.api.Remove(ctx, kube.ConfigMaps.Path(receipt.Namespace, receipt.Name))
}

// stemOf returns the stem of the job that now has a receipt's ID, or "" if it is certain that none does.
func (c *cluster) stemOf(ctx context.Context, receipt *layout.Receipt) (string, error) {
	name := layout.ObjectName(receipt.ID)
	o, err := kinds.Get(ctx, c.api, "", name)
	if errors.Is(err, job.ErrNotFound) {
		// That passes over the kinds that this user may not read.
		o, err = kinds.Get(ctx, c.api, receipt.Kind, name)
	}
	if errors.Is(err, job.ErrNotFound) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return o.Labels[layout.LabelSubmission], nil
}

// remains is what storage tells of a job or of all the trials of a sweep.
type remains struct {
	ran, unpulled bool
	finished      time.Time
}

func readRemains(ctx context.Context, store storage.Store, receipt *layout.Receipt, marks map[string]string) (left remains, err error) {
	ids := []string{receipt.ID}
	if receipt.Trials > 0 {
		ids = make([]string, receipt.Trials)
		for i := range ids {
			ids[i] = job.TrialID(receipt.ID, i)
		}
	}
	all, err := parallel.Map(ctx, ids, func(ctx context.Context, id string) (*job.Status, error) {
		status := &job.Status{ID: id}
		return status, jobdir.Reader{Store: store}.Apply(ctx, status, true)
	})
	for i, status := range all {
		left.ran = left.ran || status.Attempt > 0
		left.unpulled = left.unpulled || status.Unpulled && cmp.Or(marks[layout.AnnotationPulled], marks[layout.TrialKey(layout.AnnotationPulled, i)]) == ""
		if end := cmp.Or(status.FinishedAt, status.StartedAt); end != nil && end.After(left.finished) {
			left.finished = *end
		}
	}
	return left, err
}
