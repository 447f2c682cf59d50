package jobdir

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/stintml/stint/job"
)

// Attempts folds records, in any order, into the attempts that they tell of.
// An attempt has ended if it has a [Verdict], if a later one has begun, or if over
// says that the backend runs no agent of the job any more. spec, which may be
// nil, names the replicas that have left no record.
func Attempts(spec *job.Spec, records []Record, over bool) []job.Attempt {
	groups := byAttempt(records)
	var attempts []job.Attempt
	for i, group := range groups {
		attempts = append(attempts, Fold(spec, group[0].Attempt, group, over || i < len(groups)-1))
	}
	return attempts
}

func byAttempt(records []Record) [][]Record {
	sorted := slices.SortedStableFunc(slices.Values(records), func(a, b Record) int {
		return cmp.Or(cmp.Compare(a.Attempt, b.Attempt), cmp.Compare(a.Rank, b.Rank))
	})
	var groups [][]Record
	for i, record := range sorted {
		if i == 0 || record.Attempt != sorted[i-1].Attempt {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], record)
	}
	return groups
}

func byRank(a, b Record) int { return cmp.Compare(a.Rank, b.Rank) }

// VerdictOf returns the verdict among the records of one attempt, or nil.
func VerdictOf(records []Record) *Verdict {
	for _, record := range records {
		if record.Verdict != nil {
			return record.Verdict
		}
	}
	return nil
}

// Fold makes one attempt of its records, which may be none. See [Attempts].
func Fold(spec *job.Spec, number int, records []Record, over bool) job.Attempt {
	records = withAbsent(spec, records)
	attempt := job.Attempt{State: job.Starting}
	verdict := VerdictOf(records)
	switch {
	case verdict != nil:
		attempt = verdict.Attempt
	case over:
		attempt = judge(records)
	case slices.ContainsFunc(records, func(r Record) bool { return r.State == job.Running || r.State.Final() }):
		attempt.State = job.Running
	}
	attempt.Number = number
	attempt.Replicas = nil
	attempt.Timing = foldTiming(records, attempt.State.Final())
	var started, finished *time.Time
	for _, record := range records {
		replica := record.Replica
		if attempt.State.Final() && !replica.State.Final() {
			replica.State = job.Cancelled
			replica.Reason = job.ReasonStopped
			if replica.Name == attempt.FirstFailure || attempt.Reason == job.ReasonLost {
				replica.State = attempt.State
				replica.Reason = attempt.Reason
			}
		}
		if replica.Reason == job.ReasonNodeFault && attempt.Fault != nil {
			replica.Reason = attempt.Reason // the verdict may have called the fault the job's
		}
		attempt.Replicas = append(attempt.Replicas, replica)
		if t := record.StartedAt; t != nil && (started == nil || t.Before(*started)) {
			started = t
		}
		if t := record.FinishedAt; t != nil && attempt.State.Final() && (finished == nil || t.After(*finished)) {
			finished = t
		}
	}
	attempt.StartedAt = cmp.Or(attempt.StartedAt, started)
	attempt.FinishedAt = cmp.Or(attempt.FinishedAt, finished)
	return attempt
}

func withAbsent(spec *job.Spec, records []Record) []Record {
	records = slices.Clone(records)
	if spec != nil {
		present := make(map[int]bool, len(records))
		for _, record := range records {
			present[record.Rank] = true
		}
		for _, slot := range spec.Slots() {
			if !present[slot.Rank] {
				records = append(records, Record{Replica: job.Replica{Name: slot.Name(), Role: slot.Role.Name, Rank: slot.Rank, State: job.Queued}})
			}
		}
	}
	slices.SortStableFunc(records, byRank)
	return records
}

