package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

const cleanUpTimeout = 20 * time.Second

// submission is a job's object and what goes with it. Each of them has a name
// and bears layout.LabelSubmission, by which a create whose reply was lost is known.
type submission struct {
	cluster   *cluster
	namespace string
	kind      kinds.Kind
	main      render.Manifest
	// children are created before main, and dependents after it.
	children, dependents []render.Manifest
	// rendering is nil for a job with no agent.
	rendering *render.Job
	// staged is the storage, once an upload has begun.
	staged storage.Store
}

func (s *submission) Preview() driver.Preview {
	items := slices.Concat(s.children, []render.Manifest{s.main}, s.dependents)
	for i, item := range items {
		if secret, ok := item.Body.(corev1.Secret); ok {
			secret.StringData = map[string]string{}
			for key := range secret.Data {
				secret.StringData[key] = "(hidden)"
			}
			secret.Data = nil
			items[i].Body = secret
		}
	}
	return driver.Preview{Value: kube.Fields{"apiVersion": "v1", "kind": "List", "items": items}}
}

func (s *submission) Submit(ctx context.Context) (*job.Status, error) {
	o, err := s.create(ctx)
	if err != nil {
		cleanUpCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
		s.undo(cleanUpCtx)
		return nil, s.explain(err)
	}
	v, err := s.cluster.newView(o, view.NoTrial)
	if err != nil {
		return nil, err
	}
	status := v.Status()
	if r := s.rendering; r != nil {
		status.Spec = r.Spec
		status.Code = &r.Request.Code
		if r.Plan.Site.Attached {
			s.cluster.attached.Store(status.ID, true)
		}
		if r.Plan.Site.Attached && r.HoldsFiles() {
			s.cluster.uncollected.Store(status.ID, lingerNotice(r))
		}
	}
	return status, nil
}

func (s *submission) explain(err error) error {
	if errors.Is(err, job.ErrExists) && s.rendering != nil {
		return job.Errorf(job.ErrExists, "the ID %s is in use in namespace %s (%w): choose another, or remove that job with `stint rm` or `stint prune`", s.rendering.Spec.ID, s.namespace, err)
	}
	return err
}

