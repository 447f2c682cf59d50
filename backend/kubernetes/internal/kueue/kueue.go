// Package kueue reads Kueue's queues, and reads and changes its Workloads.
package kueue

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/job"
)

const (
	Group = "kueue.x-k8s.io"
	// LabelQueue and LabelPriorityClass are on a job's object.
	LabelQueue         = Group + "/queue-name"
	LabelPriorityClass = Group + "/priority-class"
	labelJobUID        = Group + "/job-uid"
	// DefaultQueue is the LocalQueue that Kueue gives to a job that names none.
	DefaultQueue = "default"
	// workloadTimeout is how long Kueue may take to notice a new job.
	workloadTimeout = time.Minute
)

var versions = []string{"v1beta2", "v1beta1"}

// Client reads Kueue's objects, in whichever version the cluster serves.
type Client struct{ api *kube.Client }

func NewClient(api *kube.Client) *Client { return &Client{api} }

// served returns one of Kueue's resources, or [job.ErrNotFound] where Kueue is not installed.
func (c *Client) served(ctx context.Context, plural string) (kube.Resource, error) {
	r, ok, err := c.api.Require(ctx, Group, plural, versions...)
	if !ok && err == nil {
		err = job.Errorf(job.ErrNotFound, "Kueue is not installed on this cluster")
	}
	return r, err
}

func (c *Client) get(ctx context.Context, plural, namespace, name string, out any) error {
	r, err := c.served(ctx, plural)
	if err != nil {
		return err
	}
	return c.api.Get(ctx, r.Path(namespace, name), out)
}

func list[T any](ctx context.Context, c *Client, plural, namespace, selector string) ([]*T, error) {
	r, err := c.served(ctx, plural)
	if err != nil {
		return nil, err
	}
	items, _, err := kube.ListJSON[*T](ctx, c.api, kube.Request{Path: r.Path(namespace), Query: kube.Labelled(selector)})
	return items, err
}

type queueStatus struct {
	AdmittedWorkloads, PendingWorkloads int
	Conditions                          []metav1.Condition
	// FlavorsReservation is the quota in use. Both versions of both kinds of queue name it so.
	FlavorsReservation []struct {
		Resources []struct {
			Name  corev1.ResourceName
			Total quantity.Quantity
		}
	}
}

func (s *queueStatus) used() map[corev1.ResourceName]float64 {
	used := map[corev1.ResourceName]float64{}
	for _, flavor := range s.FlavorsReservation {
		for _, r := range flavor.Resources {
			used[r.Name] += r.Total.AsApproximateFloat64()
		}
	}
	return used
}

type LocalQueue struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct{ ClusterQueue string }
	Status            queueStatus
}

// Inactive says why the queue admits nothing, if that is so.
func (q *LocalQueue) Inactive() (why string, is bool) {
	if active := meta.FindStatusCondition(q.Status.Conditions, "Active"); active != nil && active.Status != metav1.ConditionTrue {
		return active.Message, true
	}
	return "", false
}

type clusterQueue struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		// Cohort became CohortName in v1beta2.
		Cohort, CohortName, QueueingStrategy string
		ResourceGroups                       []struct {
			Flavors []struct {
				Resources []struct {
					Name         corev1.ResourceName
					NominalQuota quantity.Quantity
				}
			}
		}
	}
	Status queueStatus
}

func (q *clusterQueue) cohort() string { return cmp.Or(q.Spec.CohortName, q.Spec.Cohort) }

func (q *clusterQueue) quota() map[corev1.ResourceName]float64 {
	quota := map[corev1.ResourceName]float64{}
	for _, group := range q.Spec.ResourceGroups {
		for _, flavor := range group.Flavors {
			for _, r := range flavor.Resources {
				quota[r.Name] += r.NominalQuota.AsApproximateFloat64()
			}
		}
	}
	return quota
}

