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
	eras    []era
	// Latest is the number of the last attempt.
	Latest int
	// Guessed says that the end of the last attempt is told by the pod and not by its agent.
	Guessed bool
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

// HasGaps reports whether it is unknown how some earlier attempt ended.
func (h *History) HasGaps() bool {
	for attempt := 1; attempt < h.Latest; attempt++ {
		if h.verdict(attempt) == nil {
			return true
		}
	}
	return false
}

// eraAt returns the era in which something happened.
func (h *History) eraAt(t time.Time) (found era) {
	for _, e := range h.eras {
		if !e.Created.After(t) {
			found = e
		}
	}
	return found
}

func (v *Job) recordsOf(m *Member) []jobdir.Record {
	records := v.Logged[m.UID]
	if last := cmp.Or(m.LastRecord(), m.Lingering); last != nil {
		records = append(slices.Clip(records), *last)
	}
	return records
}

func (v *Job) History(over bool) *History {
	h := &History{records: map[[2]int]jobdir.Record{}, eras: slices.Clone(v.Ledger.Eras)}
	for _, record := range v.Ledger.Records {
		h.add(record)
	}
	if v.Ledger.Final {
		return h
	}
	for _, record := range v.Stored {
		h.add(record)
	}
	for _, m := range v.Members {
		if m.IsChief() {
			v.addChief(h, m)
		}
	}
	for _, m := range v.Members {
		if !m.Agent || m.Rank == 0 {
			continue
		}
		for _, record := range v.recordsOf(m) {
			record.Attempt += h.eraAt(*cmp.Or(record.StartedAt, record.FinishedAt, &m.CreationTimestamp.Time)).Base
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

func (v *Job) addChief(h *History, m *Member) {
	i := slices.IndexFunc(h.eras, func(e era) bool { return e.Pod == m.UID })
	if i < 0 {
		i = len(h.eras)
		h.eras = append(h.eras, era{Pod: m.UID, Created: m.CreationTimestamp.UTC()})
		if v.Made.Storage == "" {
			h.eras[i].Base = h.Latest
		}
	} else if len(v.recordsOf(m)) == 0 && (m.Ended() || v.Logged != nil) {
		return // the ledger has it
	}
	own := 0
	for _, record := range v.recordsOf(m) {
		record.Attempt += h.eras[i].Base
		h.add(record)
		own = max(own, record.Attempt)
	}
	h.Guessed = false
	if own == 0 {
		if v.startedAfterCancel(m) {
			return
		}
		// A pod that has not begun is no attempt. Where logs are not read, one that runs is taken to have.
		failedToStart := m.State().Terminated != nil && m.State().Terminated.Reason == "StartError"
		if !m.Started() && !failedToStart || m.Running() && v.Logged != nil || m.Ended() && (v.Cancellation() != nil || m.ExitCode() == plan.ExitDisrupted) {
			return
		}
		own = h.Latest
		if own == 0 || h.verdict(own) != nil {
			own++
		}
		h.add(m.guessRecord(own, false))
	}
	if m.Ended() && h.verdict(own) == nil {
		record := h.records[[2]int{own, 0}]
		if record.State.Final() && m.LastRecord() != nil {
			return // under an operator's launcher there is no verdict
		}
		guess := m.guessRecord(own, len(v.recordsOf(m)) > 0)
		guess.StartedAt = cmp.Or(record.StartedAt, guess.StartedAt)
		guess.Verdict = &jobdir.Verdict{
			Attempt: job.Attempt{State: guess.State, Reason: guess.Reason, Message: guess.Message, ExitCode: guess.ExitCode, FirstFailure: m.Replica},
			// It is for the controller to say whether the pod is replaced.
			Again: true,
		}
		h.add(guess)
		h.Guessed = true
	}
}

// addSilentPods stands in for the replicas of the last attempt whose records were not read.
func (v *Job) addSilentPods(h *History) {
	verdict := h.LastVerdict()
	for _, m := range v.Current() {
		old, known := h.records[[2]int{h.Latest, m.Rank}]
		switch {
		case m.IsChief() || old.State.Final() || m.LastRecord() != nil || known && !m.Ended():
		case verdict != nil && verdict.FinishedAt != nil && m.CreationTimestamp.After(*verdict.FinishedAt):
		default:
			h.add(m.guessRecord(h.Latest, true))
		}
	}
}
