package view

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// With no storage, a pod knows nothing of the pods that it replaces. So a lone pod of
// rank 0 counts attempts from 1, and a job's files are lost when its pods end.

func (v *Job) hasStorage() bool { return v.Record.Storage != "" }

// newChief works out how a new pod of rank 0 counts attempts. Peers that outlived the last one tell it of theirs.
func (v *Job) newChief(h *History, pod *Pod, records []jobdir.Record) chiefPod {
	chief := chiefPod{Pod: pod.UID, Created: pod.CreationTimestamp.UTC()}
	if v.hasStorage() {
		return chief
	}
	lastEnd := h.Record(h.Latest, 0).FinishedAt
	remembers := func(peer *Pod) bool {
		return peer.Rank > 0 && lastEnd != nil && peer.CreationTimestamp.Time.Before(*lastEnd) && outlived(peer, pod)
	}
	switch {
	case !v.AnyPod(remembers):
	case len(records) > 0:
		chief.Told = records[0].Attempt - 1
	default:
		chief.Told = h.Latest - v.chiefOf(h, h.Latest).Base
	}
	chief.Base = max(h.Latest-chief.Told, 0)
	return chief
}

// outlived reports whether a peer was still at work when a pod was made.
func outlived(peer, pod *Pod) bool {
	end := peer.State().Terminated
	if end == nil {
		return peer.Running() && !peer.Terminating()
	}
	return end.FinishedAt.After(pod.CreationTimestamp.Time)
}

// chiefOf returns the pod of rank 0 that ran an attempt. With storage it returns the zero value, since any pod can serve any attempt.
func (v *Job) chiefOf(h *History, attempt int) (found chiefPod) {
	for _, chief := range h.chiefs {
		if !v.hasStorage() && chief.earlier() < attempt {
			found = chief
		}
	}
	return found
}

// AgentsAttempt turns an attempt's number as the user sees it into the number that its agents gave it.
func (v *Job) AgentsAttempt(attempt int) int {
	return attempt - v.chiefOf(v.History(false), attempt).Base
}

// PodsOfAttempt returns the agents' pods that may hold a log of an attempt, oldest first.
func (v *Job) PodsOfAttempt(attempt int) (pods []*Pod) {
	h := v.History(false)
	chief := v.chiefOf(h, attempt)
	var finished *time.Time
	if !v.hasStorage() && h.verdict(attempt) != nil && !h.Inferred {
		finished = h.Record(attempt, 0).FinishedAt
	}
	for _, pod := range v.Pods {
		last := pod.LastRecord()
		end := pod.State().Terminated
		switch {
		case !pod.Agent || pod.Gone || !pod.Started():
		case pod.IsChief() && chief.Pod != "" && pod.UID != chief.Pod:
		case last != nil && last.Attempt+chief.Base < attempt:
		case end != nil && end.FinishedAt.Time.Before(chief.Created):
		case !pod.IsChief() && finished != nil && pod.CreationTimestamp.After(*finished):
		default:
			pods = append(pods, pod)
		}
	}
	return pods
}

const filesLost = "the job's files went with its pod, since the target has no storage"

// applyFiles corrects Unpulled for files that were pulled or lost, and warns of the lost ones.
func (v *Job) applyFiles(status *job.Status, h *History) {
	warn := func(format string, args ...any) {
		status.Warnings = append(status.Warnings, fmt.Sprintf(format, args...))
	}
	if v.Record.Ephemeral && len(h.chiefs) > 0 && h.chiefs[len(h.chiefs)-1].earlier() > 0 {
		warn("the target has no storage, so what the job wrote before attempt %d went with an earlier pod", h.chiefs[len(h.chiefs)-1].earlier()+1)
	}
	switch {
	case !status.Unpulled:
	case v.Pulled():
		status.Unpulled = false
	case v.hasStorage():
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

// applyTrialsFiles gives a sweep one warning for all the trials whose files were lost.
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

// TrialsAwaitingPull returns how many trials of a sweep have ended and wait in their pods for a pull.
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
	if v.hasStorage() {
		return false
	}
	awaitsReader := func(pod *Pod) bool {
		return pod.Running() && slices.ContainsFunc(v.recordsOf(pod), func(r jobdir.Record) bool { return r.AwaitsReader })
	}
	return v.AnyPod(awaitsReader) || v.TrialsAwaitingPull() > 0 || v.Status().Unpulled
}
