package jobdir

import (
	"cmp"
	"maps"
	"slices"

	"github.com/stintml/stint/job"
)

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
	byRank := func(a, b Record) int { return cmp.Compare(a.Rank, b.Rank) }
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
