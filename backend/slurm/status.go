package slurm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// submitPatience is how long a job that Slurm has not been given yet counts as being submitted.
const submitPatience = 10 * time.Minute

// unit is all that is known of one job or trial: the agents' records, which are the truth
// about what ran, and Slurm's row, which tells whether anything more will.
type unit struct {
	id string
	// top is the sweep's folder for a trial, and otherwise the same as folder.
	folder, top *slurmjob.Folder
	// spec may be nil.
	spec *job.Spec
	// row is nil if Slurm does not have the job, or was not asked.
	row *row
	// doubt is why this cluster cannot say what became of the job.
	doubt *job.Cause
}

func (u *unit) cancellation() *slurmjob.Cancellation {
	return cmp.Or(u.folder.Cancellation, u.top.Cancellation)
}

func (u *unit) noted() *slurmjob.Ending { return cmp.Or(u.folder.Ending, u.top.Ending) }

// settled reports whether the files alone say how the job ended.
func (u *unit) settled() bool { return u.folder.Decided() || u.noted() != nil }

// beingSubmitted reports whether Slurm may not have been given the job yet.
func (u *unit) beingSubmitted() bool {
	return u.top.SlurmID == "" && time.Since(u.top.Entry.CreatedAt) <= submitPatience
}

// stoppedForGood reports whether the job was cancelled while no attempt ran. On any cluster, it would end as it starts.
func (u *unit) stoppedForGood() bool {
	return u.cancellation() != nil && (u.folder.Latest() == 0 || u.folder.Verdict() != nil)
}

// gone reports whether Slurm will run nothing more of the job, as far as can be told.
func (u *unit) gone() bool {
	switch {
	case u.row != nil:
		return !u.row.active()
	case u.beingSubmitted():
		return u.cancellation() != nil
	}
	return u.doubt == nil || u.doubt.Reason == job.ReasonUnknownCluster || u.stoppedForGood()
}

// held reports whether stint's last word on a job that has not started since was to hold it.
func (u *unit) held() bool {
	hold := &slurmjob.Hold{Held: u.top.Entry.Held}
	for _, later := range []*slurmjob.Hold{u.top.Hold, u.folder.Hold} {
		if later != nil && later.Time.After(hold.Time) {
			hold = later
		}
	}
	launch := u.folder.Launches[u.folder.Latest()]
	return hold.Held && (launch == nil || launch.Time.Before(hold.Time))
}

// ending says how a job ended whose records do not.
func (u *unit) ending() *slurmjob.Ending {
	e := &slurmjob.Ending{Version: jobdir.Version, State: job.Failed}
	switch {
	case u.noted() != nil:
		return u.noted()
	case u.cancellation() != nil:
		return u.cancellation().Ending()
	case u.doubt != nil:
		e.State = job.Unknown
		return e
	case u.top.SlurmID == "":
		e.State = job.Unknown
		e.Message = "its submit was interrupted before Slurm had it"
		return e
	case u.row == nil:
		e.State = job.Unknown
		e.Message = "Slurm has forgotten the job, which left no record of its end: `sacct -j " + backendID(u.id, u.top.SlurmID) + "` may know"
		return e
	}
	switch e.Time = u.row.end; u.row.state {
	case "CANCELLED":
		e.State = job.Cancelled
		e.Reason = job.ReasonCancelled
		e.Message = "cancelled in Slurm, not through stint"
		if strings.HasPrefix(u.row.reason, "Dependency") && len(u.top.Entry.After) > 0 && u.row.reason != "Dependency" {
			e.State = job.Skipped
			e.Reason = job.ReasonDependencyFailed
			e.Message = "a job that it waited for did not succeed"
		}
	case "TIMEOUT", "DEADLINE":
		e.Reason = job.ReasonTimedOut
		e.Message = "Slurm ended the job at its time limit"
	case "OUT_OF_MEMORY":
		e.Reason = job.ReasonOutOfMemory
		e.Message = "Slurm ended the job for using more memory than it asked for"
	case "PREEMPTED":
		e.Reason = job.ReasonPreempted
		e.Message = "Slurm preempted the job, and did not requeue it"
	case "NODE_FAIL", "BOOT_FAIL":
		e.Reason = job.ReasonLost
		e.Message = "a node of the job failed"
	default:
		e.Reason = job.ReasonLost
		e.Message = fmt.Sprintf("the batch script ended (%s, %s) and left no record: see %s in the storage", u.row.state, describeWait(u.row.waitStatus), jobdir.Job(u.row.top))
		if u.folder.Latest() == 0 {
			e.Reason = job.ReasonSetupFailed
			e.Message += ", and check that the compute nodes share that"
		}
	}
	return e
}

