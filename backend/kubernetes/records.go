package kubernetes

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/plan"
	"github.com/stintml/stint/job"
)

// ledger is what clients have seen of a job's ended attempts. It is kept in
// annotationLedger, where it outlives the pods and saves reading their logs.
type ledger struct {
	Version int `json:"version"`
	// Final says that Records is complete.
	Final   bool            `json:"final,omitempty"`
	Eras    []era           `json:"eras,omitempty"`
	Records []jobdir.Record `json:"records,omitempty"`
}

// era is the life of one pod of rank 0. With no storage such a pod knows nothing
// of the earlier ones and counts attempts from 1, so Base is added to its numbers.
type era struct {
	Pod     types.UID `json:"pod"`
	Created time.Time `json:"created"`
	Base    int       `json:"base,omitempty"`
}

func (l *ledger) knowsMoreThan(other *ledger) bool {
	return !other.Final && (l.Final || len(l.Records) > len(other.Records))
}

func (v *view) ledgerKey() string { return string(v.UID) + "/" + v.id() }

func (c *cluster) recall(v *view) *ledger {
	l := new(ledger)
	if text := v.Annotations[annotationLedger]; text != "" && v.trial == noTrial {
		if json.Unmarshal([]byte(text), l) != nil || l.Version > formatVersion {
			l = new(ledger) // the pods and the storage still tell
		}
	}
	if seen, ok := c.ledgers.Load(v.ledgerKey()); ok && seen.(*ledger).knowsMoreThan(l) {
		return seen.(*ledger)
	}
	return l
}

// history is all the records of a job or trial, numbered as its user sees them.
type history struct {
	records map[[2]int]jobdir.Record
	eras    []era
	// latest is the number of the last attempt.
	latest int
	// guessed says that the end of the last attempt is told by the pod and not by its agent.
	guessed bool
}

func (h *history) add(record jobdir.Record) {
	key := [2]int{record.Attempt, record.Rank}
	if old, ok := h.records[key]; ok && (old.Verdict != nil && record.Verdict == nil || old.State.Final() && !record.State.Final()) {
		return
	}
	h.records[key], h.latest = record, max(h.latest, record.Attempt)
}

func (h *history) sorted() []jobdir.Record {
	return slices.SortedFunc(maps.Values(h.records), func(a, b jobdir.Record) int {
		return cmp.Or(cmp.Compare(a.Attempt, b.Attempt), cmp.Compare(a.Rank, b.Rank))
	})
}

func (h *history) verdict(attempt int) *jobdir.Verdict { return h.records[[2]int{attempt, 0}].Verdict }

// hasGaps reports whether it is unknown how some earlier attempt ended.
func (h *history) hasGaps() bool {
	for attempt := 1; attempt < h.latest; attempt++ {
		if h.verdict(attempt) == nil {
			return true
		}
	}
	return false
}

// eraAt returns the era in which something happened.
func (h *history) eraAt(t time.Time) (found era) {
	for _, e := range h.eras {
		if !e.Created.After(t) {
			found = e
		}
	}
	return found
}

func (v *view) recordsOf(m *member) []jobdir.Record {
	records := v.logged[m.UID]
	if last := m.lastRecord(); last != nil {
		records = append(slices.Clip(records), *last)
	}
	return records
}

func (v *view) history(over bool) *history {
	h := &history{records: map[[2]int]jobdir.Record{}, eras: slices.Clone(v.ledger.Eras)}
	for _, record := range v.ledger.Records {
		h.add(record)
	}
	if v.ledger.Final {
		return h
	}
	for _, record := range v.stored {
		h.add(record)
	}
	for _, m := range v.members {
		if m.isChief() {
			v.addChief(h, m)
		}
	}
	for _, m := range v.members {
		if !m.agent || m.rank == 0 {
			continue
		}
		for _, record := range v.recordsOf(m) {
			record.Attempt += h.eraAt(*cmp.Or(record.StartedAt, record.FinishedAt, &m.CreationTimestamp.Time)).Base
			// Only rank 0 begins an attempt, unless it never came.
			if record.Attempt <= h.latest || over && h.latest == 0 {
				h.add(record)
			}
		}
	}
	if h.latest > 0 {
		v.addSilentPods(h)
	}
	if v.operatorDecides() {
		h.dropVerdicts()
	}
	return h
}

