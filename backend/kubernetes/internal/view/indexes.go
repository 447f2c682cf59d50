package view

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/job"
)

// indexSet is some of a Job's indexes, as its status lists them: "1,3-5".
type indexSet [][2]int

func parseIndexes(text string) (set indexSet) {
	for span := range strings.SplitSeq(text, ",") {
		from, to, ranged := strings.Cut(span, "-")
		if !ranged {
			to = from
		}
		first, errFirst := strconv.Atoi(from)
		last, errLast := strconv.Atoi(to)
		if errFirst == nil && errLast == nil {
			set = append(set, [2]int{first, last})
		}
	}
	return set
}

func (s indexSet) has(index int) bool {
	i, _ := slices.BinarySearchFunc(s, index, func(span [2]int, index int) int { return cmp.Compare(span[1], index) })
	return i < len(s) && s[i][0] <= index
}

// chiefOutcomes returns how the Job controller says that rank 0 of a trial has ended, or "" if it has not.
func (v *Job) chiefOutcomes() func(trial int) job.State {
	var completed, failed indexSet
	if v.Batch != nil && v.Record != nil {
		completed = parseIndexes(v.Batch.Status.CompletedIndexes)
		failed = parseIndexes(*cmp.Or(v.Batch.Status.FailedIndexes, new("")))
	}
	return func(trial int) job.State {
		switch {
		case len(completed) > 0 && completed.has(max(trial, 0)*v.Replicas()):
			return job.Succeeded
		case len(failed) > 0 && failed.has(max(trial, 0)*v.Replicas()):
			return job.Failed
		}
		return ""
	}
}