// judge decides an attempt that is over and has no verdict.
func judge(records []Record) job.Attempt {
	var failed, silent *Record
	chiefSucceeded := len(records) > 0 && records[0].State == job.Succeeded
	for i := range records {
		switch r := &records[i]; {
		case r.State == job.Succeeded || r.Reason == job.ReasonStopped:
		case r.State.Final():
			if failed == nil || r.FinishedAt != nil && (failed.FinishedAt == nil || r.FinishedAt.Before(*failed.FinishedAt)) {
				failed = r
			}
		case chiefSucceeded && (r.Role == job.RolePS || r.Role == job.RoleEvaluator):
			// These only serve the chief, and may be removed as soon as it ends.
		case silent == nil:
			silent = r
		}
	}
	// Peers die of a broken collective, often before the replica with the fault does.
	if i := slices.IndexFunc(records, func(r Record) bool { return r.Fault != nil }); i >= 0 {
		failed = &records[i]
	}
	switch {
	// A replica that says Lost only saw the silent one go.
	case failed != nil && (failed.Reason != job.ReasonLost || silent == nil):
		attempt := job.Attempt{State: failed.State, Reason: failed.Reason, Message: failed.Message, ExitCode: failed.ExitCode, Fault: failed.Fault}
		if failed.State == job.Failed {
			attempt.FirstFailure = failed.Name
		}
		return attempt
	case silent != nil:
		return job.Attempt{State: job.Failed, Reason: job.ReasonLost, FirstFailure: silent.Name,
			Message: silent.Name + " went away and left no record of how it ended"}
	case slices.ContainsFunc(records, func(r Record) bool { return r.State == job.Succeeded }):
		return job.Attempt{State: job.Succeeded, ExitCode: new(0)}
	}
	return job.Attempt{State: job.Failed, Reason: job.ReasonLost, Message: "no replica left a record of why the attempt ended"}
}

// Apply fills in all that a job's records tell: its state and outcome, times, attempts,
// replicas, warnings, metrics and model. Unpulled is set if there are files, so the
// caller clears it if they were pulled. With no records, status is left as it is.
//
// A job whose last verdict asks for another attempt is queued, unless it is over. See [Attempts].
func Apply(status *job.Status, records []Record, over bool) {
	if len(records) == 0 {
		return
	}
	groups := byAttempt(records)
	latest := groups[len(groups)-1]
	status.Attempts = Attempts(status.Spec, records, over)
	last := status.Attempts[len(status.Attempts)-1]
	status.Attempt = last.Number
	status.Replicas = last.Replicas
	status.State = last.State
	status.Reason = last.Reason
	status.Message = last.Message
	status.ExitCode = last.ExitCode
	status.FinishedAt = last.FinishedAt
	status.StartedAt = cmp.Or(status.Attempts[0].StartedAt, last.StartedAt)
	if verdict := VerdictOf(latest); verdict != nil && verdict.Again && !over {
		status.State = job.Queued
		status.ExitCode = nil
		status.FinishedAt = nil
	}
	for _, attempt := range groups {
		AddMetrics(status, attempt)
	}
	for _, record := range latest {
		for _, warning := range record.Warnings {
			if !slices.Contains(status.Warnings, warning) {
				status.Warnings = append(status.Warnings, warning)
			}
		}
		status.Model = cmp.Or(status.Model, record.Model)
	}
	status.Unpulled = status.Unpulled || status.State.Final() && slices.ContainsFunc(records, Record.LeftFiles)
}

// AddMetrics adds what the records of one attempt measured to what status holds
// of the earlier ones, since an attempt that resumes continues their curves.
// Where several replicas have a curve of one name, the lowest rank's counts.
func AddMetrics(status *job.Status, attempt []Record) {
	latest := map[string]float64{}
	ranges := map[string]job.Range{}
	if slices.ContainsFunc(attempt, func(r Record) bool { return r.Fresh }) {
		status.Metrics = nil
		status.MetricRanges = nil
	}
	maps.Copy(latest, status.Metrics)
	maps.Copy(ranges, status.MetricRanges)
	taken := map[string]bool{}
	for _, record := range slices.SortedFunc(slices.Values(attempt), byRank) {
		names := slices.AppendSeq(slices.Collect(maps.Keys(record.Metrics)), maps.Keys(record.MetricRanges))
		for _, name := range names {
			if taken[name] {
				continue
			}
			taken[name] = true
			_, seenBefore := latest[name]
			before, hadRange := ranges[name]
			reached, hasRange := record.MetricRanges[name]
			switch {
			case !hasRange, seenBefore && !hadRange:
				delete(ranges, name) // the range of a part of the curve is not the curve's
			case hadRange:
				ranges[name] = job.Range{Min: min(before.Min, reached.Min), Max: max(before.Max, reached.Max)}
			default:
				ranges[name] = reached
			}
			if value, ok := record.Metrics[name]; ok {
				latest[name] = value
			} else {
				delete(latest, name) // it diverged
			}
		}
	}
	if len(taken) > 0 {
		status.Metrics = latest
		status.MetricRanges = ranges
	}
}
