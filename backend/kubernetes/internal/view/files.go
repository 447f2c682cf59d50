package view

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

const filesLost = "the job's files went with its pod, since the target has no storage"

// Pulled reports whether the user has all the files of the job or trial.
func (v *Job) Pulled() bool { return v.Marked(layout.AnnotationPulled) }

// applyFiles tells whether there are files that the user lacks, and with no storage what became of them.
func (v *Job) applyFiles(status *job.Status, h *History) {
	warn := func(format string, args ...any) {
		status.Warnings = append(status.Warnings, fmt.Sprintf(format, args...))
	}
	if v.Made.Ephemeral && len(h.eras) > 0 && h.eras[len(h.eras)-1].Base > 0 {
		warn("the target has no storage, so what the job wrote before attempt %d went with an earlier pod", h.eras[len(h.eras)-1].Base+1)
	}
	switch {
	case !status.Unpulled:
	case v.Pulled():
		status.Unpulled = false
	case v.Made.Storage != "":
	case v.Made.Output != "":
		status.Unpulled = v.AnyPod((*Member).Running)
	case !v.AnyPod((*Member).Running):
		status.Unpulled = false
		warn(filesLost)
	default:
		for _, replica := range status.Replicas {
			runs := v.AnyPod(func(m *Member) bool { return m.Rank == replica.Rank && m.Running() })
			if !runs && h.Record(h.Latest, replica.Rank).LeftFiles() {
				warn("the files of %s went with its pod, since the target has no storage", replica.Name)
			}
		}
	}
}

// applyTrialsFiles tells of a sweep what applyFiles has told of its trials.
func (v *Job) applyTrialsFiles(status *job.Status, trials []job.Status) {
	const shown = 5
	var lost []string
	for _, trial := range trials {
		if slices.Contains(trial.Warnings, filesLost) {
			lost = append(lost, trial.ID)
		}
	}
	if len(lost) > shown {
		lost = append(lost[:shown], fmt.Sprintf("and %d more", len(lost)-shown))
	}
	if len(lost) > 0 {
		status.Warnings = append(status.Warnings, "the target has no storage, so some trials' files went with their pods: "+strings.Join(lost, ", "))
	}
}

// TrialsLingering returns how many trials of a sweep have ended and wait in their pods for a pull.
func (v *Job) TrialsLingering() (n int) {
	if !v.IsSweep() || !v.Made.Ephemeral {
		return 0
	}
	for _, trial := range v.Trials() {
		if trial.Unpulled {
			n++
		}
	}
	return n
}

// AwaitsClient reports whether a pod stays for a client to take its files or its log.
func (v *Job) AwaitsClient() bool {
	awaitsReader := func(m *Member) bool {
		return m.Running() && slices.ContainsFunc(v.recordsOf(m), func(r jobdir.Record) bool { return r.AwaitsReader })
	}
	return v.Made.Storage == "" && (v.AnyPod(awaitsReader) || v.TrialsLingering() > 0 || v.Status().Unpulled)
}
