package view

import (
	"cmp"
	"strconv"
	"time"

	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Status returns the job's status, without Spec and Events.
func (v *Job) Status() *job.Status {
	status, _ := v.StatusAndHistory()
	return status
}

func (v *Job) sweepStatus() *job.Status {
	status := v.identity()
	trials := v.Trials()
	status.Summarize(trials)
	v.applyTrialsFiles(status, trials)
	if status.State == job.Queued || status.State == job.Starting {
		status.Reason, status.Message = v.waitingFor()
	} else if status.State == job.Running && len(v.LostPods()) > 0 {
		status.Reason, status.Message = v.lostNode()
	}
	return status
}

func (v *Job) Trials() []job.Status {
	pods := make([][]*Pod, v.Record.Trials)
	for _, pod := range v.Pods {
		if pod.Trial >= 0 && pod.Trial < len(pods) {
			pods[pod.Trial] = append(pods[pod.Trial], pod)
		}
	}
	stored := map[string][]jobdir.Record{}
	for _, record := range v.Stored {
		stored[record.Job] = append(stored[record.Job], record)
	}
	outcome := v.chiefOutcomes()
	trials := make([]job.Status, len(pods))
	for i := range trials {
		trial := *v
		trial.Trial = i
		trial.Pods = pods[i]
		trial.Saved = new(SavedHistory)
		trial.Stored = stored[trial.ID()]
		status, _ := trial.decide(outcome(i))
		trials[i] = *status
	}
	return trials
}

// identity returns the parts of a status that do not depend on how the job is doing.
func (v *Job) identity() *job.Status {
	status := &job.Status{
		ID: v.ID(), Name: v.Name, Kind: v.Kind.Info().Name, Namespace: v.Namespace, BackendID: v.Name,
		Queue: cmp.Or(v.Queue(), v.Progress.Queue), GPUs: v.Progress.GPUs, CreatedAt: v.CreationTimestamp.UTC(),
		Labels: v.Labels, Foreign: v.Labels[layout.LabelManagedBy] != layout.ManagedBy,
	}
	status.Priority, _ = strconv.Atoi(v.Annotations[layout.AnnotationPriority])
	if v.Workload != nil && v.Workload.Spec.Priority != nil && v.Annotations[layout.AnnotationPriority] == "" {
		status.Priority = *v.Workload.Spec.Priority
	}
	if v.Deleted() {
		status.BackendID = ""
	}
	if v.Record != nil {
		status.Name = v.Record.Name
		status.Labels = v.Record.Labels
		status.GPUs = v.Record.GPUs
		status.Ephemeral = v.Record.Ephemeral
		status.CreatedAt = time.UnixMicro(v.Record.Created).UTC()
	}
	return status
}

// StatusAndHistory returns the job's status and the records behind it. A sweep and a job with no agent have none.
func (v *Job) StatusAndHistory() (*job.Status, *History) {
	if v.IsSweep() {
		return v.sweepStatus(), new(History)
	}
	return v.decide(v.chiefOutcomes()(v.Trial))
}

// decide has [lifecycle.Decide] give the status of a job or trial. chiefOutcome is how the Job controller says that its rank 0 ended.
func (v *Job) decide(chiefOutcome job.State) (*job.Status, *History) {
	status := v.identity()
	over := v.isOver(chiefOutcome)
	h := new(History)
	var evidence lifecycle.Evidence
	if v.Record == nil {
		status.Replicas, evidence.Report = v.reportWithoutAgent(over)
	} else {
		h = v.History(over)
		evidence.Records = h.sorted()
		evidence.Inferred = h.Inferred || h.LastVerdict() == nil
		evidence.Report = v.report(h, over, chiefOutcome)
	}
	// A cancellation can come after the end. For example, a sweep's applies to all its trials.
	tooLate := h.Concluded() || evidence.Report.State == job.Succeeded
	if cancelled := v.Cancellation(); cancelled != nil && over && !tooLate {
		evidence.Stop = &jobdir.Stop{Reason: job.ReasonCancelled, Message: cancelled.Reason}
		evidence.Report.FinishedAt = &cancelled.Time
	}
	status.Spec = v.shape
	lifecycle.Decide(status, evidence)
	status.Spec = nil
	if v.Record != nil {
		v.applyFiles(status, h)
	}
	return status, h
}

// Unread returns the status of an ended job whose outcome is only in a storage that could not be read. It may hold files.
func (v *Job) Unread(err error) *job.Status {
	status := v.identity()
	status.State = job.Unknown
	status.Message = "the cluster no longer has its pods, and its storage could not be read: " + err.Error()
	status.Unpulled = !v.Pulled()
	if v.IsSweep() {
		status.Sweep = &job.SweepStatus{Total: v.Record.Trials, Counts: map[job.State]int{job.Unknown: v.Record.Trials}}
	}
	return status
}

// Unreadable returns the status of an object that cannot be read.
func Unreadable(o *kinds.Object, err error) job.Status {
	status := (&Job{Object: o, Trial: NoTrial}).identity()
	status.State = job.Unknown
	status.Message = err.Error()
	return *status
}
