package view

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// History is all the records of a job or trial, numbered as its user sees them.
type History struct {
	records map[[2]int]jobdir.Record
	chiefs  []chiefPod
	// Latest is the number of the last attempt.
	Latest int
	// Guessed says that the end of the last attempt is told by the pod and not by its agent.
	Inferred bool
}

func (h *History) add(record jobdir.Record) {
	key := [2]int{record.Attempt, record.Rank}
	if old, ok := h.records[key]; ok && (old.Verdict != nil && record.Verdict == nil || old.State.Final() && !record.State.Final()) {
		return
	}
	h.records[key], h.Latest = record, max(h.Latest, record.Attempt)
}

func (h *History) sorted() []jobdir.Record {
	return slices.SortedFunc(maps.Values(h.records), func(a, b jobdir.Record) int {
		return cmp.Or(cmp.Compare(a.Attempt, b.Attempt), cmp.Compare(a.Rank, b.Rank))
	})
}

func (h *History) Record(attempt, rank int) jobdir.Record { return h.records[[2]int{attempt, rank}] }

func (h *History) LastVerdict() *jobdir.Verdict { return h.verdict(h.Latest) }

func (h *History) verdict(attempt int) *jobdir.Verdict { return h.Record(attempt, 0).Verdict }

// Concluded reports whether rank 0 has ended the job: its last verdict asks for no further attempt.
func (h *History) Concluded() bool { return h.LastVerdict() != nil && !h.LastVerdict().Again }

// HasGaps reports whether it is unknown how some earlier attempt ended.
func (h *History) HasGaps() bool {
	for attempt := 1; attempt < h.Latest; attempt++ {
		if h.verdict(attempt) == nil {
			return true
		}
	}
	return false
}

// eraAt returns the chiefPod in which something happened.
func (h *History) eraAt(t time.Time) (found chiefPod) {
	for _, e := range h.chiefs {
		if !e.Created.After(t) {
			found = e
		}
	}
	return found
}

func (v *Job) recordsOf(pod *Pod) []jobdir.Record {
	records := v.Logged[pod.UID]
	if last := cmp.Or(pod.LastRecord(), pod.FinalRecord); last != nil {
		records = append(slices.Clip(records), *last)
	}
	return records
}

func (v *Job) History(over bool) *History {
	h := &History{records: map[[2]int]jobdir.Record{}, chiefs: slices.Clone(v.Saved.Chiefs)}
	for _, record := range v.Saved.Records {
		h.add(record)
	}
	if v.Saved.Complete {
		return h
	}
	for _, record := range v.Stored {
		h.add(record)
	}
	for _, pod := range v.Pods {
		if pod.IsChief() {
			v.addChief(h, pod)
		}
	}
	for _, pod := range v.Pods {
		if !pod.Agent || pod.Rank == 0 {
			continue
		}
		for _, record := range v.recordsOf(pod) {
			record.Attempt += h.eraAt(*cmp.Or(record.StartedAt, record.FinishedAt, &pod.CreationTimestamp.Time)).Base
			// Only rank 0 begins an attempt, unless it never came.
			if record.Attempt <= h.Latest || over && h.Latest == 0 {
				h.add(record)
			}
		}
	}
	if h.Latest > 0 {
		v.addSilentPods(h)
	}
	if v.operatorDecides() {
		h.dropVerdicts()
	}
	return h
}

func (v *Job) addChief(h *History, pod *Pod) {
	i := slices.IndexFunc(h.chiefs, func(e chiefPod) bool { return e.Pod == pod.UID })
	if i < 0 {
		i = len(h.chiefs)
		h.chiefs = append(h.chiefs, chiefPod{Pod: pod.UID, Created: pod.CreationTimestamp.UTC(), Base: v.attemptsUnknownToNewPod(h)})
	} else if len(v.recordsOf(pod)) == 0 && (pod.Ended() || v.Logged != nil) {
		return // the ledger has it
	}
	own := 0
	for _, record := range v.recordsOf(pod) {
		record.Attempt += h.chiefs[i].Base
		h.add(record)
		own = max(own, record.Attempt)
	}
	h.Inferred = false
	if own == 0 {
		if v.startedAfterCancel(pod) {
			return
		}
		// A pod that has not begun is no attempt. Where logs are not read, one that runs is taken to have.
		failedToStart := pod.State().Terminated != nil && pod.State().Terminated.Reason == "StartError"
		if !pod.Started() && !failedToStart || pod.Running() && v.Logged != nil || pod.Ended() && (v.Cancellation() != nil || pod.ExitCode() == plan.ExitDisrupted) {
			return
		}
		own = h.Latest
		if own == 0 || h.verdict(own) != nil {
			own++
		}
		h.add(pod.inferRecord(own, false))
	}
	if pod.Ended() && h.verdict(own) == nil {
		record := h.records[[2]int{own, 0}]
		if record.State.Final() && pod.LastRecord() != nil {
			return // under an operator's launcher there is no verdict
		}
		guess := pod.inferRecord(own, len(v.recordsOf(pod)) > 0)
		guess.StartedAt = cmp.Or(record.StartedAt, guess.StartedAt)
		guess.Verdict = &jobdir.Verdict{
			Attempt: job.Attempt{State: guess.State, Reason: guess.Reason, Message: guess.Message, ExitCode: guess.ExitCode, FirstFailure: pod.Replica},
			// It is for the controller to say whether the pod is replaced.
			Again: true,
		}
		h.add(guess)
		h.Inferred = true
	}
}

// addSilentPods stands in for the replicas of the last attempt whose records were not read.
func (v *Job) addSilentPods(h *History) {
	verdict := h.LastVerdict()
	for _, pod := range v.Current() {
		old, known := h.records[[2]int{h.Latest, pod.Rank}]
		switch {
		case pod.IsChief() || old.State.Final() || pod.LastRecord() != nil || known && !pod.Ended():
		case verdict != nil && verdict.FinishedAt != nil && pod.CreationTimestamp.After(*verdict.FinishedAt):
		default:
			h.add(pod.inferRecord(h.Latest, true))
		}
	}
}