// Queues shows a namespace's LocalQueues, with their ClusterQueue's figures where those may be read.
func (c *Client) Queues(ctx context.Context, namespace string) ([]job.Queue, error) {
	locals, err := c.LocalQueues(ctx, namespace)
	if err != nil {
		return nil, err
	}
	clusters, err := list[clusterQueue](ctx, c, "clusterqueues", "", "")
	if err := kube.Optional(err); err != nil {
		return nil, err
	}
	var queues []job.Queue
	for _, local := range locals {
		status := &local.Status
		notes := []string{"cluster queue " + local.Spec.ClusterQueue}
		var quota map[corev1.ResourceName]float64
		if i := slices.IndexFunc(clusters, func(q *clusterQueue) bool { return q.Name == local.Spec.ClusterQueue }); i >= 0 {
			status = &clusters[i].Status
			quota = clusters[i].quota()
			notes = append(notes, clusters[i].Spec.QueueingStrategy)
			if cohort := clusters[i].cohort(); cohort != "" {
				notes = append(notes, "borrows in cohort "+cohort)
			}
		}
		if why, inactive := local.Inactive(); inactive {
			notes = append(notes, "not active: "+why)
		}
		queue := job.Queue{Name: local.Name, Running: status.AdmittedWorkloads, Waiting: status.PendingWorkloads, Quotas: []job.Quota{}, Note: strings.Join(notes, ", ")}
		used := status.used()
		for name := range quota {
			used[name] += 0
		}
		for _, name := range slices.Sorted(maps.Keys(used)) {
			q := job.Quota{Resource: causes.QuotaName(name), Used: used[name]}
			if limit, ok := quota[name]; ok {
				q.Limit = &limit
			}
			queue.Quotas = append(queue.Quotas, q)
		}
		queues = append(queues, queue)
	}
	return queues, nil
}

// LocalQueues returns those of a namespace, or [job.ErrNotFound] where Kueue is not installed.
func (c *Client) LocalQueues(ctx context.Context, namespace string) ([]*LocalQueue, error) {
	return list[LocalQueue](ctx, c, "localqueues", namespace, "")
}

// Choose returns the named queue, or with no name the namespace's default one, which is
// nil if there is none. If the user may not read the queue, only its name is set.
func (c *Client) Choose(ctx context.Context, namespace, name string) (*LocalQueue, error) {
	// A cluster without Kueue is not asked again for each job that has no queue.
	if _, installed, err := c.api.Lookup(ctx, Group, "localqueues", versions...); !installed && name == "" {
		return nil, kube.Optional(err)
	}
	queue := &LocalQueue{ObjectMeta: metav1.ObjectMeta{Name: name}}
	err := c.get(ctx, "localqueues", namespace, cmp.Or(name, DefaultQueue), queue)
	switch {
	case kube.Optional(err) != nil, err != nil && name == "":
		return nil, kube.Optional(err)
	case errors.Is(err, job.ErrNotFound):
		return nil, c.noSuchQueue(ctx, namespace, name)
	}
	return queue, nil
}

func (c *Client) noSuchQueue(ctx context.Context, namespace, name string) error {
	queues, err := c.LocalQueues(ctx, namespace)
	if errors.Is(err, job.ErrNotFound) {
		return job.Errorf(job.ErrInvalid, "there is no queue %q: %w, so submit with no queue", name, err)
	} else if err != nil {
		return job.Errorf(job.ErrInvalid, "there is no queue %q in namespace %s", name, namespace)
	}
	if len(queues) == 0 {
		return job.Errorf(job.ErrInvalid, "there is no queue %q, nor any other, in namespace %s: submit with no queue, or to another namespace", name, namespace)
	}
	names := make([]string, len(queues))
	for i, queue := range queues {
		names[i] = queue.Name
	}
	return job.Errorf(job.ErrInvalid, "there is no queue %q in namespace %s, which has: %s", name, namespace, strings.Join(names, ", "))
}

// CheckFits refuses a demand that is above the queue's quota, unless it can borrow.
func (c *Client) CheckFits(ctx context.Context, queue *LocalQueue, asked map[corev1.ResourceName]float64, target string) error {
	var shared clusterQueue
	if queue.Spec.ClusterQueue == "" {
		return nil
	}
	if err := c.get(ctx, "clusterqueues", "", queue.Spec.ClusterQueue, &shared); err != nil || shared.cohort() != "" {
		return kube.Optional(err)
	}
	quota := shared.quota()
	for _, name := range slices.Sorted(maps.Keys(quota)) {
		if asked[name] > quota[name] {
			return job.Errorf(job.ErrInvalid, "cannot fit on %q: %s asked, queue %s holds at most %s",
				target, causes.Amount(name, asked[name]), queue.Name, causes.Amount(name, quota[name]))
		}
	}
	return nil
}
