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
	if v.Record.Ephemeral && len(h.chiefs) > 0 && h.chiefs[len(h.chiefs)-1].Base > 0 {
		warn("the target has no storage, so what the job wrote before attempt %d went with an earlier pod", h.chiefs[len(h.chiefs)-1].Base+1)
	}
	switch {
	case !status.Unpulled:
	case v.Pulled():
		status.Unpulled = false
	case v.Record.Storage != "":
	case v.Record.Output != "":
		status.Unpulled = v.AnyPod((*Pod).Running)
	case !v.AnyPod((*Pod).Running):
		status.Unpulled = false
		warn(filesLost)
	default:
		for _, replica := range status.Replicas {
			runs := v.AnyPod(func(pod *Pod) bool { return pod.Rank == replica.Rank && pod.Running() })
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
func (v *Job) TrialsAwaitingPull() (n int) {
	if !v.IsSweep() || !v.Record.Ephemeral {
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
	awaitsReader := func(pod *Pod) bool {
		return pod.Running() && slices.ContainsFunc(v.recordsOf(pod), func(r jobdir.Record) bool { return r.AwaitsReader })
	}
	return v.Record.Storage == "" && (v.AnyPod(awaitsReader) || v.TrialsAwaitingPull() > 0 || v.Status().Unpulled)
}