// create makes the children first, so that no pod waits for a volume, and gives them their owner last.
func (s *submission) create(ctx context.Context) (*kinds.Object, error) {
	c := s.cluster
	r := s.rendering
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallel.Limit)
	if r != nil {
		if err := s.checkIDIsFree(ctx); err != nil {
			return nil, err
		}
		group.Go(func() error { return c.agents.Upload(groupCtx, s.namespace, r.Agents) })
		group.Go(func() error { return s.upload(groupCtx) })
	}
	for _, child := range s.children {
		group.Go(func() error {
			_, err := s.createOnce(groupCtx, child)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	o, err := s.createMain(ctx)
	if err != nil {
		return nil, err
	}

	group, groupCtx = errgroup.WithContext(ctx)
	group.SetLimit(parallel.Limit)
	for _, child := range s.children {
		if !child.Unowned {
			group.Go(func() error { return c.adopt(groupCtx, o, s.pathOf(child)) })
		}
	}
	for _, dependent := range s.dependents {
		// One that was left with no owner would run unseen.
		dependent.Body.(metav1.Object).SetOwnerReferences([]metav1.OwnerReference{o.OwnerReference()})
		group.Go(func() error {
			_, err := s.createOnce(groupCtx, dependent)
			return err
		})
	}
	if r != nil && c.storage.URI != "" {
		group.Go(func() error {
			receipt := kube.ConfigMaps.Path(s.namespace, r.Prefix+layout.ReceiptSuffix)
			return c.api.Patch(groupCtx, receipt, kube.Fields{"metadata": kube.Fields{"annotations": kube.Fields{layout.AnnotationSubmitting: nil}}})
		})
	}
	if r != nil {
		// A prune may have taken the parts in the moment when no job named them.
		group.Go(func() error { return c.agents.Upload(groupCtx, s.namespace, r.Agents) })
		if priority := r.Spec.Priority; priority != nil && *priority != 0 && r.Queue != "" && r.PriorityClass == "" {
			group.Go(func() error { return c.kueue.SetPriority(groupCtx, &o.ObjectMeta, *priority) })
		}
	}
	return o, group.Wait()
}

func (s *submission) createMain(ctx context.Context) (*kinds.Object, error) {
	unchecked := slices.ContainsFunc(s.children, kinds.IsPrerequisite)
	raw, err := s.createOnce(ctx, s.main)
	// A webhook's cache may not have the prerequisite yet.
	for tries := 1; unchecked && err != nil && strings.Contains(err.Error(), "not found") && tries < kube.MaxTries; tries++ {
		if err = backoff.Pause(ctx, tries); err == nil {
			raw, err = s.createOnce(ctx, s.main)
		}
	}
	if err != nil {
		return nil, err
	}
	o, err := kinds.NewObject(s.kind, s.main.Resource, raw)
	if err == nil && unchecked {
		err = kinds.CheckQueued(o, o.Labels[kueue.LabelQueue])
	}
	return o, err
}

func (s *submission) pathOf(m render.Manifest) string {
	return m.Resource.Path(s.namespace, m.Meta().Name)
}

func (c *cluster) adopt(ctx context.Context, owner *kinds.Object, path string) error {
	return c.api.Patch(ctx, path, kube.Fields{"metadata": kube.Fields{"ownerReferences": []metav1.OwnerReference{owner.OwnerReference()}}})
}

func (s *submission) createOnce(ctx context.Context, m render.Manifest) (raw json.RawMessage, err error) {
	err = s.cluster.api.Create(ctx, m.Resource.Path(s.namespace), m, &raw)
	if errors.Is(err, job.ErrExists) {
		if raw, ours := s.made(ctx, m); ours {
			return raw, nil
		}
	}
	return raw, err
}

// made returns the object of m's name, if this submission created it.
func (s *submission) made(ctx context.Context, m render.Manifest) (raw json.RawMessage, ours bool) {
	if s.cluster.api.Get(ctx, s.pathOf(m), &raw) != nil {
		return nil, false
	}
	prefix := m.Meta().Labels[layout.LabelSubmission]
	return raw, prefix != "" && render.Manifest{Body: raw}.Meta().Labels[layout.LabelSubmission] == prefix
}

// undo removes what a failed submit made. Collect takes whatever it misses.
func (s *submission) undo(ctx context.Context) {
	var wg sync.WaitGroup
	for _, m := range slices.Concat([]render.Manifest{s.main}, s.children, s.dependents) {
		wg.Go(func() {
			if _, ours := s.made(ctx, m); ours {
				_ = s.cluster.api.Remove(ctx, s.pathOf(m))
			}
		})
	}
	if s.staged != nil {
		_ = s.staged.Remove(ctx, lifecycle.PlanFile(s.rendering.Spec.ID))
	}
	wg.Wait()
}

// checkIDIsFree looks where the server's own check does not: at other kinds,
// and at storage, which may still hold a job that the cluster has deleted.
func (s *submission) checkIDIsFree(ctx context.Context) error {
	c := s.cluster
	r := s.rendering
	if isRandomID(r.Spec.ID) {
		return nil
	}
	if v, err := c.find(ctx, r.Spec.ID); err == nil && v.Deleted() {
		return job.Errorf(job.ErrExists, "%s holds an earlier job, which the cluster has deleted", v.Record.Storage)
	} else if err == nil {
		return job.Errorf(job.ErrExists, "there is a %s of that name", v.Resource.Kind)
	} else if !kube.IsAbsentOrForbidden(err) {
		return err
	}
	if c.storage.URI == "" {
		return nil
	}
	store, err := c.openStorage(ctx, r.Namespace, c.storage, func() (*job.Spec, error) { return r.Spec, nil })
	if err != nil {
		return err
	}
	for _, id := range []string{r.Spec.ID, job.TrialID(r.Spec.ID, 0)} {
		if numbers, err := (jobdir.Reader{Store: store}).AttemptNumbers(ctx, id); err != nil {
			return err
		} else if len(numbers) > 0 {
			return job.Errorf(job.ErrExists, "%s/%s holds an earlier job", c.storage.URI, jobdir.Job(id))
		}
	}
	return nil
}

func isRandomID(id string) bool {
	return len(id) == 10 && strings.Trim(id, "bcdfghjkmnpqrstvwxz23456789") == ""
}

func (s *submission) upload(ctx context.Context) error {
	c := s.cluster
	r := s.rendering
	if len(r.Uploads) == 0 {
		return nil
	}
	store, err := c.openStorage(ctx, r.Namespace, c.storage, func() (*job.Spec, error) { return r.Spec, nil })
	if err != nil {
		return err
	}
	s.staged = store
	// The plan goes too, since it is what keeps the bundles from being collected.
	delivery := lifecycle.Delivery{Request: &driver.Request{Spec: *r.Spec, Code: r.Request.Code, Bundles: r.Uploads, RetryOf: r.Request.RetryOf}, Plan: r.Plan}
	err = delivery.Stage(ctx, store)
	if err == nil {
		err = delivery.Upload(ctx, store)
	}
	if err != nil {
		return fmt.Errorf("uploading to %s: %w", c.storage.URI, err)
	}
	return nil
}

// dryRun has the server judge the job's object before anything is uploaded.
// Kueue suspends what it will manage, so this also tells whether it will.
func (s *submission) dryRun(ctx context.Context, queue string) error {
	c := s.cluster
	if i := slices.IndexFunc(s.children, kinds.IsPrerequisite); i >= 0 {
		// The job would be refused for the lack of it.
		return c.api.DryRun(ctx, s.children[i].Resource.Path(s.namespace), s.children[i], nil)
	}
	var raw json.RawMessage
	if err := c.api.DryRun(ctx, s.main.Resource.Path(s.namespace), s.main, &raw); err != nil {
		return s.explain(err)
	}
	o, err := kinds.NewObject(s.kind, s.main.Resource, raw)
	if err != nil {
		return err
	}
	return kinds.CheckQueued(o, queue)
}
