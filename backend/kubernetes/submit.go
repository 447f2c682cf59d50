package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/job"
)

// submission is a job's object and what goes with it. Each object has a name and
// layout.LabelSubmission, so a create whose reply was lost can be recognized.
type submission struct {
	cluster   *cluster
	namespace string
	main      render.Manifest
	// children are created before main, and dependents after it.
	children, dependents []render.Manifest
	// rendering is nil for a job with no agent.
	rendering *render.Job
	// unstage undoes the strategy's stage. It may be nil.
	unstage func(context.Context) error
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
	s.cluster.clearAbandoned(ctx)
	done := s.cluster.noteSubmit(s.main.Meta().Labels[layout.LabelSubmission])
	o, err := s.create(ctx)
	defer done(err == nil)
	if err != nil {
		id := s.main.Meta().Name
		if s.rendering != nil {
			id = s.rendering.Spec.ID
		}
		return nil, lifecycle.Undo(ctx, id, 0, s.explain(err), s.undo)
	}
	v, err := s.cluster.newView(o, view.NoTrial)
	if err != nil {
		return nil, err
	}
	status := v.Status()
	if r := s.rendering; r != nil {
		status.Spec = r.Spec
		status.Code = &r.Request.Code
	}
	return status, nil
}

func (s *submission) explain(err error) error {
	if errors.Is(err, job.ErrExists) && s.rendering != nil {
		return job.Errorf(job.ErrExists, "the ID %s is in use in namespace %s (%w): choose another, or remove that job with `stint rm` or `stint prune`", s.rendering.Spec.ID, s.namespace, err)
	}
	return withFix(err)
}

// withFix adds the next step to the refusal of an object, if one is known.
func withFix(err error) error {
	text := err.Error()
	if fix := cmp.Or(causes.PolicyFix(text), causes.ClaimFix(text), causes.ObjectQuotaFix(text)); fix != "" && !strings.Contains(text, fix) {
		return fmt.Errorf("%w: %s", err, fix)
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
		group.Go(func() error { return c.agents.Upload(groupCtx, s.namespace, r.Agents, r.Options.Labels) })
		group.Go(func() (err error) {
			s.unstage, err = c.strategy.stage(groupCtx, r)
			return err
		})
	}
	for _, child := range s.children {
		group.Go(func() error { return s.createOnce(groupCtx, child, nil) })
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
		// It is created with its owner, since a Job with none would run unnoticed.
		dependent.Body.(metav1.Object).SetOwnerReferences([]metav1.OwnerReference{o.OwnerReference()})
		group.Go(func() error { return s.createOnce(groupCtx, dependent, nil) })
	}
	if r != nil {
		group.Go(func() error { return c.strategy.commit(groupCtx, r) })
		if r.NeedsKeeper {
			group.Go(func() error {
				c.ensureKeeper(groupCtx, r, o.OwnerReference())
				return nil
			})
		}
		// A prune may have deleted the agent's parts before the job's object named them.
		group.Go(func() error { return c.agents.Upload(groupCtx, s.namespace, r.Agents, r.Options.Labels) })
		if priority := r.Spec.Priority; priority != nil && *priority != 0 && r.Queue != "" && r.PriorityClass == "" {
			group.Go(func() error { return c.kueue.SetPriority(groupCtx, &o.ObjectMeta, *priority) })
		}
	}
	return o, group.Wait()
}

func (s *submission) createMain(ctx context.Context) (*kinds.Object, error) {
	hasPrerequisite := slices.ContainsFunc(s.children, kinds.IsPrerequisite)
	var raw json.RawMessage
	err := backoff.Retry(ctx, kube.MaxTries, 75*time.Millisecond, func() (bool, error) {
		err := s.createOnce(ctx, s.main, &raw)
		// A webhook's cache may not have the prerequisite yet.
		return hasPrerequisite && err != nil && strings.Contains(err.Error(), "not found"), err
	})
	if err != nil {
		return nil, err
	}
	o, err := kinds.NewObject(s.main.Resource, raw)
	if err == nil && hasPrerequisite {
		// The dry run could not check this.
		err = kinds.CheckQueued(o, o.Labels[kueue.LabelQueue])
	}
	return o, err
}

func (s *submission) pathOf(m render.Manifest) string {
	return m.Resource.Path(s.namespace, m.Meta().Name)
}

func (c *cluster) adopt(ctx context.Context, owner *kinds.Object, path string) error {
	return c.api.PatchMetadata(ctx, path, kube.Fields{"ownerReferences": []metav1.OwnerReference{owner.OwnerReference()}})
}

// createOnce also succeeds if an earlier try, whose reply was lost, created the object. out may be nil.
func (s *submission) createOnce(ctx context.Context, m render.Manifest, out any) error {
	err := s.cluster.api.Create(ctx, m.Resource.Path(s.namespace), m, out)
	if errors.Is(err, job.ErrExists) && s.created(ctx, m) {
		return s.cluster.api.Get(ctx, s.pathOf(m), out)
	}
	return err
}

// created reports whether the object of m's name exists and was made by this submission.
func (s *submission) created(ctx context.Context, m render.Manifest) bool {
	var live metav1.PartialObjectMetadata
	prefix := m.Meta().Labels[layout.LabelSubmission]
	return s.cluster.api.Get(ctx, s.pathOf(m), &live) == nil && prefix != "" && live.Labels[layout.LabelSubmission] == prefix
}

// undo removes what a failed submit made. A prune removes whatever it misses.
func (s *submission) undo(ctx context.Context) error {
	var group errgroup.Group
	for _, m := range slices.Concat([]render.Manifest{s.main}, s.children, s.dependents) {
		group.Go(func() error {
			if !s.created(ctx, m) {
				return nil
			}
			return s.cluster.api.Remove(ctx, s.pathOf(m))
		})
	}
	if s.unstage != nil {
		group.Go(func() error { return s.unstage(ctx) })
	}
	return group.Wait()
}

// checkIDIsFree looks where the server's own check does not: at other kinds,
// and at storage, which may still hold a job that the cluster has deleted.
func (s *submission) checkIDIsFree(ctx context.Context) error {
	c := s.cluster
	r := s.rendering
	if naming.IsRandomID(r.Spec.ID) {
		return nil
	}
	if v, err := c.find(ctx, r.Spec.ID); err == nil && v.Deleted() {
		return job.Errorf(job.ErrExists, "%s holds an earlier job, which the cluster has deleted", v.Record.Storage)
	} else if err == nil {
		return job.Errorf(job.ErrExists, "there is a %s of that name", v.Resource.Kind)
	} else if !kube.IsAbsentOrForbidden(err) {
		return err
	}
	return c.strategy.checkID(ctx, r)
}

// dryRun has the server validate the job's object before anything is uploaded.
// Kueue suspends what it will manage, so this also shows whether Kueue will manage the job.
func (s *submission) dryRun(ctx context.Context, queue string) error {
	c := s.cluster
	if i := slices.IndexFunc(s.children, kinds.IsPrerequisite); i >= 0 {
		// The job would be refused while its prerequisite is missing, so only that is checked.
		return c.api.DryRun(ctx, s.children[i].Resource.Path(s.namespace), s.children[i], nil)
	}
	var raw json.RawMessage
	if err := c.api.DryRun(ctx, s.main.Resource.Path(s.namespace), s.main, &raw); err != nil {
		return s.explain(err)
	}
	o, err := kinds.NewObject(s.main.Resource, raw)
	if err != nil {
		return err
	}
	return kinds.CheckQueued(o, queue)
}
