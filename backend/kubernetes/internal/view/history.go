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
	// Inferred says that the last verdict comes from the pod's status and not from its agent.
	Inferred bool
}

// add keeps a record, unless a later one of the same replica and attempt is there already.
func (h *History) add(record jobdir.Record) {
	key := [2]int{record.Attempt, record.Rank}
	old := h.records[key]
	losesVerdict := old.Verdict != nil && record.Verdict == nil
	losesEnd := old.State.Final() && !record.State.Final()
	if !losesVerdict && !losesEnd {
		h.records[key] = record
		h.Latest = max(h.Latest, record.Attempt)
	}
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

// chiefAt returns the newest pod of rank 0 that existed at a time.
func (h *History) chiefAt(t time.Time) (found chiefPod) {
	for _, chief := range h.chiefs {
		if !chief.Created.After(t) {
			found = chief
		}
	}
	return found
}

func (v *Job) recordsOf(pod *Pod) []jobdir.Record {
	records := v.Logged[pod.UID]
	if last := cmp.Or(pod.LastRecord(), pod.FinalRecord); last != nil {
		records = append(slices.Clip(records), *last)
	}
	return v.placedWithPod(pod, pod.withDiskEviction(records))
}

// placedWithPod dates a pod's first attempt back to the pod's start, since it held its node while the image was pulled.
func (v *Job) placedWithPod(pod *Pod, records []jobdir.Record) []jobdir.Record {
	if pod.Status.StartTime == nil || v.Record == nil {
		return records
	}
	// The cluster rounds its times down to a second.
	start := time.UnixMicro(max(pod.Status.StartTime.UnixMicro(), v.Record.Created)).UTC()
	records = slices.Clone(records)
	for i, record := range records {
		if placed := record.Timing.PlacedAt; placed != nil && record.Attempt == records[0].Attempt && start.Before(*placed) {
			records[i].Timing.PlacedAt = &start
		}
	}
	return records
}

// History joins the saved history, the stored records and those of the pods. over says that the job has ended.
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
			record.Attempt += h.chiefAt(*cmp.Or(record.StartedAt, record.FinishedAt, &pod.CreationTimestamp.Time)).Base
			// Only rank 0 begins an attempt, unless it never started.
			chiefNeverStarted := over && h.Latest == 0
			if record.Attempt <= h.Latest || chiefNeverStarted {
				h.add(record)
			}
		}
	}
	if h.Latest > 0 {
		v.addSilentPods(h)
	}
	h.blameDiskEvictions()
	if v.operatorDecides() {
		h.dropVerdicts()
	}
	return h
}

// addChief adds the records of one pod of rank 0. If its agent left no verdict, it infers one from the pod.
func (v *Job) addChief(h *History, pod *Pod) {
	records := v.recordsOf(pod)
	if len(records) == 0 && pod.OutOfReach() {
		records = v.storedRecordsOf(pod)
	}
	recordsAreKnown := pod.Ended() || (v.Logged != nil && !pod.OutOfReach())
	i := slices.IndexFunc(h.chiefs, func(chief chiefPod) bool { return chief.Pod == pod.UID })
	if i < 0 {
		i = len(h.chiefs)
		h.chiefs = append(h.chiefs, v.newChief(h, pod, records))
	} else if len(records) == 0 && recordsAreKnown {
		return // the saved history has all that this pod did
	}
	attempt := 0
	for _, record := range records {
		record.Attempt += h.chiefs[i].Base
		h.add(record)
		attempt = max(attempt, record.Attempt)
	}
	h.Inferred = false
	if attempt == 0 {
		if !v.beganUnrecordedAttempt(pod) {
			return
		}
		attempt = h.Latest
		if attempt == 0 || h.verdict(attempt) != nil {
			attempt++
		}
		h.add(pod.inferRecord(attempt, false))
	}
	if pod.Ended() && h.verdict(attempt) == nil {
		record := h.Record(attempt, 0)
		if record.State.Final() && pod.LastRecord() != nil {
			return // under an operator's launcher there is no verdict
		}
		inferred := pod.inferRecord(attempt, len(records) > 0)
		inferred.StartedAt = cmp.Or(record.StartedAt, inferred.StartedAt)
		inferred.Timing = record.Timing
		inferred.Verdict = &jobdir.Verdict{
			Attempt: job.Attempt{State: inferred.State, Reason: inferred.Reason, Message: inferred.Message, ExitCode: inferred.ExitCode, FirstFailure: pod.Replica},
			// The controller decides whether the pod is replaced.
			Again: true,
		}
		h.add(inferred)
		h.Inferred = true
	}
}

// beganUnrecordedAttempt reports whether a pod of rank 0 that has no records still counts as an attempt.
func (v *Job) beganUnrecordedAttempt(pod *Pod) bool {
	end := pod.State().Terminated
	failedToStart := end != nil && end.Reason == "StartError"
	switch {
	case v.startedAfterCancel(pod), !pod.Started() && !failedToStart:
		return false
	case pod.Running():
		return v.Logged == nil || pod.OutOfReach() // its log was not read, so it is assumed to have begun
	case pod.Ended():
		disrupted := end != nil && end.ExitCode == plan.ExitDisrupted
		return v.Cancellation() == nil && !disrupted
	}
	return true
}

// addSilentPods infers records for the replicas of the last attempt whose own were not read.
func (v *Job) addSilentPods(h *History) {
	verdict := h.LastVerdict()
	for _, pod := range v.Current() {
		old, known := h.records[[2]int{h.Latest, pod.Rank}]
		switch {
		case pod.IsChief() || old.State.Final() || pod.LastRecord() != nil:
		case known && !pod.Ended():
		case verdict != nil && verdict.FinishedAt != nil && pod.CreationTimestamp.After(*verdict.FinishedAt):
		default:
			h.add(pod.inferRecord(h.Latest, true))
		}
	}
}
