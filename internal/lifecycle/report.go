package lifecycle

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Report is what a scheduler says about one job or trial, in stint's terms.
// It leaves out what the agents recorded. [Decide] joins the two.
type Report struct {
	// id is that of the job or trial. [Jobs] fills it in.
	id string
	// Scheduler names who is speaking in messages, such as "Batch".
	Scheduler string

	// State is final once the scheduler will run nothing more of the job.
	// Queued and Held mean that no agent runs now.
	State job.State
	// Reason is empty for a failure whose cause the scheduler does not know.
	Reason     job.Reason
	Message    string
	ExitCode   *int
	StartedAt  *time.Time
	FinishedAt *time.Time

	// Attempt is the latest attempt that the scheduler knows to have begun, or 0.
	// It matters when that attempt left no record.
	Attempt int
	// Requeued means that the job ended while it waited for another attempt,
	// so the outcome says nothing about the last one.
	Requeued bool
	// Aborted means that the scheduler ended that attempt before the agents recorded its end, and will run another.
	Aborted bool
	// AbortReason is why such an attempt had been told to stop, if it had.
	AbortReason job.Reason
	// AbortMessage, if set, says more than that the attempt was killed.
	AbortMessage string
	// Finishing is set by a scheduler that has work to do after the agents have ended, such as
	// uploading their files. Until State is final the job stays running, with this as its message.
	Finishing string
	// LostReplica names the replica whose agent died, if that is why the attempt was stopped.
	LostReplica string
	// UnreliableSuccess means that the scheduler also reports success for a job that was stopped.
	UnreliableSuccess bool
	// Overrules means that the scheduler knows better than the agents whether the job succeeded,
	// because it runs the framework's launcher, whose exit code does not show that.
	Overrules bool
	// RecordsExpire means that records can be deleted with their nodes, so it is no fault if there are none.
	RecordsExpire bool
	// NotLaunched means that the scheduler has never been seen to have the job. State is then ignored.
	NotLaunched bool

	// Unconfirmed is why the scheduler cannot vouch for State. Nothing of such a job is changed or removed.
	Unconfirmed *job.Cause

	// NoAgent marks a job that runs without stint's agent, so that the report is all there is.
	NoAgent bool
	// Attempts describes such a job's attempts. If it is empty and Attempt is set, there was one.
	Attempts []job.Attempt

	// WroteFiles means that the scheduler itself put files among the job's results.
	WroteFiles bool

	// Stored is set by a scheduler that has read the job's files anyway, so that they are not read twice.
	Stored *Stored

	// The rest goes into the status as it is.
	BackendID string
	Queue     string
	Share     string
	Priority  *int
	Links     []job.Link
	Events    []job.Event
	Warnings  []string
}

// Stored is what the job tree holds about one job or trial.
type Stored struct {
	Records []jobdir.Record
	Stop    *jobdir.Stop
	// Pulled means that the user has all the job's files.
	Pulled bool
}

// describe adds to a status the facts that need no decision.
func (r *Report) describe(status *job.Status) {
	status.BackendID = cmp.Or(r.BackendID, status.BackendID)
	status.Queue = cmp.Or(r.Queue, status.Queue)
	status.Share = cmp.Or(r.Share, status.Share)
	status.Unconfirmed = cmp.Or(r.Unconfirmed, status.Unconfirmed)
	if r.Priority != nil {
		status.Priority = *r.Priority
	}
	status.Links = append(status.Links, r.Links...)
	status.Events = append(status.Events, r.Events...)
	status.Warnings = append(status.Warnings, r.Warnings...)
}

// ExitCodeIn finds the last "exit code N" in a scheduler's message, for those that give it nowhere else.
func ExitCodeIn(message string) *int {
	const marker = "exit code"
	message = strings.ToLower(message)
	i := strings.LastIndex(message, marker)
	if i < 0 {
		return nil
	}
	var code int
	if _, err := fmt.Sscanf(strings.TrimLeft(message[i+len(marker):], ": "), "%d", &code); err != nil {
		return nil
	}
	return &code
}
