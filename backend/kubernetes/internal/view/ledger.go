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
const maxLedger = 64 << 10

// Ledger is what clients have seen of a job's ended attempts. It is kept in
// layout.AnnotationLedger, where it outlives the pods and saves reading their logs.
type Ledger struct {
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

func (l *Ledger) knowsMoreThan(other *Ledger) bool {
	return !other.Final && (l.Final || len(l.Records) > len(other.Records))
}

func (v *Job) readLedger() (*Ledger, error) {
	l := new(Ledger)
	if text := v.Annotations[layout.AnnotationLedger]; text != "" && v.Trial == NoTrial {
		if err := layout.Decode("the annotation "+layout.AnnotationLedger+" of "+v.Name, text, l); errors.Is(err, job.ErrUnsupported) {
			return nil, err
		} else if err != nil {
			l = new(Ledger) // the pods and the storage still tell
		}
	}
	return l, nil
}

// Recall takes a ledger that was kept elsewhere, if it knows more than the annotation.
func (v *Job) Recall(l *Ledger) {
	if l.knowsMoreThan(v.Ledger) {
		v.Ledger = l
	}
}

// NextLedger returns what is worth keeping, or nil if nothing is new. Where that
// belongs on the object and fits there, it also returns the annotation.
func (v *Job) NextLedger(status *job.Status, h *History) (l *Ledger, annotation string) {
	l = &Ledger{Version: layout.Version, Final: status.State.Final()}
	for _, record := range h.sorted() {
		if l.Final || h.verdict(record.Attempt) != nil {
			l.Records = append(l.Records, record)
		}
	}
	// An attempt that was retried in place is in its pod's log, which is read anyway.
	podLost := v.AnyPod(func(m *Member) bool { return m.IsChief() && (m.Ended() || m.DeletionTimestamp != nil) }) || v.Stored != nil
	if !l.knowsMoreThan(v.Ledger) || !l.Final && !podLost || v.Logged == nil {
		return nil, ""
	}
	for _, e := range h.eras {
		waits := v.AnyPod(func(m *Member) bool { return m.UID == e.Pod && !m.Ended() && m.DeletionTimestamp == nil })
		if !waits || l.Final {
			l.Eras = append(l.Eras, e)
		}
	}
	if v.Trial != NoTrial && l.Final && h.Latest <= 1 {
		return nil, ""
	}
	text, _ := json.Marshal(l) // plain data
	if len(text) > maxLedger {
		brief := *l
		brief.Records = slices.DeleteFunc(slices.Clone(l.Records), func(r jobdir.Record) bool { return r.Rank > 0 })
		brief.Final = false
		text, _ = json.Marshal(brief)
	}
	if v.Trial != NoTrial || len(text) > maxLedger {
		return l, ""
	}
	return l, string(text)
}

// EraOf returns the era of an attempt, and when the attempt ended if it has.
func (v *Job) EraOf(attempt int) (found era, ended *time.Time) {
	h := v.History(false)
	for _, e := range h.eras {
		if v.Made.Storage == "" && e.Base < attempt {
			found = e
		}
	}
	if h.verdict(attempt) != nil && !h.Guessed && (v.Ledger.Final || len(v.Ledger.Records) > 0 || v.Made.Storage == "") {
		ended = h.Record(attempt, 0).FinishedAt
	}
	return found, ended
}
