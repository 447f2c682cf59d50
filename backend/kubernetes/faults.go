package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/protocol/marker"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// This file keeps a job off the nodes that have failed it. Package marker says how.

func hasFault(a job.Attempt) bool { return a.Reason == job.ReasonNodeFault && a.Fault != nil }

// avoidFaultyNodes marks the node of a fault that a job or its trials are waiting to get away from, and removes
// the markers of a job that has ended. A failure is only reported, since the job goes on without a marker.
func (c *cluster) avoidFaultyNodes(ctx context.Context, v *view.Job, status *job.Status) {
	runs := []job.Status{*status}
	if v.IsSweep() && v.AnyPod(wasDisrupted) {
		runs = v.Trials()
	}
	var err error
	faulted := false
	for i, run := range runs {
		if !slices.ContainsFunc(run.Attempts, func(a job.Attempt) bool { return a.Fault != nil }) {
			continue
		}
		faulted = true
		trial := max(v.Trial, i)
		if last := run.Attempts[len(run.Attempts)-1]; hasFault(last) && !run.State.Final() {
			err = errors.Join(err, c.markNode(ctx, v, trial, run.Attempts))
		}
	}
	if faulted && status.State.Final() && v.Trial == view.NoTrial {
		err = kube.Optional(c.removeMarkers(ctx, v))
	}
	if err != nil && ctx.Err() == nil {
		c.target.Notify(fmt.Sprintf("the faulty node of %s cannot be marked or unmarked: %v", v.ID(), err))
	}
}

func wasDisrupted(pod *view.Pod) bool {
	end := pod.State().Terminated
	return end != nil && end.ExitCode == plan.ExitDisrupted
}

// markNode creates the marker for the last attempt, once. With no storage it also tells the next pod of the faults so far.
func (c *cluster) markNode(ctx context.Context, v *view.Job, trial int, attempts []job.Attempt) error {
	last := attempts[len(attempts)-1]
	if last.Fault.Node == "" || last.FinishedAt == nil || time.Since(*last.FinishedAt) > marker.Lifetime {
		return nil
	}
	if _, done := c.markers.LoadOrStore(marker.Name(v.Prefix(), last), true); done {
		return nil
	}
	p, err := c.readPlan(ctx, v)
	if err != nil || p.Site.Replacement == nil {
		return kube.Optional(err)
	}
	var owners []marker.Owner
	if pods := v.Current(); v.Queue() != "" && len(pods) > 0 {
		owners = []marker.Owner{
			{APIVersion: kube.Pods.APIVersion(), Kind: kube.Pods.Kind, Name: pods[0].Name, UID: string(pods[0].UID)},
			// This one keeps the marker if that pod is deleted.
			{APIVersion: v.Resource.APIVersion(), Kind: v.Resource.Kind, Name: v.Name, UID: string(v.UID)},
		}
	}
	err = c.api.Create(ctx, kube.Pods.Path(v.Namespace), marker.Pod(p, last, owners...), nil)
	if errors.Is(err, job.ErrExists) || kube.DeniedByRole(err) {
		err = nil
	}
	if p.Site.Replacement.FaultsFile == "" {
		return err
	}
	var faults []job.Attempt
	for _, a := range attempts {
		if hasFault(a) {
			faults = append(faults, job.Attempt{State: a.State, Reason: a.Reason, StartedAt: a.StartedAt, FinishedAt: a.FinishedAt, Fault: a.Fault})
		}
	}
	text, _ := json.Marshal(faults) // plain data
	return errors.Join(err, kube.Optional(c.setConfig(ctx, v, layout.TrialKey(layout.KeyFaults, trial), string(text))))
}

func (c *cluster) removeMarkers(ctx context.Context, v *view.Job) error {
	pods, err := c.api.ListMetadata(ctx, kube.Pods.Path(v.Namespace), marker.Label+"="+v.Prefix())
	for _, pod := range pods {
		err = errors.Join(err, c.api.Remove(ctx, kube.Pods.Path(v.Namespace, pod.Name)))
	}
	return err
}

// withFaultEvents adds a job's faults to the cluster's events, which show only a pod that failed.
func withFaultEvents(events []job.Event, attempts []job.Attempt) []job.Event {
	for _, a := range attempts {
		if hasFault(a) && a.FinishedAt != nil {
			events = append(events, job.Event{Time: *a.FinishedAt, Reason: string(a.Reason), Message: fmt.Sprintf("attempt %d: %s", a.Number, a.Fault)})
		}
	}
	slices.SortStableFunc(events, func(a, b job.Event) int { return a.Time.Compare(b.Time) })
	return events
}

// explainAvoidance rewrites the cause of a pod that no node takes, if the job is being kept off a faulty one.
func explainAvoidance(cause job.Cause, status *job.Status) job.Cause {
	n := len(status.Attempts)
	if n == 0 || !hasFault(status.Attempts[n-1]) || cause.Reason != causes.Unschedulable {
		return cause
	}
	fault := status.Attempts[n-1].Fault
	return job.Cause{
		Reason:  job.ReasonNodeFault,
		Message: fmt.Sprintf("%s. The job is kept off %s, and %s", fault, fault.Node, cause.Message),
		Fix:     "wait for another node, or cancel the job; if none turns up in about three hours, it tries " + fault.Node + " again",
	}
}
