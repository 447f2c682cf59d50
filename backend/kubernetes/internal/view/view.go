// Package view translates a job's object, its pods and its agents' records into the evidence from
// which [lifecycle.Decide] gives its status. It makes no request.
package view

import (
	"cmp"
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

const NoTrial = -1

// Job is what has been read of a job, or of one trial. Its methods make no request.
type Job struct {
	*kinds.Object
	Progress kinds.Progress
	// Record is nil for a job with no agent.
	Record *layout.JobRecord
	shape  *job.Spec
	Trial  int
	// Pods holds the pods, oldest first.
	Pods     []*Pod
	Workload *kueue.Workload
	Saved    *SavedHistory
	// Logged holds the records found in the log of each pod that was read.
	Logged map[types.UID][]jobdir.Record
	// Stored holds the records found in storage. A deleted sweep has those of all its trials.
	Stored []jobdir.Record
}

// Of returns a view of an object alone, or of one of its trials.
func Of(o *kinds.Object, trial int) (v *Job, err error) {
	v = &Job{Object: o, Trial: trial}
	v.Record, err = layout.ReadJobRecord(&o.ObjectMeta)
	if err != nil {
		return nil, err
	}
	if v.Record != nil {
		v.shape = &job.Spec{Roles: v.Record.Roles, Nodes: v.Record.Nodes}
	}
	v.Saved, err = v.readSavedHistory()
	if err != nil {
		return nil, err
	}
	if !o.Deleted() {
		v.Progress, err = o.Kind.Read(o)
	}
	return v, err
}

func (v *Job) ID() string {
	switch {
	case v.Record == nil:
		return v.Name
	case v.Trial == NoTrial:
		return v.Record.ID
	}
	return job.TrialID(v.Record.ID, v.Trial)
}

func (v *Job) IsSweep() bool { return v.Record != nil && v.Record.Trials > 0 && v.Trial == NoTrial }

// Replicas returns the number of replicas that the job starts with.
func (v *Job) Replicas() (n int) {
	for _, role := range v.Record.Roles {
		n += role.Count
	}
	return max(n, 1)
}

// Queue returns the Kueue queue, also while the job is held.
func (v *Job) Queue() string {
	return cmp.Or(v.Annotations[layout.AnnotationQueue], v.Labels[kueue.LabelQueue])
}

// mark returns an annotation of this trial, or else of the whole job.
func (v *Job) mark(key string) string {
	return cmp.Or(v.Annotations[v.OwnKey(key)], v.Annotations[key])
}

// Marked reports whether the job, or for a trial its sweep, has an annotation.
func (v *Job) Marked(key string) bool { return v.mark(key) != "" }

// Pulled reports whether the user has all the files of the job or trial.
func (v *Job) Pulled() bool { return v.Marked(layout.AnnotationPulled) }

func (v *Job) Cancellation() *layout.Cancellation {
	text := v.mark(layout.AnnotationCancelled)
	if text == "" {
		return nil
	}
	c := new(layout.Cancellation)
	_ = json.Unmarshal([]byte(text), c) // it is cancelled all the same
	return c
}

// startedAfterCancel reports whether a trial's pod started only to find that it is cancelled. The Job controller
// makes such pods as others end, and for a moment they run, though their command never does.
func (v *Job) startedAfterCancel(pod *Pod) bool {
	cancelled := v.Cancellation()
	if cancelled == nil || cancelled.Running == nil {
		return false
	}
	return !parseIndexes(*cancelled.Running).has(pod.Trial) && len(v.recordsOf(pod)) == 0
}

// OwnKey returns the form of a key that is for this view's trial alone, if it has one.
func (v *Job) OwnKey(key string) string {
	if v.Trial == NoTrial {
		return key
	}
	return layout.TrialKey(key, v.Trial)
}

func (v *Job) KeepsSecrets() bool {
	return v.Record != nil && v.Record.Private && v.Trial == NoTrial && v.Annotations[layout.AnnotationErased] == ""
}
