package kueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/job"
)

// Explain says why Kueue has not admitted a job, with the numbers that this user may read.
func (c *Client) Explain(ctx context.Context, queue, class string, w *Workload) (job.Cause, error) {
	if w == nil {
		if _, err := c.served(ctx, "workloads"); errors.Is(err, job.ErrNotFound) {
			return job.Cause{Reason: job.ReasonQueued, Permanent: true, Message: fmt.Sprintf("it waits in queue %s, but %v", queue, err)}, nil
		}
		cause := job.Cause{Reason: job.ReasonQueued, Message: "it waits for Kueue to take it into queue " + queue}
		if class != "" {
			// Kueue reports a missing class only in its own log, and a user may not be allowed to look for one.
			cause.Fix = "if this lasts, the WorkloadPriorityClass " + class + " may not exist: submit again with another kubernetes.workloadPriorityClass"
		}
		return cause, nil
	}
	cause := *cmp.Or(w.Cause(), &job.Cause{Reason: job.ReasonQueued, Message: "it waits its turn in queue " + queue})
	if !w.waits() {
		return cause, nil
	}
	if w.Cause() == nil {
		cause = *cmp.Or(c.causeOfTwin(ctx, w), &cause)
	}
	var local LocalQueue
	var cluster clusterQueue
	err := c.get(ctx, "localqueues", w.Namespace, queue, &local)
	if err == nil {
		err = c.get(ctx, "clusterqueues", "", local.Spec.ClusterQueue, &cluster)
	}
	if kube.Optional(err) != nil {
		return cause, err
	}
	if numbers := shortage(w, cause.Message, &local, &cluster); numbers != "" {
		cause.Message = numbers + " (Kueue: " + cause.Message + ")"
	}
	if cause.Reason == job.ReasonQuota {
		cause.Fix = "wait, ask for less, or raise the job's priority"
	}
	if !cause.Permanent {
		cause.Position, err = c.position(ctx, w)
	}
	return cause, kube.Optional(err)
}

// causeOfTwin returns the cause of another workload of the same size in the queue, if there is one.
// Since 0.18, Kueue neither tries a workload nor says why it waits if one just like it did not fit.
func (c *Client) causeOfTwin(ctx context.Context, w *Workload) *job.Cause {
	all, _ := list[Workload](ctx, c, "workloads", w.Namespace, "") // without them, the workload just waits its turn
	for _, other := range all {
		alike := other.Spec.QueueName == w.Spec.QueueName && equality.Semantic.DeepEqual(other.Spec.PodSets, w.Spec.PodSets)
		if cause := other.Cause(); alike && other.waits() && cause != nil {
			return cause
		}
	}
	return nil
}

// Cause says why Kueue has not admitted the workload, in Kueue's words.
func (w *Workload) Cause() *job.Cause {
	if w.Is("QuotaReserved") {
		for _, check := range w.Status.AdmissionChecks {
			if check.State != "Ready" {
				return &job.Cause{Reason: causes.AdmissionCheck, Message: strings.TrimSuffix(fmt.Sprintf("admission check %s is %s: %s", check.Name, check.State, check.Message), ": ")}
			}
		}
		return nil
	}
	condition := meta.FindStatusCondition(w.Status.Conditions, "QuotaReserved")
	if condition == nil {
		return nil
	}
	// What Kueue said of a queue may stay after the workload has left it, as when a job is released.
	if rest, ok := strings.CutPrefix(condition.Message, "LocalQueue "); ok && !strings.HasPrefix(rest, w.Spec.QueueName+" ") {
		return nil
	}
	cause := &job.Cause{Reason: job.ReasonQuota, Message: condition.Message}
	switch {
	case strings.Contains(condition.Message, "maximum capacity") && !strings.Contains(condition.Message, "unused quota"),
		strings.Contains(condition.Message, "unavailable in ClusterQueue"):
		cause.Reason = job.ReasonCannotFit
		cause.Permanent = true
		cause.Fix = "ask for less, or use another queue"
	case slices.Contains([]string{"Inadmissible", "Misconfigured", "Suspended"}, condition.Reason):
		cause.Reason = job.ReasonQueued
		cause.Fix = "`stint queues` shows the queues"
		cause.Permanent = strings.Contains(condition.Message, "doesn't exist")
	}
	return cause
}