func describeWait(status int) string {
	if signal := status & 0x7f; signal != 0 {
		return fmt.Sprintf("signal %d", signal)
	}
	return fmt.Sprintf("exit code %d", status>>8&0xff)
}

func skippedAfter(other *job.Status) *slurmjob.Ending {
	return &slurmjob.Ending{Version: jobdir.Version, Time: time.Now(), State: job.Skipped, Reason: job.ReasonDependencyFailed,
		Message: fmt.Sprintf("it waited for %s, whose state is %s", other.ID, other.State)}
}

func (u *unit) status() job.Status {
	status := u.top.Entry.Status(u.id)
	status.Spec = u.spec
	status.BackendID = backendID(u.id, u.top.SlurmID)
	if u.row != nil && u.row.partition != "" {
		status.Queue = u.row.partition
		status.Priority = -u.row.nice
	}
	if _, trial, ok := job.SplitTrialID(u.id); ok && u.spec != nil && u.spec.Sweep != nil {
		status.Params = u.spec.Sweep.Params(trial)
	}
	folder := *u.folder
	folder.Records = slices.Clone(folder.Records)
	open := folder.Latest() > 0 && folder.Verdict() == nil
	switch {
	case folder.Decided():
		jobdir.Apply(&status, folder.Records, true)
	case u.settled() || u.gone():
		ending := u.ending()
		if open {
			folder.Conclude(u.id, u.spec, ending)
		}
		jobdir.Apply(&status, folder.Records, true)
		// A killed agent did not count its results.
		status.Unpulled = status.Unpulled || open && len(u.folder.Records) > 0
		if !open || status.State == job.Succeeded && ending.State != job.Unknown {
			ending.Apply(&status)
		}
	default:
		u.applyLive(&status, &folder, open)
	}
	if !u.settled() {
		status.Unconfirmed = u.doubt
	}
	status.Unpulled = status.Unpulled && !folder.Pulled && !u.top.Pulled
	if len(status.Replicas) == 0 && u.spec != nil {
		for _, slot := range u.spec.Slots() {
			status.Replicas = append(status.Replicas, job.Replica{Name: slot.Name(), Role: slot.Role.Name, Rank: slot.Rank, State: status.State})
		}
	}
	return status
}

func (u *unit) applyLive(status *job.Status, folder *slurmjob.Folder, open bool) {
	r := cmp.Or(u.row, &row{})
	launch := folder.Launches[folder.Latest()]
	// The row may be older than the files, so its count of restarts tells which attempt it is about.
	ahead := launch == nil || r.restarts > launch.Restarts
	if open && launch != nil && ahead {
		folder.Conclude(u.id, u.spec, nil).Verdict.Again = true
		open = false
	}
	jobdir.Apply(status, folder.Records, false)
	switch {
	case open && len(folder.LatestRecords()) > 0:
		if r.state == "SUSPENDED" || r.state == "STOPPED" {
			status.Reason = "Suspended"
			status.Message = "Slurm has suspended the job"
		}
	case open, ahead && (r.state == "RUNNING" || r.state == "CONFIGURING"):
		status.State = job.Starting
		status.Reason = ""
		status.Message = ""
	case r.held, u.doubt != nil && u.held():
		status.State = job.Held
		status.Reason = ""
		status.Message = ""
		if r.reason != "" && r.reason != "JobHeldUser" {
			cause := causeOf(r.reason)
			status.Reason = cause.Reason
			status.Message = cause.Message
		}
	case r.state == "PENDING" && r.reason != "" && (folder.Latest() == 0 || ahead && r.reason != "BeginTime"):
		cause := causeOf(r.reason)
		status.Reason = cause.Reason
		status.Message = cause.Message
	}
}
