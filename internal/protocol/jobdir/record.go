package jobdir

import (
	"time"

	"github.com/stintml/stint/job"
)

// Record is an agent's account of one replica in one attempt. It is replaced
// atomically as the replica starts and runs. The final one is written after the
// log and results are complete, so whoever sees it can read them.
type Record struct {
	Version int    `json:"version"`
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
	job.Replica
	Message    string     `json:"message,omitempty"`
	StartedAt  *time.Time `json:"startedAt,omitempty"`
	FinishedAt *time.Time `json:"finishedAt,omitempty"`

	// Fresh means that the attempt started from the snapshot alone, with no checkpoints, so it does not go on with the last one's curves.
	Fresh bool `json:"fresh,omitempty"`
	// NoResults is [job.Spec.NoResults].
	NoResults bool `json:"noResults,omitempty"`
	// LogSize is the log's size at the end. Before that, it is where a worker that rejoined goes on from.
	LogSize int64 `json:"logSize,omitempty"`
	// AwaitsReader, in a final record, says that the agent stays until it hears that its log was read.
	AwaitsReader bool `json:"awaitsReader,omitempty"`

	// The rest is known at the end.

	// Counted means that the two counts are true. An agent that was killed made none.
	Counted         bool                 `json:"counted,omitempty"`
	ResultFiles     int                  `json:"resultFiles,omitempty"`
	CheckpointFiles int                  `json:"checkpointFiles,omitempty"`
	Warnings        []string             `json:"warnings,omitempty"`
	Metrics         map[string]float64   `json:"metrics,omitempty"`
	MetricRanges    map[string]job.Range `json:"metricRanges,omitempty"`
	Model           *job.ModelVersion    `json:"model,omitempty"`
	// NoneLeft is rank 0's word that no replica told it of any files. It may be read before their own records can be.
	NoneLeft bool `json:"noneLeft,omitempty"`
	// Verdict is rank 0's word on the attempt as a whole. It comes after the
	// other replicas have written their final records or been given up as lost.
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
}

// Stop is left for an agent before it is sent SIGTERM. A SIGTERM with no Stop
// for its attempt is a preemption.
type Stop struct {
	Version int `json:"version"`
	// Attempt limits the Stop to one attempt. 0 means all, even those yet to start.
	Attempt int        `json:"attempt,omitempty"`
	Reason  job.Reason `json:"reason"`
	Message string     `json:"message,omitempty"`
}
