// Package gang makes the replicas of a job start together and end together.
//
// Rank 0's agent runs a [Leader]. For each attempt every agent, rank 0's too,
// opens a [Session] with it and goes through the same steps:
//
//	hello   ->          who it is and where
//	        <- welcome  all have joined; the attempt's number and members
//	ready   ->          its code and environment are prepared
//	        <- start    all are ready
//	        <- stop     another replica has decided the attempt
//	ended   ->          how it ended, as soon as that is known
//	done    ->          its processes are gone and its results saved
//	        <- ending   how the attempt ended, and whether there is another
package gang

import (
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Outcome is how a replica or an attempt ends.
type Outcome struct {
	State    job.State  `json:"state"`
	Reason   job.Reason `json:"reason,omitempty"`
	Message  string     `json:"message,omitempty"`
	ExitCode *int       `json:"exitCode,omitempty"`
	// Fault is set with the reason NodeFault.
	Fault *job.Fault `json:"fault,omitempty"`
	// Suspect asks a replica that is stopped to look for a fault of its own, which may be why another failed.
	Suspect bool `json:"suspect,omitempty"`
	// Overdue tells a replica that is stopped that the job has reached its time limit.
	Overdue bool `json:"overdue,omitempty"`
}

// OutcomeFor returns the outcome of a replica that is stopped for a reason.
func OutcomeFor(reason job.Reason, message string) Outcome {
	if reason == job.ReasonCancelled || reason == job.ReasonStopped {
		return Outcome{State: job.Cancelled, Reason: reason, Message: message}
	}
	return Outcome{State: job.Failed, Reason: reason, Message: message}
}

// Hello asks to join an attempt.
type Hello struct {
	launch.Member
	// Attempt is 0 if the leader should choose the number.
	Attempt int `json:"attempt,omitempty"`
	// History holds the earlier attempts that this agent knows of, which a new rank 0 may not.
	History []job.Attempt `json:"history,omitempty"`
}

// Welcome opens an attempt.
type Welcome struct {
	Attempt int             `json:"attempt"`
	Members []launch.Member `json:"members"`
	History []job.Attempt   `json:"history,omitempty"`
}

// Summary is what the leader tells rank 0, once every replica is done or lost.
type Summary struct {
	Outcome
	FirstFailure string `json:"firstFailure,omitempty"`
	// Progress is that of the replica which showed most.
	Progress job.Progress `json:"progress,omitzero"`
	// Results says that some replica has results.
	Results bool `json:"results,omitempty"`
}

// Conclusion is the last message of an attempt. It carries rank 0's verdict to the other replicas.
type Conclusion struct {
	jobdir.Verdict
	// Results says that some replica has results, so that none may leave before they are pulled.
	Results bool `json:"results,omitempty"`
}

// Activity tells rank 0's watchdog that a replica has printed something. Line is set if a rule matches it.
type Activity struct {
	Line []byte `json:"line,omitempty"`
}

// A message has one field set.
type message struct {
	Hello *Hello `json:"hello,omitempty"`
	Ready bool   `json:"ready,omitempty"`
	// Helper says that the attempt's success does not wait for the sender.
	Helper bool     `json:"helper,omitempty"`
	Ended  *Outcome `json:"ended,omitempty"`
	// Abort ends the attempt, though the sender's own part may have ended well.
	Abort    *Outcome  `json:"abort,omitempty"`
	Done     *Summary  `json:"done,omitempty"`
	Activity *Activity `json:"activity,omitempty"`

	Welcome *Welcome        `json:"welcome,omitempty"`
	Start   []launch.Member `json:"start,omitempty"`
	Members []launch.Member `json:"members,omitempty"`
	Stop    *Outcome        `json:"stop,omitempty"`
	// Dismiss is a Stop for a replica that the job goes on without.
	Dismiss    *Outcome    `json:"dismiss,omitempty"`
	Summary    *Summary    `json:"summary,omitempty"`
	Conclusion *Conclusion `json:"ending,omitempty"`
}
