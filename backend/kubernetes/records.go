package kubernetes

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/logframe"
	"github.com/stintml/stint/job"
)

// loadRecords reads the replica records that the pods' termination messages lack, from the cheapest place that has them.
func (c *cluster) loadRecords(ctx context.Context, v *view.Job) error {
	if v.Record == nil || v.Saved.Complete {
		return nil
	}
	if v.Deleted() {
		if err := c.loadStoredRecords(ctx, v); err != nil && !errors.Is(err, job.ErrNotFound) { // the claim may be gone
			return err
		}
	}
	if v.IsSweep() {
		if v.MayHideSuccess() {
			if err := c.loadStoredRecords(ctx, v); err != nil && ctx.Err() == nil {
				c.target.Notify("the ended trials of " + v.ID() + " cannot be read: " + err.Error())
			}
		}
		return c.findEndedAgents(ctx, v)
	}
	if v.Logged == nil {
		v.Logged = map[types.UID][]jobdir.Record{}
	}
	// The termination message of rank 0 has only its last attempt. Its log has them all.
	err := c.loadLoggedRecords(ctx, v, 0, func(pod *view.Pod) bool {
		_, read := v.Logged[pod.UID]
		last := pod.LastRecord()
		onlyAttempt := last != nil && last.Attempt == 1
		return pod.IsChief() && !read && !onlyAttempt
	})
	if err != nil {
		return err
	}
	c.loadLostRecords(ctx, v)
	status, h := v.StatusAndHistory()
	if h.LastVerdict() != nil || v.AgentsAreEnding() {
		if err := c.loadPeersRecords(ctx, v, h); err != nil {
			return err
		}
	}
	ran := status.State == job.Succeeded || status.State == job.Failed || v.Workload.Evicted()
	ranUnrecorded := ran && h.Latest == 0
	incomplete := ranUnrecorded || h.HasGaps()
	if incomplete && v.Stored == nil {
		if err := c.loadStoredRecords(ctx, v); err != nil && ctx.Err() == nil {
			c.target.Notify("the earlier attempts of " + v.ID() + " cannot be read: " + err.Error())
		}
	}
	return ctx.Err()
}

// loadPeersRecords reads the last records of the replicas other than rank 0. It waits for a node that has yet to
// report its pod or to pass on its log in two cases. If the job has succeeded, all have written a record. If rank 0
// has lost a peer, only that pod's status tells why, as when the kubelet evicted it for filling its disk.
func (c *cluster) loadPeersRecords(ctx context.Context, v *view.Job, h *view.History) error {
	const tail = 200
	unrecorded := func(pod *view.Pod) bool {
		return pod.Rank > 0 && pod.LastRecord() == nil && !h.Record(h.Latest, pod.Rank).State.Final()
	}
	concluded := h.Concluded() && !v.Record.OperatorLed
	succeeded := concluded && h.LastVerdict().State == job.Succeeded
	lostPeer := concluded && h.LastVerdict().Reason == job.ReasonLost
	lags := func(pod *view.Pod) bool {
		tookPart := pod.Agent && pod.Rank < v.Replicas() && pod.Spec.NodeName != ""
		// The kubelet gives its reason for an eviction with the pod's last phase, which may follow the container's end.
		killed := pod.State().Terminated != nil && pod.LastRecord() == nil
		reasonIsDue := lostPeer && killed && !pod.Gone && pod.Status.Phase == corev1.PodRunning
		recordIsDue := !pod.Ended() && unrecorded(pod)
		return tookPart && !pod.OutOfReach() && (recordIsDue || reasonIsDue)
	}
	mayLag := succeeded || lostPeer
	deadline := time.Now().Add(statusLag)
	return backoff.Poll(ctx, statusPause, statusPause, func() (done bool, err error) {
		if err := c.loadLoggedRecords(ctx, v, tail, unrecorded); err != nil || !mayLag || time.Now().After(deadline) {
			return true, err
		}
		h = v.History(false)
		lagging := v.Where(lags)
		return len(lagging) == 0, parallel.Each(ctx, lagging, func(ctx context.Context, pod *view.Pod) (err error) {
			pod.Pod, err = c.api.Refresh(ctx, pod.Pod)
			return err
		})
	})
}

// loadStoredRecords reads from storage the records of a job, or of all the trials of a sweep.
func (c *cluster) loadStoredRecords(ctx context.Context, v *view.Job) error {
	ids := []string{v.ID()}
	if v.IsSweep() {
		ids = make([]string, v.Record.Trials)
		for i := range ids {
			ids[i] = job.TrialID(v.Record.ID, i)
		}
	}
	err := c.strategyOf(v).readTree(ctx, v, func(tree jobdir.Reader) error {
		lists, err := parallel.Map(ctx, ids, tree.AllRecords)
		v.Stored = append([]jobdir.Record{}, slices.Concat(lists...)...)
		return err
	})
	if err != nil {
		v.Stored = []jobdir.Record{} // not nil, so that storage is not tried again
	}
	return err
}

