// Package gang makes the replicas of a job start together and end together.
//
// Rank 0's agent runs a [Leader]. For each attempt every agent, rank 0's too,
// takes a [Seat] at it and goes through the same steps:
//
//	hello   ->          who it is and where
//	        <- welcome  all have come; the attempt's number and members
//	ready   ->          its code and environment are prepared
//	        <- start    all are ready
//	        <- stop     another replica has decided the attempt
//	ended   ->          how it ended, as soon as that is known
//	done    ->          its processes are gone and its results saved
//	        <- verdict  how the attempt ended, and whether there is another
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
}

// Halted returns the outcome of being stopped for a reason.
func Halted(reason job.Reason, message string) Outcome {
	if reason == job.ReasonCancelled || reason == job.ReasonStopped {
		return Outcome{State: job.Cancelled, Reason: reason, Message: message}
	}
	return Outcome{State: job.Failed, Reason: reason, Message: message}
}

// Hello asks for a seat.
type Hello struct {
	launch.Member
	// Attempt is 0 if it is for the leader to number.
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
	// Results says that some replica has results.
	Results bool `json:"results,omitempty"`
}

// Ending is rank 0's last word on an attempt.
type Ending struct {
	jobdir.Verdict
	// Results says that some replica has results, so that none may leave before they are pulled.
	Results bool `json:"results,omitempty"`
}

// Activity is a sign of life for rank 0's watchdog: some output, or a line that a rule is about.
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
	Dismiss *Outcome `json:"dismiss,omitempty"`
	Summary *Summary `json:"summary,omitempty"`
	Ending  *Ending  `json:"ending,omitempty"`
}
