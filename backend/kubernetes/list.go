package kubernetes

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

// List makes one request for each page of each kind, of stint's pods and of its receipts, however many jobs there are.
// It makes more for each running pod whose agent may have ended, and for each job that has lost a node.
func (c *cluster) List(ctx context.Context, filter job.Filter) ([]job.Status, error) {
	if filter.TrialsOf != "" {
		return c.listTrials(ctx, filter.TrialsOf)
	}
	c.clearAbandoned(ctx)
	namespace := c.api.Namespace()
	if filter.AllNamespaces {
		namespace = ""
	}
	if _, err := kinds.Named(filter.Kind); err != nil {
		return nil, err
	}
	var objects []*kinds.Object
	var receipts []metav1.PartialObjectMetadata
	pods := podsByJob{}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		objects, err = kinds.List(groupCtx, c.api, namespace, filter.Kind)
		return err
	})
	group.Go(func() (err error) {
		receipts, err = c.receipts(groupCtx, namespace)
		return err
	})
	group.Go(func() error {
		all, err := c.api.ListPods(groupCtx, namespace, kube.Labelled(layout.LabelSubmission))
		for _, pod := range all {
			key := pod.Namespace + "/" + pod.Labels[layout.LabelSubmission]
			pods[key] = append(pods[key], pod)
		}
		return kube.Optional(err)
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}

	if len(objects)+len(receipts) == 0 && !filter.AllNamespaces {
		return nil, c.api.CheckNamespace(ctx)
	}
	deleted, err := c.listDeleted(ctx, filter, receipts, objects, pods)
	if err != nil {
		return nil, err
	}
	objects = slices.DeleteFunc(objects, func(o *kinds.Object) bool { return kinds.IsOwnedByJob(o) || o.DeletionTimestamp != nil })
	live, err := parallel.Map(ctx, objects, func(ctx context.Context, o *kinds.Object) (job.Status, error) {
		v, err := c.newView(o, view.NoTrial)
		if err != nil {
			return view.Unreadable(o, err), nil
		}
		v.SetPods(pods.of(v))
		if err := c.findEndedAgents(ctx, v); err != nil {
			return job.Status{}, err
		}
		if v.MayHideSuccess() {
			return c.statusBehindSidecars(ctx, filter, v)
		}
		// Only the records say whether the replicas that outlived a node have stopped.
		if v.Record != nil && len(v.LostPods()) > 0 {
			if status, err := c.statusAfterLoss(ctx, v); err == nil {
				c.nameLostNode(status)
				return *status, nil
			}
		}
		status := v.Status()
		c.nameLostNode(status)
		if v.Record != nil {
			c.releaseLostPods(ctx, v, status)
		}
		return *status, c.eraseSecrets(ctx, v, status, kube.Fields{})
	})
	return append(live, deleted...), err
}

// nameLostNode makes up for the message, which a list does not show.
func (c *cluster) nameLostNode(status *job.Status) {
	if status.Reason == job.ReasonNodeLost {
		c.notifyOnce(status.ID + ": " + status.Message)
	}
}

// statusBehindSidecars does not take the controller's word that a job has failed, since its sidecars may be all that did.
func (c *cluster) statusBehindSidecars(ctx context.Context, filter job.Filter, v *view.Job) (job.Status, error) {
	storageCtx, cancel := limitStorageWait(ctx, filter)
	defer cancel()
	status, err := c.statusFromStorage(storageCtx, v)
	if err == nil {
		c.nameLostNode(status)
		return *status, nil
	}
	status = v.Status()
	if status.State == job.Failed {
		status = v.Unread(err)
	}
	return *status, c.eraseSecrets(ctx, v, status, kube.Fields{})
}

// statusAfterLoss gives up when a list should no longer wait.
func (c *cluster) statusAfterLoss(ctx context.Context, v *view.Job) (*job.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, listStorageTimeout)
	defer cancel()
	if err := c.loadRecords(ctx, v); err != nil {
		return nil, err
	}
	return c.reconcile(ctx, v)
}

// podsByJob holds pods by NAMESPACE/PREFIX.
type podsByJob map[string][]*corev1.Pod

func (p podsByJob) of(v *view.Job) []*corev1.Pod { return p[v.Namespace+"/"+v.Prefix()] }

func (c *cluster) listTrials(ctx context.Context, id string) ([]job.Status, error) {
	v, err := c.findWithPods(ctx, id)
	if err != nil || !v.IsSweep() {
		return nil, err
	}
	if err := c.loadRecords(ctx, v); err != nil {
		return nil, err
	}
	trials := v.Trials()
	p, err := c.readPlan(ctx, v)
	if err == nil && p.Spec.Sweep != nil && p.Spec.Sweep.Len() == len(trials) {
		for i := range trials {
			trials[i].Params = p.Spec.Sweep.Params(i)
			if toldInFull(&trials[i]) {
				trials[i].Spec = &p.Spec
			}
		}
	}
	return trials, kube.Optional(err)
}

// toldInFull reports whether a trial's one pod has told all in its termination message, so that Get would add nothing.
func toldInFull(trial *job.Status) bool {
	alone := trial.Attempt == 1 && len(trial.Attempts) == 1 && len(trial.Replicas) == 1
	return alone && trial.State.Final() && trial.Attempts[0].Timing.PlacedAt != nil
}