func (c *cluster) loadLoggedRecords(ctx context.Context, v *view.Job, tail int, wanted func(*view.Pod) bool) error {
	pods := slices.DeleteFunc(slices.Clone(v.Pods), func(pod *view.Pod) bool { return !pod.Agent || pod.Gone || !pod.Started() || !wanted(pod) })
	found, err := parallel.Map(ctx, pods, func(ctx context.Context, pod *view.Pod) (records []jobdir.Record, err error) {
		err = c.podRecords(ctx, v.ID(), pod, kube.LogOptions{Tail: tail}, func(r jobdir.Record) { records = append(records, r) })
		if kube.IsNodeError(err) {
			pod.Silence = err
			err = nil
		}
		return records, err
	})
	for i, records := range found {
		v.Logged[pods[i].UID] = records
	}
	return err
}

// findEndedAgents finds the agents that have ended but keep their pods running, and sets those pods' FinalRecord.
func (c *cluster) findEndedAgents(ctx context.Context, v *view.Job) error {
	if v.Record == nil || !v.Record.AgentsStay || v.Saved.Complete {
		return nil
	}
	return parallel.Each(ctx, v.AgentPods(), func(ctx context.Context, pod *view.Pod) error {
		if known, ok := c.finalRecords.Load(pod.UID); ok {
			pod.FinalRecord = known.(*jobdir.Record)
			return nil
		}
		// An agent that stays writes nothing after its last record.
		const tail = 100
		var last *jobdir.Record
		err := c.podRecords(ctx, v.ID(), pod, kube.LogOptions{Tail: tail}, func(record jobdir.Record) { last = &record })
		if last != nil && last.State.Final() {
			pod.FinalRecord = last
			if last.Verdict != nil && !last.Verdict.Again {
				c.finalRecords.Store(pod.UID, last)
			}
		}
		if errors.Is(err, job.ErrUnavailable) {
			pod.Silence = c.api.CheckNode(pod.Pod)
			return nil // its node does not answer, so the pod's own status is shown
		}
		return err
	})
}

// podEvents yields what an agent wrote to its container's log.
func (c *cluster) podEvents(ctx context.Context, pod *view.Pod, opts kube.LogOptions) iter.Seq2[logframe.Event, error] {
	return func(yield func(logframe.Event, error) bool) {
		var decoder logframe.Decoder
		for line, err := range c.api.LogLines(ctx, pod.Pod, opts) {
			var events []logframe.Event
			if err == nil {
				events, err = decoder.Feed(line.Time, line.Text)
			}
			if err != nil {
				yield(logframe.Event{}, err)
				return
			}
			for _, event := range events {
				if event.Attempt > 0 && !yield(event, nil) {
					return
				}
			}
		}
	}
}

// rotated reports whether the node has dropped the start of a pod's log, which may leave nothing at all.
func (c *cluster) rotated(ctx context.Context, pod *view.Pod) bool {
	// The kubelet looks at the sizes of logs every ten seconds.
	if running := pod.State().Running; running != nil && time.Since(running.StartedAt.Time).Abs() < 3*time.Second {
		return false
	}
	head, err := c.api.LogHead(ctx, pod.Pod, logframe.MaxLine)
	var decoder logframe.Decoder
	for line := range strings.Lines(string(head)) {
		if events, _ := decoder.Feed(time.Time{}, line); len(events) > 0 && events[0].Attempt > 0 { // reading the log reports an error
			return events[0].Chunk.Offset > 0
		}
	}
	return err == nil
}

// podRecords calls each for the records in a pod's log. Those that rotation has dropped come from the pod's own tree.
func (c *cluster) podRecords(ctx context.Context, id string, pod *view.Pod, opts kube.LogOptions, each func(jobdir.Record)) error {
	fromTree := func() {
		if !pod.Running() || !c.rotated(ctx, pod) {
			return
		}
		records, _ := c.podTree(pod).AllRecords(ctx, id) // the rest of the log is still useful
		for _, record := range records {
			if record.Name == pod.Replica {
				each(record)
			}
		}
	}
	if opts.Tail == 0 {
		fromTree()
	}
	empty := true
	for event, err := range c.podEvents(ctx, pod, opts) {
		if errors.Is(err, job.ErrUnavailable) && pod.Ended() {
			return nil // its node is gone
		} else if err != nil {
			return kube.Optional(err)
		}
		if event.Record != nil {
			each(*event.Record)
		}
		empty = empty && event.Record == nil && len(event.Chunk.Data) == 0
	}
	// A rotation may have taken the last record with all the rest.
	if opts.Tail > 0 && empty {
		fromTree()
	}
	return nil
}
