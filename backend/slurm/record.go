package slurm

import (
	"slices"

	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

type slurmJob = lifecycle.Job[record]

// record is the job record, with what was seen when the job was last observed.
type record struct {
	slurmjob.Entry

	// plan is nil in a list, and until a submit has stored it.
	plan *plan.Plan
	// readAhead holds the job's own folder if that was read along with the record, until the job is observed.
	readAhead slurmjob.Folders
	// folder is the sweep's for a trial.
	folder *slurmjob.Folder
	// runs holds the job or trial itself, or each trial of a sweep.
	runs []*run
	// err is why the job's files could not be read.
	err error
}

func entryFile(id string) string   { return slurmjob.File(id, slurmjob.EntryFile) }
func secretsFile(id string) string { return slurmjob.File(id, slurmjob.PrivateFile) }

// parentID returns the sweep's ID for a trial, and otherwise id.
func parentID(id string) string {
	parent, _, _ := job.SplitTrialID(id)
	return parent
}

// Status implements [lifecycle.Record].
func (r record) Status(id string) job.Status {
	status := r.Entry.Status(id)
	_, trial, isTrial := job.SplitTrialID(id)
	if r.folder != nil {
		status.BackendID = backendID(&r.Entry, id, r.folder.SlurmID)
		if r.folder.NotNotified != "" && !isTrial {
			status.Warnings = []string{r.folder.NotNotified}
		}
	}
	if r.plan == nil {
		return status
	}
	status.Spec = &r.plan.Spec
	status.Code = &r.plan.Code
	if sweep := r.plan.Spec.Sweep; sweep != nil {
		if !isTrial {
			return status
		}
		status.Params = sweep.Params(trial)
	}
	for _, slot := range r.plan.Spec.Slots() {
		status.Replicas = append(status.Replicas, job.Replica{Name: slot.Name(), Role: slot.Role.Name, Rank: slot.Rank})
	}
	return status
}

// SweepSize implements [lifecycle.Record].
func (r record) SweepSize() int { return min(r.Trials, job.MaxTrials) }

// MayHaveSecrets implements [lifecycle.Record].
func (r record) MayHaveSecrets() bool { return r.folder == nil || r.folder.HasSecrets }

func (r record) reports() []lifecycle.Report {
	reports := make([]lifecycle.Report, len(r.runs))
	for i, run := range r.runs {
		reports[i] = run.report()
	}
	return reports
}

// liveRuns returns those that Slurm may still run.
func (r record) liveRuns() []*run {
	return slices.DeleteFunc(slices.Clone(r.runs), func(r *run) bool { return r.Ended() || r.gone() })
}
