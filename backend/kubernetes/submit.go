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

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/cloud"
	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/job"
)

const (
	parallelRequests = 16
	cleanUpTimeout   = 20 * time.Second
)

// submission is a job's object and what goes with it. Each of them has a name
// and bears labelSubmission, by which a create whose reply was lost is known.
type submission struct {
	cluster   *cluster
	namespace string
	kind      kind
	main      manifest
	// children are created before main, and dependents after it.
	children, dependents []manifest
	// rendering is nil for a job with no agent.
	rendering *rendering
}

// MarshalJSON returns the object with its type, and without the empty fields that typed objects have.
func (m manifest) MarshalJSON() ([]byte, error) {
	data, err := json.Marshal(m.body)
	var object map[string]json.RawMessage
	if err == nil {
		err = json.Unmarshal(data, &object)
	}
	if err != nil {
		return nil, err
	}
	delete(object, "status")
	object["apiVersion"], _ = json.Marshal(m.resource.apiVersion())
	object["kind"], _ = json.Marshal(m.resource.Kind)
	return json.Marshal(object)
}

func (m manifest) meta() metav1.ObjectMeta {
	var head struct{ Metadata metav1.ObjectMeta }
	data, _ := json.Marshal(m.body) // creating it will report a fault
	_ = json.Unmarshal(data, &head)
	return head.Metadata
}

func (s *submission) Preview() driver.Preview {
	items := slices.Concat(s.children, []manifest{s.main}, s.dependents)
	for i, item := range items {
		if secret, ok := item.body.(corev1.Secret); ok {
			secret.StringData = map[string]string{}
			for key := range secret.Data {
				secret.StringData[key] = "(hidden)"
			}
			secret.Data = nil
			items[i].body = secret
		}
	}
	return driver.Preview{Value: fields{"apiVersion": "v1", "kind": "List", "items": items}}
}

func (s *submission) Submit(ctx context.Context) (*job.Status, error) {
	o, err := s.create(ctx)
	if err != nil {
		cleanUpCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
		s.undo(cleanUpCtx)
		return nil, s.explain(err)
	}
	v, err := s.cluster.newView(o, noTrial)
	if err != nil {
		return nil, err
	}
	status := v.status()
	if r := s.rendering; r != nil {
		status.Spec, status.Code = r.spec, &r.request.Code
		if r.plan.Site.Linger > 0 {
			s.cluster.uncollected.Store(status.ID, true)
		}
	}
	return status, nil
}

func (s *submission) explain(err error) error {
	if errors.Is(err, job.ErrExists) && s.rendering != nil {
		return job.Errorf(job.ErrExists, "the ID %s is in use in namespace %s (%w): choose another, or `stint rm` that job", s.rendering.spec.ID, s.namespace, err)
	}
	return err
}