// demand returns the least quota with which the workload can start. It prefers Kueue's own count, which includes a LimitRange's defaults.
func (w *Workload) demand() map[corev1.ResourceName]float64 {
	asked := map[corev1.ResourceName]float64{}
	for _, set := range w.Spec.PodSets {
		each := map[corev1.ResourceName]float64{}
		for _, container := range set.Template.Spec.Containers {
			need := corev1.ResourceList{}
			maps.Copy(need, container.Resources.Limits)
			maps.Copy(need, container.Resources.Requests)
			for name, amount := range need {
				each[name] += amount.AsApproximateFloat64()
			}
		}
		for _, counted := range w.Status.ResourceRequests {
			for name, amount := range counted.Resources {
				if counted.Name == set.Name && set.Count > 0 {
					each[name] = amount.AsApproximateFloat64() / float64(set.Count)
				}
			}
		}
		for name, amount := range each {
			asked[name] += amount * float64(*cmp.Or(set.MinCount, &set.Count))
		}
	}
	return asked
}

// isKeeper reports whether a workload of that name is a keeper's, which a user does not count as a job.
func isKeeper(workload string) bool { return strings.HasPrefix(workload, "job-stint-keeper-") }

// shortage gives the numbers for each resource that Kueue's message names.
func shortage(w *Workload, message string, local *LocalQueue, cluster *clusterQueue) string {
	asked := w.demand()
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(asked)) {
		if !strings.Contains(message, "quota for "+string(name)+" ") {
			continue
		}
		text := fmt.Sprintf("it needs %s, and jobs in queue %s hold %s", causes.Amount(name, asked[name]), w.Spec.QueueName, causes.Amount(name, local.Status.used()[name]))
		if limit, ok := cluster.quota()[name]; ok {
			text = fmt.Sprintf("it needs %s, and queue %s has %s in use of a quota of %s",
				causes.Amount(name, asked[name]), w.Spec.QueueName, causes.Amount(name, cluster.Status.used()[name]), causes.Amount(name, limit))
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, "; ")
}

// position returns a workload's place from 1: in its ClusterQueue if Kueue serves that, or else in its LocalQueue.
func (c *Client) position(ctx context.Context, w *Workload) (int, error) {
	var pending struct {
		Items []struct {
			Metadata               metav1.ObjectMeta
			PositionInClusterQueue int
		}
	}
	if visibility, ok, _ := c.api.Lookup(ctx, "visibility."+Group, "localqueues", versions...); ok {
		if c.api.Do(ctx, kube.Request{Path: visibility.Path(w.Namespace, w.Spec.QueueName, "pendingworkloads"), Once: true}, &pending) == nil {
			keepers := 0
			for _, item := range pending.Items {
				if item.Metadata.Name == w.Name {
					return item.PositionInClusterQueue + 1 - keepers, nil
				} else if isKeeper(item.Metadata.Name) {
					keepers++
				}
			}
		}
	}
	all, err := list[Workload](ctx, c, "workloads", w.Namespace, "")
	if err != nil {
		return 0, err
	}
	priority := func(w *Workload) int { return *cmp.Or(w.Spec.Priority, new(0)) }
	position := 1
	for _, other := range all {
		order := cmp.Or(cmp.Compare(priority(w), priority(other)), other.CreationTimestamp.Compare(w.CreationTimestamp.Time))
		if other.waits() && other.Spec.QueueName == w.Spec.QueueName && order < 0 && !isKeeper(other.Name) {
			position++
		}
	}
	return position, nil
}
