package kubernetes

import (
	"context"
	"errors"
	"slices"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

var _ driver.EnvironmentReader = (*cluster)(nil)

// Environment prefers the pod's log, which needs no storage, no helper pod and no right to exec.
func (c *cluster) Environment(ctx context.Context, id string, attempt int, replica string) (env *job.Environment, err error) {
	v, err := c.findWithPods(ctx, id)
	if err != nil || v.Record == nil {
		return nil, err
	}
	// Only the records tell which pod ran which of several attempts.
	if attempt > 1 {
		if err := c.loadRecords(ctx, v); err != nil {
			return nil, err
		}
	}
	for _, pod := range slices.Backward(v.PodsOfAttempt(attempt)) {
		if pod.Replica == replica {
			env, err = c.environmentInPod(ctx, id, v.AgentsAttempt(attempt), pod)
			nodeIsGone := errors.Is(err, job.ErrUnavailable) && pod.Ended()
			if !nodeIsGone && !errors.Is(err, job.ErrNotFound) {
				return env, kube.Optional(err)
			}
		}
	}
	// A pod that has yet to start, or that has no agent, has stored nothing either.
	hasNoRecord := func(pod *view.Pod) bool {
		ranAgent := pod.Agent && pod.Started()
		return pod.Replica == replica && !pod.Gone && !ranAgent
	}
	if v.AnyPod(hasNoRecord) {
		return nil, nil
	}
	// Reaching a claim may take minutes, which is too long to hold up a status.
	ctx, cancel := context.WithTimeout(ctx, listStorageTimeout)
	defer cancel()
	err = c.strategyOf(v).readTree(ctx, v, func(tree jobdir.Reader) (err error) {
		env, err = tree.Environment(ctx, id, attempt, replica)
		return err
	})
	return env, ignore.Errors(err, job.ErrNotFound, job.ErrForbidden)
}

// environmentInPod takes the attempt's number as the pod's agent counts it.
func (c *cluster) environmentInPod(ctx context.Context, id string, attempt int, pod *view.Pod) (env *job.Environment, err error) {
	// An agent repeats the record at the end of a long log, so the end is tried before the whole.
	const lastLines, wholeLog = 200, 0
	for _, tail := range []int{lastLines, wholeLog} {
		for event, err := range c.podEvents(ctx, pod, kube.LogOptions{Tail: tail}) {
			if err != nil {
				return nil, err
			}
			if event.Environment != nil && event.Attempt == attempt {
				env = event.Environment
			}
		}
		if env != nil {
			return env, nil
		}
	}
	if pod.Running() && c.rotated(ctx, pod) {
		return c.podTree(pod).Environment(ctx, id, attempt, pod.Replica)
	}
	return nil, nil
}
