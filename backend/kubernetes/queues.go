package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/job"
)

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

type localQueue struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct{ ClusterQueue string }
	Status            queueStatus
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

// quotaName returns the word that all backends use for a resource, where there is one.
func quotaName(name corev1.ResourceName) string {
	switch name {
	case defaultGPUResource:
		return "gpus"
	case corev1.ResourceCPU:
		return "cpus"
	}
	return string(name)
}

func amountOf(name corev1.ResourceName, amount float64) string {
	number := strconv.FormatFloat(math.Round(amount*1000)/1000, 'f', -1, 64)
	switch name {
	case corev1.ResourceMemory, corev1.ResourceEphemeralStorage:
		return job.Bytes(amount).String() + " of " + string(name)
	case defaultGPUResource, corev1.ResourceCPU:
		unit := strings.ToUpper(strings.TrimSuffix(quotaName(name), "s"))
		if amount != 1 {
			unit += "s"
		}
		return number + " " + unit
	}
	return number + " " + string(name)
}

// Queues shows the namespace's LocalQueues, with their ClusterQueue's figures where those may be read.
func (c *cluster) Queues(ctx context.Context) ([]job.Queue, error) {
	locals, err := listKueue[localQueue](ctx, c, "localqueues", c.api.namespace(), "")
	if errors.Is(err, job.ErrNotFound) {
		c.target.Notify("Kueue is not installed on this cluster, so it has no queues")
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	clusters, err := listKueue[clusterQueue](ctx, c, "clusterqueues", "", "")
	if err := optional(err); err != nil {
		return nil, err
	}
	var queues []job.Queue
	for _, local := range locals {
		status, notes := &local.Status, []string{"cluster queue " + local.Spec.ClusterQueue}
		var quota map[corev1.ResourceName]float64
		if i := slices.IndexFunc(clusters, func(q *clusterQueue) bool { return q.Name == local.Spec.ClusterQueue }); i >= 0 {
			status, quota, notes = &clusters[i].Status, clusters[i].quota(), append(notes, clusters[i].Spec.QueueingStrategy)
			if cohort := clusters[i].cohort(); cohort != "" {
				notes = append(notes, "borrows in cohort "+cohort)
			}
		}
		if active := meta.FindStatusCondition(local.Status.Conditions, "Active"); active != nil && active.Status != metav1.ConditionTrue {
			notes = append(notes, "not active: "+active.Message)
		}
		queue := job.Queue{Name: local.Name, Running: status.AdmittedWorkloads, Waiting: status.PendingWorkloads, Quotas: []job.Quota{}, Note: strings.Join(notes, ", ")}
		used := status.used()
		for name := range quota {
			used[name] += 0
		}
		for _, name := range slices.Sorted(maps.Keys(used)) {
			q := job.Quota{Resource: quotaName(name), Used: used[name]}
			if limit, ok := quota[name]; ok {
				q.Limit = &limit
			}
			queue.Quotas = append(queue.Quotas, q)
		}
		queues = append(queues, queue)
	}
	return queues, nil
}

// queueCause says why Kueue has not admitted a job, with the numbers that this user may read.
func (c *cluster) queueCause(ctx context.Context, v *view) (job.Cause, error) {
	w := v.workload
	if w == nil {
		if _, err := c.kueue(ctx, "workloads"); errors.Is(err, job.ErrNotFound) {
			return job.Cause{Reason: reasonQueue, Permanent: true, Message: fmt.Sprintf("it waits in queue %s, but %v", v.queue(), err)}, nil
		}
		return job.Cause{Reason: reasonQueue, Message: "it waits for Kueue to take it into queue " + v.queue()}, nil
	}
	cause := *cmp.Or(w.cause(), &job.Cause{Reason: reasonQueue, Message: "it waits its turn in queue " + v.queue()})
	if !w.waits() {
		return cause, nil
	}
	var local localQueue
	var cluster clusterQueue
	err := c.getKueue(ctx, "localqueues", v.Namespace, v.queue(), &local)
	if err == nil {
		err = c.getKueue(ctx, "clusterqueues", "", local.Spec.ClusterQueue, &cluster)
	}
	if optional(err) != nil {
		return cause, err
	}
	if numbers := shortage(w, cause.Message, &local, &cluster); numbers != "" {
		cause.Message = numbers + " (Kueue: " + cause.Message + ")"
	}
	if cause.Reason == reasonQuota {
		cause.Fix = "wait, ask for less, or raise the job's priority"
	}
	if !cause.Permanent {
		cause.Position, err = c.position(ctx, w)
	}
	return cause, optional(err)
}

// shortage gives the numbers for each resource that Kueue's message names.
func shortage(w *workload, message string, local *localQueue, cluster *clusterQueue) string {
	asked := map[corev1.ResourceName]float64{}
	for _, set := range w.Spec.PodSets {
		for _, container := range set.Template.Spec.Containers {
			need := corev1.ResourceList{}
			maps.Copy(need, container.Resources.Limits)
			maps.Copy(need, container.Resources.Requests)
			for name, amount := range need {
				asked[name] += amount.AsApproximateFloat64() * float64(*cmp.Or(set.MinCount, &set.Count))
			}
		}
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(asked)) {
		if !strings.Contains(message, "quota for "+string(name)+" ") {
			continue
		}
		text := fmt.Sprintf("it needs %s, and jobs in queue %s hold %s", amountOf(name, asked[name]), w.Spec.QueueName, amountOf(name, local.Status.used()[name]))
		if limit, ok := cluster.quota()[name]; ok {
			text = fmt.Sprintf("it needs %s, and queue %s has %s in use of a quota of %s",
				amountOf(name, asked[name]), w.Spec.QueueName, amountOf(name, cluster.Status.used()[name]), amountOf(name, limit))
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, "; ")
}

// position returns a workload's place from 1: in its ClusterQueue where Kueue tells that, or else in its LocalQueue.
func (c *cluster) position(ctx context.Context, w *workload) (int, error) {
	var pending struct {
		Items []struct {
			Metadata               metav1.ObjectMeta
			PositionInClusterQueue int
		}
	}
	if visibility, ok, _ := c.catalog.lookup(ctx, "visibility."+kueueGroup, "localqueues", kueueVersions...); ok {
		if c.api.do(ctx, request{path: visibility.path(w.Namespace, w.Spec.QueueName, "pendingworkloads"), once: true}, &pending) == nil {
			for _, item := range pending.Items {
				if item.Metadata.Name == w.Name {
					return item.PositionInClusterQueue + 1, nil
				}
			}
		}
	}
	all, err := listKueue[workload](ctx, c, "workloads", w.Namespace, "")
	if err != nil {
		return 0, err
	}
	priority := func(w *workload) int { return *cmp.Or(w.Spec.Priority, new(0)) }
	position := 1
	for _, other := range all {
		order := cmp.Or(cmp.Compare(priority(w), priority(other)), other.CreationTimestamp.Compare(w.CreationTimestamp.Time))
		if other.waits() && other.Spec.QueueName == w.Spec.QueueName && order < 0 {
			position++
		}
	}
	return position, nil
}
