package slurm

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

// run is a job or trial, with its files and its row in squeue.
type run struct {
	*slurmjob.Folder
	id string
	// row is nil if Slurm does not have the job, or was not asked.
	row *row
	// unconfirmed is why this cluster cannot say what became of the job.
	unconfirmed *job.Cause
}

// beingSubmitted reports whether Slurm may not have been given the job yet.
func (r *run) beingSubmitted() bool {
	return r.SlurmID == "" && !lifecycle.SubmitDied(r.Entry.CreatedAt, r.Entry.Trials)
}

// gone reports whether Slurm will run nothing more of the job, as far as can be told.
func (r *run) gone() bool {
	switch {
	case r.row != nil:
		return !r.row.active()
	case r.beingSubmitted():
		return r.Stop != nil
	}
	return r.unconfirmed == nil || r.unconfirmed.Reason == job.ReasonUnknownCluster || r.CancelledWhileWaiting()
}

// waiting reports whether the job is in Slurm's queue.
func (r *run) waiting() bool { return r.row != nil && r.row.waiting() }

// heldByStint reports whether stint has held the job, and it has not been released or started since.
func (r *run) heldByStint() bool {
	hold := cmp.Or(r.Hold, &slurmjob.Hold{Held: r.Entry.Held})
	launch := r.Launches[r.Latest()]
	startedSince := launch != nil && !launch.Time.Before(hold.Time)
	return hold.Held && !startedSince
}

// report translates what Slurm and the batch step say about a run. [lifecycle.Decide] joins it with the agents' records.
func (r *run) report() lifecycle.Report {
	report := lifecycle.Report{Scheduler: "Slurm", Attempt: r.Latest(), Stored: &lifecycle.Stored{Records: r.Records, Pulled: r.Pulled}}
	if r.row != nil && r.row.partition != "" {
		report.Queue = r.row.partition
		report.Priority = new(-r.row.nice)
	}
	// An end that is stored needs no confirming, and a cancel of its sweep may have come later.
	if !r.Ended() {
		report.Unconfirmed = r.unconfirmed
		report.Stored.Stop = r.Stop
	}
	switch {
	case r.Decided():
		// Slurm was not asked. The batch step requeues nothing after this verdict.
		report.State = r.Verdict().State
	case r.Ending != nil:
		r.describeEnd(&report, r.Ending)
	case r.SlurmID == "" && r.row == nil && r.unconfirmed == nil && r.Stop == nil:
		report.NotLaunched = true
	case r.gone():
		r.describeEnd(&report, r.endingInSlurm())
	default:
		r.describeLive(&report)
	}
	return report
}

func (r *run) describeEnd(report *lifecycle.Report, ending *slurmjob.Ending) {
	report.State = ending.State
	report.Reason = ending.Reason
	report.Message = ending.Message
	report.Requeued = !r.AttemptOpen()
	if !ending.Time.IsZero() {
		report.FinishedAt = &ending.Time
	}
	if launch := r.Launches[r.Latest()]; launch != nil {
		report.StartedAt = &launch.Time
	}
}

func (r *run) describeLive(report *lifecycle.Report) {
	row := cmp.Or(r.row, &row{})
	launch := r.Launches[r.Latest()]
	// The row may be older than the files, so its count of restarts tells which attempt it is about.
	aboutNextAttempt := launch == nil || row.restarts > launch.Restarts
	// A requeued job is COMPLETING while its last attempt still saves.
	if r.AttemptOpen() && launch != nil && aboutNextAttempt && row.state != "COMPLETING" {
		report.Aborted = true
		report.StartedAt = &launch.Time
		report.AbortReason = launch.Stopping
		if launch.Stopping == job.ReasonLost {
			report.AbortMessage = slurmjob.NodeDown
		}
	}
	inAttempt := r.AttemptOpen() && !report.Aborted
	hasNodes := row.state == "RUNNING" || row.state == "CONFIGURING"
	// BeginTime follows every requeue, and says less than the last attempt's reason does.
	hasNewReason := aboutNextAttempt && row.reason != "BeginTime"
	showReason := r.Latest() == 0 || hasNewReason
	var cause job.Cause
	switch {
	case inAttempt && len(r.LatestRecords()) > 0:
		report.State = job.Running
		if row.state == "SUSPENDED" || row.state == "STOPPED" {
			cause = job.Cause{Reason: "Suspended", Message: "Slurm has suspended the job"}
		}
	case inAttempt, aboutNextAttempt && hasNodes:
		report.State = job.Starting
	case row.held, r.unconfirmed != nil && r.heldByStint():
		report.State = job.Held
		if row.reason != "" && row.reason != "JobHeldUser" {
			cause = causeOf(row.reason)
		}
	default:
		report.State = job.Queued
		if row.state == "PENDING" && row.reason != "" && showReason {
			cause = causeOf(row.reason)
		}
	}
	report.Reason = cause.Reason
	report.Message = cause.Message
}

// endingInSlurm translates the row of a job that is gone.
func (r *run) endingInSlurm() *slurmjob.Ending {
	switch {
	case r.Stop != nil, r.unconfirmed != nil:
		// Slurm knows no more than stint does.
		return &slurmjob.Ending{State: job.Unknown}
	case r.row == nil:
		message := "Slurm has forgotten the job, which left no record of its end, and `sacct -j " + backendID(r.Entry, r.id, r.SlurmID) + "` did not tell"
		return &slurmjob.Ending{State: job.Unknown, Message: message}
	}
	ending := func(state job.State, reason job.Reason, message string) *slurmjob.Ending {
		return &slurmjob.Ending{Version: jobdir.Version, Time: r.row.end, State: state, Reason: reason, Message: message}
	}
	switch r.row.state {
	case "CANCELLED":
		if strings.HasPrefix(r.row.reason, "Dependency") && r.row.reason != "Dependency" && len(r.Entry.After) > 0 {
			return ending(job.Skipped, job.ReasonDependencyFailed, "a job that it waited for did not succeed")
		}
		return ending(job.Cancelled, job.ReasonCancelled, "cancelled in Slurm, not through stint")
	case "TIMEOUT", "DEADLINE":
		return ending(job.Failed, job.ReasonTimedOut, "Slurm ended the job at its time limit")
	case "OUT_OF_MEMORY":
		return ending(job.Failed, job.ReasonOutOfMemory, "Slurm ended the job for using more memory than it asked for")
	case "PREEMPTED":
		return ending(job.Failed, job.ReasonPreempted, "Slurm preempted the job, and did not requeue it")
	case "NODE_FAIL", "BOOT_FAIL":
		return ending(job.Failed, job.ReasonLost, "a node of the job failed")
	}
	message := fmt.Sprintf("the batch script ended (%s, %s) and left no record: see %s in the storage", r.row.state, describeWait(r.row.waitStatus), jobdir.Job(r.row.parent))
	reason := job.ReasonLost
	if r.Latest() == 0 {
		reason = job.ReasonSetupFailed
		message += ", and check that the compute nodes share that"
	}
	switch r.row.waitStatus >> 8 {
	case slurmjob.ExitStorageFull:
		message = slurmjob.StorageFull
	case ssh.ExitCannotRun:
		message = "the compute node cannot run stint's agent from the storage (exit code 126): if it mounts that with noexec, " +
			"set the target's storage to another folder, and if it has another architecture than the login node, set the target's arch"
	}
	return ending(job.Failed, reason, message)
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
