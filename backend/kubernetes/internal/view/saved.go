package view

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// maxSavedHistory leaves most of the 256 KiB that annotations may take to others.
const maxSavedHistory = 64 << 10

// SavedHistory is what clients have seen of a job's ended attempts. It is kept in
// layout.AnnotationSavedHistory, where it outlives the pods and saves reading their logs.
type SavedHistory struct {
	Version int `json:"version"`
	// Complete says that the job has ended and Records has all its records.
	Complete bool            `json:"final,omitempty"`
	Chiefs   []chiefPod      `json:"eras,omitempty"`
	Records  []jobdir.Record `json:"records,omitempty"`
}

// chiefPod is one pod of rank 0. Base is the number of earlier attempts that it knows
// nothing of, and is added to its attempts' numbers. With storage it is 0.
type chiefPod struct {
	Pod     types.UID `json:"pod"`
	Created time.Time `json:"created"`
	Base    int       `json:"base,omitempty"`
	// Told is the number of earlier attempts that it learnt of from its peers.
	Told int `json:"told,omitempty"`
}

// earlier returns the number of attempts that came before the pod. With storage it is 0.
func (c chiefPod) earlier() int { return c.Base + c.Told }

func (saved *SavedHistory) knowsMoreThan(other *SavedHistory) bool {
	knowsMore := saved.Complete || len(saved.Records) > len(other.Records)
	return knowsMore && !other.Complete
}

func (v *Job) readSavedHistory() (*SavedHistory, error) {
	saved := new(SavedHistory)
	if text := v.Annotations[layout.AnnotationSavedHistory]; text != "" && v.Trial == NoTrial {
		if err := layout.Decode("the annotation "+layout.AnnotationSavedHistory+" of "+v.Name, text, saved); errors.Is(err, job.ErrUnsupported) {
			return nil, err
		} else if err != nil {
			saved = new(SavedHistory) // it can be rebuilt from the pods and the storage
		}
	}
	return saved, nil
}

// Recall takes a history that was kept in memory, if it knows more than the annotation.
func (v *Job) Recall(saved *SavedHistory) {
	if saved.knowsMoreThan(v.Saved) {
		v.Saved = saved
	}
}

// HistoryToSave returns what is worth keeping, or nil if nothing is new. It also returns
// the annotation, unless the view is a trial's or the history is too large.
func (v *Job) HistoryToSave(status *job.Status, h *History) (saved *SavedHistory, annotation string) {
	saved = &SavedHistory{Version: layout.Version, Complete: status.State.Final()}
	for _, record := range h.sorted() {
		if saved.Complete || h.verdict(record.Attempt) != nil {
			saved.Records = append(saved.Records, record)
		}
	}
	// An attempt that was retried in place is in its pod's log, which is read anyway.
	chiefLost := func(pod *Pod) bool { return pod.IsChief() && pod.leaving() }
	needed := saved.Complete || v.AnyPod(chiefLost) || v.Stored != nil
	if !needed || !saved.knowsMoreThan(v.Saved) || v.Logged == nil {
		return nil, ""
	}
	for _, chief := range h.chiefs {
		lives := v.AnyPod(func(pod *Pod) bool { return pod.UID == chief.Pod && !pod.leaving() })
		// A pod whose attempts are saved without it would be taken for a new one, and they would be counted again.
		hasSaved := slices.ContainsFunc(saved.Records, func(r jobdir.Record) bool { return r.Attempt > chief.earlier() })
		if !lives || hasSaved || saved.Complete {
			saved.Chiefs = append(saved.Chiefs, chief)
		}
	}
	if v.Trial != NoTrial && saved.Complete && h.Latest <= 1 {
		return nil, ""
	}
	text, _ := json.Marshal(saved) // plain data
	if len(text) > maxSavedHistory {
		brief := *saved
		brief.Records = slices.DeleteFunc(slices.Clone(saved.Records), func(r jobdir.Record) bool { return r.Rank > 0 })
		brief.Complete = false
		text, _ = json.Marshal(brief)
	}
	if v.Trial != NoTrial || len(text) > maxSavedHistory {
		return saved, ""
	}
	return saved, string(text)
}

// summary is the value of layout.AnnotationSummary.
type summary struct {
	Version int        `json:"version"`
	Status  job.Status `json:"status"`
}

// SummaryToSave returns the annotation that lets a list show a deleted job without reading storage, or "" if there is none to write.
func (v *Job) SummaryToSave(status job.Status) string {
	if !v.Deleted() || v.Trial != NoTrial || !status.State.Final() {
		return ""
	}
	status.Attempts = nil
	status.Warnings = nil
	text, _ := json.Marshal(summary{layout.Version, status}) // plain data
	if len(text) > maxSavedHistory || string(text) == v.Annotations[layout.AnnotationSummary] {
		return ""
	}
	return string(text)
}

// Summary returns the status that was left on a receipt, or nil.
func Summary(receipt *metav1.ObjectMeta) *job.Status {
	var s summary
	if layout.Decode("", receipt.Annotations[layout.AnnotationSummary], &s) != nil {
		return nil
	}
	s.Status.Unpulled = s.Status.Unpulled && receipt.Annotations[layout.AnnotationPulled] == ""
	return &s.Status
}