// create makes the children first, so that no pod waits for a volume, and gives them their owner last.
func (s *submission) create(ctx context.Context) (*object, error) {
	c, r := s.cluster, s.rendering
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	if r != nil {
		if err := s.checkIDIsFree(ctx); err != nil {
			return nil, err
		}
		group.Go(func() error { return c.deliverAgents(groupCtx, s.namespace, r.agents) })
		group.Go(func() error { return s.upload(groupCtx) })
	}
	for _, child := range s.children {
		group.Go(func() error { _, err := s.createOnce(groupCtx, child); return err })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	o, err := s.createMain(ctx)
	if err != nil {
		return nil, err
	}

	group, groupCtx = errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for _, child := range s.children {
		group.Go(func() error { return c.adopt(groupCtx, o, s.pathOf(child)) })
	}
	for _, dependent := range s.dependents {
		group.Go(func() error {
			if _, err := s.createOnce(groupCtx, dependent); err != nil {
				return err
			}
			return c.adopt(groupCtx, o, s.pathOf(dependent))
		})
	}
	if r != nil {
		// A prune may have taken the parts in the moment when no job named them.
		group.Go(func() error { return c.deliverAgents(groupCtx, s.namespace, r.agents) })
		if priority := r.spec.Priority; priority != nil && *priority != 0 && r.queue != "" && r.priorityClass == "" {
			group.Go(func() error { return c.setWorkloadPriority(groupCtx, o, *priority) })
		}
	}
	return o, group.Wait()
}

func (s *submission) createMain(ctx context.Context) (*object, error) {
	unrehearsed := slices.ContainsFunc(s.children, isPrerequisite)
	raw, err := s.createOnce(ctx, s.main)
	// A webhook's cache may not have the prerequisite yet.
	for tries := 1; unrehearsed && err != nil && strings.Contains(err.Error(), "not found") && tries < maxTries; tries++ {
		if err = sleep(ctx, backoff(tries)); err == nil {
			raw, err = s.createOnce(ctx, s.main)
		}
	}
	if err != nil {
		return nil, err
	}
	o, err := newObject(s.kind, s.main.resource, raw)
	if err == nil && unrehearsed {
		err = checkQueued(o, o.Labels[labelQueue])
	}
	return o, err
}

func (s *submission) pathOf(m manifest) string { return m.resource.path(s.namespace, m.meta().Name) }

func (c *cluster) adopt(ctx context.Context, owner *object, path string) error {
	return c.api.patch(ctx, path, fields{"metadata": fields{"ownerReferences": []metav1.OwnerReference{owner.ownerReference()}}})
}

func (s *submission) createOnce(ctx context.Context, m manifest) (raw json.RawMessage, err error) {
	err = s.cluster.api.create(ctx, m.resource.path(s.namespace), m, &raw)
	if errors.Is(err, job.ErrExists) {
		if raw, ours := s.made(ctx, m); ours {
			return raw, nil
		}
	}
	return raw, err
}

// made returns the object of m's name, if this submission created it.
func (s *submission) made(ctx context.Context, m manifest) (raw json.RawMessage, ours bool) {
	if s.cluster.api.get(ctx, s.pathOf(m), &raw) != nil {
		return nil, false
	}
	stem := m.meta().Labels[labelSubmission]
	return raw, stem != "" && manifest{body: raw}.meta().Labels[labelSubmission] == stem
}

// undo removes what a failed submit made. Collect takes whatever it misses.
func (s *submission) undo(ctx context.Context) {
	var wg sync.WaitGroup
	for _, m := range slices.Concat([]manifest{s.main}, s.children, s.dependents) {
		wg.Go(func() {
			if _, ours := s.made(ctx, m); ours {
				_ = s.cluster.api.remove(ctx, s.pathOf(m))
			}
		})
	}
	if r := s.rendering; r != nil && r.staged != nil {
		_ = r.staged.Remove(ctx, cloud.PlanFile(r.spec.ID))
	}
	wg.Wait()
}

// checkIDIsFree looks where the server's own check does not: at other kinds,
// and at storage, which may still hold a job that the cluster has deleted.
func (s *submission) checkIDIsFree(ctx context.Context) error {
	c, r := s.cluster, s.rendering
	if isRandomID(r.spec.ID) {
		return nil
	}
	if v, err := c.find(ctx, r.spec.ID); err == nil {
		return job.Errorf(job.ErrExists, "there is a %s of that name", v.resource.Kind)
	} else if !unseen(err) {
		return err
	}
	if r.storage.uri == "" {
		return nil
	}
	store, err := c.openStorage(ctx, r.namespace, r.storage, func() (*job.Spec, error) { return r.spec, nil })
	if err != nil {
		return err
	}
	for _, id := range []string{r.spec.ID, job.TrialID(r.spec.ID, 0)} {
		if numbers, err := (jobdir.Reader{Store: store}).AttemptNumbers(ctx, id); err != nil {
			return err
		} else if len(numbers) > 0 {
			return job.Errorf(job.ErrExists, "%s/%s holds an earlier job", r.storage.uri, jobdir.Job(id))
		}
	}
	return nil
}

func isRandomID(id string) bool {
	return len(id) == 10 && strings.Trim(id, "bcdfghjkmnpqrstvwxz23456789") == ""
}

func (s *submission) upload(ctx context.Context) error {
	r := s.rendering
	if len(r.uploads) == 0 {
		return nil
	}
	store, err := s.cluster.openStorage(ctx, r.namespace, r.storage, func() (*job.Spec, error) { return r.spec, nil })
	if err != nil {
		return err
	}
	r.staged = store
	// The plan goes too, since it is what keeps the bundles from being collected.
	if err := cloud.Stage(ctx, store, &driver.Request{Spec: *r.spec, Code: r.request.Code, Bundles: r.uploads, RetryOf: r.request.RetryOf}, r.plan); err != nil {
		return fmt.Errorf("uploading to %s: %w", r.storage.uri, err)
	}
	return nil
}