func (v *view) addChief(h *history, m *member) {
	i := slices.IndexFunc(h.eras, func(e era) bool { return e.Pod == m.UID })
	if i < 0 {
		i, h.eras = len(h.eras), append(h.eras, era{Pod: m.UID, Created: m.CreationTimestamp.UTC()})
		if v.made.Storage == "" {
			h.eras[i].Base = h.latest
		}
	} else if len(v.recordsOf(m)) == 0 && (m.ended() || v.logged != nil) {
		return // the ledger has it
	}
	own := 0
	for _, record := range v.recordsOf(m) {
		record.Attempt += h.eras[i].Base
		h.add(record)
		own = max(own, record.Attempt)
	}
	h.guessed = false
	if own == 0 {
		// A pod that has not begun is no attempt. Where logs are not read, one that runs is taken to have.
		failedToStart := m.state().Terminated != nil && m.state().Terminated.Reason == "StartError"
		if !m.started() && !failedToStart || m.running() && v.logged != nil || m.ended() && (v.cancellation() != nil || m.exitCode() == plan.ExitDisrupted) {
			return
		}
		if own = h.latest; own == 0 || h.verdict(own) != nil {
			own++
		}
		h.add(m.guessRecord(own, false))
	}
	if m.ended() && h.verdict(own) == nil {
		record := h.records[[2]int{own, 0}]
		if record.State.Final() && m.lastRecord() != nil {
			return // under an operator's launcher there is no verdict
		}
		guess := m.guessRecord(own, len(v.recordsOf(m)) > 0)
		guess.StartedAt = cmp.Or(record.StartedAt, guess.StartedAt)
		guess.Verdict = &jobdir.Verdict{
			Attempt: job.Attempt{State: guess.State, Reason: guess.Reason, Message: guess.Message, ExitCode: guess.ExitCode, FirstFailure: m.replica},
			// It is for the controller to say whether the pod is replaced.
			Again: true,
		}
		h.add(guess)
		h.guessed = true
	}
}

// addSilentPods stands in for the replicas of the last attempt whose records were not read.
func (v *view) addSilentPods(h *history) {
	verdict := h.verdict(h.latest)
	for _, m := range v.current() {
		old, known := h.records[[2]int{h.latest, m.rank}]
		switch {
		case m.isChief() || old.State.Final() || m.lastRecord() != nil || known && !m.ended():
		case verdict != nil && verdict.FinishedAt != nil && m.CreationTimestamp.After(*verdict.FinishedAt):
		default:
			h.add(m.guessRecord(h.latest, true))
		}
	}
}

func (m *member) exitCode() int {
	if end := m.state().Terminated; end != nil {
		return int(end.ExitCode)
	}
	return -1
}

// guessRecord tells of a replica from its pod alone. began says that its agent is known to have started.
func (m *member) guessRecord(attempt int, began bool) jobdir.Record {
	r := jobdir.Record{Version: jobdir.Version, Attempt: attempt,
		Replica: job.Replica{Name: m.replica, Role: m.role, Rank: m.rank, Node: m.Spec.NodeName, State: job.Starting}}
	state := m.state()
	if state.Running != nil {
		r.State, r.StartedAt = job.Running, timeOf(&state.Running.StartedAt)
	}
	if !m.ended() {
		return r
	}
	end := cmp.Or(state.Terminated, &corev1.ContainerStateTerminated{})
	if end.StartedAt.Unix() > 0 {
		r.StartedAt, r.ExitCode = timeOf(&end.StartedAt), new(int(end.ExitCode))
	}
	r.State, r.Reason, r.FinishedAt = job.Failed, job.ReasonError, timeOf(&end.FinishedAt)
	disruption := slices.IndexFunc(m.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
	})
	switch {
	case r.ExitCode != nil && *r.ExitCode == 0:
		r.State, r.Reason = job.Succeeded, ""
	case end.Reason == "OOMKilled":
		r.Reason, r.Message = job.ReasonOutOfMemory, fmt.Sprintf("pod %s used more memory than its limit", m.Name)
	case m.Status.Reason == "DeadlineExceeded":
		r.Reason, r.Message = job.ReasonTimedOut, m.Status.Message
	case disruption >= 0:
		r.Reason, r.Message = job.ReasonPreempted, m.Status.Conditions[disruption].Message
	case end.Reason == "StartError":
		r.Reason, r.ExitCode, r.Message = job.ReasonCannotStart, new(127), end.Message
		if m.agent {
			r.Message = "the image needs sh, cat, gzip and chmod to start stint's agent: " + end.Message
		}
	case r.ExitCode == nil:
		r.Reason, r.Message = job.ReasonLost, cmp.Or(m.Status.Message, fmt.Sprintf("pod %s went away", m.Name))
	case !m.agent:
	case began || *r.ExitCode == exitKilled:
		r.Reason, r.ExitCode = job.ReasonLost, nil
		r.Message = fmt.Sprintf("the agent in pod %s ended with code %d and left no record", m.Name, end.ExitCode)
	default:
		lines := strings.Split(strings.TrimSpace(end.Message), "\n")
		r.Reason, r.ExitCode = job.ReasonSetupFailed, nil
		r.Message = fmt.Sprintf("stint's agent could not start in pod %s (code %d): %s", m.Name, end.ExitCode, lines[len(lines)-1])
	}
	return r
}
