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

// collectFiles removes from storage the files of jobs that were deleted without stint, as their receipts tell.
func (c *cluster) collectFiles(ctx context.Context, namespace string, used *census, options driver.CollectOptions) error {
	receipts, _, err := kube.ListAll[*corev1.ConfigMap](ctx, c.api, kube.Request{
		Path: kube.ConfigMaps.Path(namespace), Query: kube.Labelled(layout.LabelPart + "=" + layout.PartReceipt),
	})
	errs, unreachable := []error{err}, map[[2]string]bool{}
	for _, receipt := range receipts {
		if stem := receipt.Labels[layout.LabelSubmission]; used.jobs[stem] != nil || used.active[stem] || ctx.Err() != nil {
			continue
		}
		if err := c.redeem(ctx, receipt, options, unreachable); err != nil {
			errs = append(errs, fmt.Errorf("the files of a deleted job: %w (to leave them for good: kubectl delete -n %s configmap %s)", err, namespace, receipt.Name))
		}
	}
	return cmp.Or(ctx.Err(), errors.Join(errs...))
}

// redeem removes a receipt and its files, on the terms on which a prune deletes jobs.
// A helper that cannot start takes a while to tell, so each storage and image in unreachable is tried once.
func (c *cluster) redeem(ctx context.Context, object *corev1.ConfigMap, options driver.CollectOptions, unreachable map[[2]string]bool) error {
	if options.OlderThan > 0 && time.Since(object.CreationTimestamp.Time) < options.OlderThan {
		return nil
	}
	receipt, location, err := layout.ReadReceipt(object)
	if err != nil {
		return err
	}
	way := [2]string{receipt.Storage, receipt.Pod.Image}
	if unreachable[way] {
		return nil
	}
	path := kube.ConfigMaps.Path(object.Namespace, object.Name)
	store, err := c.openStorage(ctx, object.Namespace, location, func() (*job.Spec, error) { return &receipt.Pod, nil })
	if location.Claim != "" && errors.Is(err, job.ErrNotFound) {
		return c.api.Remove(ctx, path) // the claim is gone
	} else if err != nil {
		unreachable[way] = true
		return err
	}
	left, err := readRemains(ctx, store, receipt, object.Annotations)
	switch {
	case err != nil:
		return err
	case !left.ran && !aged(&object.ObjectMeta):
		return nil // it may be on its way in
	case options.OlderThan > 0 && time.Since(left.finished) < options.OlderThan:
		return nil
	}
	// Asked last, since the job may have been made after the census.
	switch stem, err := c.stemOf(ctx, receipt); {
	case kube.Unseen(err) || stem == object.Labels[layout.LabelSubmission]:
		return nil
	case err != nil:
		return err
	case stem != "":
		return c.api.Remove(ctx, path) // the files are those of a later job with that ID
	case left.unpulled && !options.Force:
		c.target.Notify(fmt.Sprintf("spared %s/%s: its job was deleted, and its results were never pulled (--force removes them)", location.URI, jobdir.Job(receipt.ID)))
		return nil
	}
	if err := cloud.Remove(ctx, store, receipt.ID, receipt.Trials); err != nil {
		return err
	}
	c.target.Notify("removed the files of " + receipt.ID + ", which the cluster had deleted")
	return c.api.Remove(ctx, path)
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
