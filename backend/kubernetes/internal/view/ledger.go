package view

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// maxLedger leaves most of the 256 KiB that annotations may take to others.
const maxSavedHistory = 64 << 10

// SavedHistory is what clients have seen of a job's ended attempts. It is kept in
// layout.AnnotationSavedHistory, where it outlives the pods and saves reading their logs.
type SavedHistory struct {
	Version int `json:"version"`
	// Final says that Records is complete.
	Complete bool            `json:"final,omitempty"`
	Chiefs   []chiefPod      `json:"eras,omitempty"`
	Records  []jobdir.Record `json:"records,omitempty"`
}

// chiefPod is the life of one pod of rank 0. With no storage such a pod knows nothing
// of the earlier ones and counts attempts from 1, so Base is added to its numbers.
type chiefPod struct {
	Pod     types.UID `json:"pod"`
	Created time.Time `json:"created"`
	Base    int       `json:"base,omitempty"`
}

func (l *SavedHistory) knowsMoreThan(other *SavedHistory) bool {
	return !other.Complete && (l.Complete || len(l.Records) > len(other.Records))
}

func (v *Job) readSavedHistory() (*SavedHistory, error) {
	l := new(SavedHistory)
	if text := v.Annotations[layout.AnnotationSavedHistory]; text != "" && v.Trial == NoTrial {
		if err := layout.Decode("the annotation "+layout.AnnotationSavedHistory+" of "+v.Name, text, l); errors.Is(err, job.ErrUnsupported) {
			return nil, err
		} else if err != nil {
			l = new(SavedHistory) // the pods and the storage still tell
		}
	}
	return l, nil
}

// Recall takes a ledger that was kept elsewhere, if it knows more than the annotation.
func (v *Job) Recall(l *SavedHistory) {
	if l.knowsMoreThan(v.Saved) {
		v.Saved = l
	}
}

// NextLedger returns what is worth keeping, or nil if nothing is new. Where that
// belongs on the object and fits there, it also returns the annotation.
func (v *Job) HistoryToSave(status *job.Status, h *History) (l *SavedHistory, annotation string) {
	l = &SavedHistory{Version: layout.Version, Complete: status.State.Final()}
	for _, record := range h.sorted() {
		if l.Complete || h.verdict(record.Attempt) != nil {
			l.Records = append(l.Records, record)
		}
	}
	// An attempt that was retried in place is in its pod's log, which is read anyway.
	podLost := v.AnyPod(func(pod *Pod) bool { return pod.IsChief() && (pod.Ended() || pod.DeletionTimestamp != nil) }) || v.Stored != nil
	if !l.knowsMoreThan(v.Saved) || !l.Complete && !podLost || v.Logged == nil {
		return nil, ""
	}
	for _, e := range h.chiefs {
		waits := v.AnyPod(func(pod *Pod) bool { return pod.UID == e.Pod && !pod.Ended() && pod.DeletionTimestamp == nil })
		if !waits || l.Complete {
			l.Chiefs = append(l.Chiefs, e)
		}
	}
	if v.Trial != NoTrial && l.Complete && h.Latest <= 1 {
		return nil, ""
	}
	text, _ := json.Marshal(l) // plain data
	if len(text) > maxSavedHistory {
		brief := *l
		brief.Records = slices.DeleteFunc(slices.Clone(l.Records), func(r jobdir.Record) bool { return r.Rank > 0 })
		brief.Complete = false
		text, _ = json.Marshal(brief)
	}
	if v.Trial != NoTrial || len(text) > maxSavedHistory {
		return l, ""
	}
	return l, string(text)
}
