package jobdir

import (
	"time"

	"github.com/stintml/stint/job"
)

// Record is the replica record: what an agent writes about one replica in one attempt. It is replaced atomically as the
// replica starts and runs. The final one is written after the log and results are complete, so whoever sees it can read them.
type Record struct {
	Version int    `json:"version"`
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
	job.Replica
	Message    string     `json:"message,omitempty"`
	StartedAt  *time.Time `json:"startedAt,omitempty"`
	FinishedAt *time.Time `json:"finishedAt,omitempty"`
	// Timing's LastSeenAt is when the agent wrote this record.
	Timing job.Timing `json:"timing,omitzero"`

	// Fresh means that the attempt started from the snapshot alone, with no checkpoints, so it does not go on with the last one's curves.
	Fresh bool `json:"fresh,omitempty"`
	// NoResults is [job.Spec.NoResults].
	NoResults bool `json:"noResults,omitempty"`
	// LogSize is the log's size at the end. Before that, it is the offset at which a worker that rejoined continues.
	LogSize int64 `json:"logSize,omitempty"`
	// AwaitsReader, in a final record, means that the agent keeps running until it is told that its log was read.
	AwaitsReader bool `json:"awaitsReader,omitempty"`

	// The rest is known at the end.

	// Fault is set if the replica's hardware failed.
	Fault *job.Fault `json:"fault,omitempty"`
	// Counted means that the two counts are valid. An agent that was killed did not count.
	Counted         bool                 `json:"counted,omitempty"`
	ResultFiles     int                  `json:"resultFiles,omitempty"`
	CheckpointFiles int                  `json:"checkpointFiles,omitempty"`
	Warnings        []string             `json:"warnings,omitempty"`
	Metrics         map[string]float64   `json:"metrics,omitempty"`
	MetricRanges    map[string]job.Range `json:"metricRanges,omitempty"`
	Model           *job.ModelVersion    `json:"model,omitempty"`
	// NoneLeft, in rank 0's record, means that no replica reported any files. It may be readable before
	// the replicas' own records are.
	NoneLeft bool `json:"noneLeft,omitempty"`
	// Verdict, in rank 0's record, says how the whole attempt ended. It is written after every other
	// replica has written its final record or been lost.
	Verdict *Verdict `json:"verdict,omitempty"`
}

// Warn adds an error, unless it is nil, to the warnings.
func (r *Record) Warn(err error) {
	if err != nil {
		r.Warnings = append(r.Warnings, err.Error())
	}
}

// LeftFiles reports whether the replica counted, at its end, any results or checkpoints that the user wants.
func (r Record) LeftFiles() bool { return !r.NoResults && r.ResultFiles+r.CheckpointFiles > 0 }

// MayHideFiles reports whether the replica may have left files that the user wants and that it did not count.
func (r Record) MayHideFiles() bool { return !r.Counted && !r.NoResults }

// Verdict is how an attempt ended. Replicas is left out, so that a Record stays
// small enough for a container's termination message.
type Verdict struct {
	job.Attempt
	// Again reports that the retry policy calls for another attempt.
	Again bool `json:"again,omitempty"`
	// Moves, with Again, has the agents on the faulty node exit, to be replaced elsewhere.
	Moves bool `json:"moves,omitempty"`
}

// Stop is stored for an agent before it is sent SIGTERM, and gives the reason. A SIGTERM with no Stop
// for its attempt is a preemption.
type Stop struct {
	Version int `json:"version"`
	// Attempt limits the Stop to one attempt. 0 means all, even those yet to start.
	Attempt int        `json:"attempt,omitempty"`
	Reason  job.Reason `json:"reason"`
	Message string     `json:"message,omitempty"`
	// Time is when the stop was asked for. Only some backends record it.
	Time time.Time `json:"time,omitzero"`
}
