package job

import "time"

// TimeSpent says where a job's time went, from its submit until its end or until now.
// Each moment is in exactly one part, so the parts add up to Total. A sweep's is the sum over its trials.
type TimeSpent struct {
	// Waiting is the time without nodes: held, in the queue, or between two attempts.
	Waiting TimePart `json:"waiting"`
	// SettingUp is the time on the nodes before the command started, in every attempt.
	SettingUp TimePart `json:"settingUp"`
	// Running is the time that the command ran, except for what was lost.
	Running TimePart `json:"running"`
	// Lost is the time that attempts ran after the last save that a later attempt went on from, or with no progress.
	Lost TimePart `json:"lost"`
	// Unknown is the time that the records do not account for. Notes says why.
	Unknown TimePart `json:"unknown"`
	Total   TimePart `json:"total"`
	// Notes say what the figures rest on, and what is not known.
	Notes []string `json:"notes,omitempty"`
}

// TimePart is one part of a [TimeSpent].
type TimePart struct {
	Seconds float64 `json:"seconds"`
	// GPUHours is [Status.GPUs] times the hours for which the job is known to have held its nodes.
	GPUHours float64 `json:"gpuHours"`
}

// Timing is what the agents recorded of an attempt for [TimeSpent], besides its start and end.
type Timing struct {
	// PlacedAt is when the attempt got its first node.
	PlacedAt *time.Time `json:"placedAt,omitempty"`
	// LastSeenAt is the last sign of life from an attempt whose agent was killed. It ended at some later time.
	LastSeenAt *time.Time `json:"lastSeenAt,omitempty"`
	// Found is the newest save that the attempt started with. It is empty if there was none,
	// and nil if the attempt did not look, as a first attempt does not.
	Found *Save `json:"found,omitempty"`
	// FirstStep is the step at which the attempt's longest curve begins.
	FirstStep float64 `json:"firstStep,omitempty"`
	// LastStep is the step at which that curve ends. It is 0 if the log numbers no steps.
	LastStep float64 `json:"lastStep,omitempty"`
	// Loaded is the best of the saves that the attempt was seen to read. Only Linux tells of reads.
	Loaded *Save `json:"loaded,omitempty"`
}

// Save is a file from which an attempt can resume.
type Save struct {
	// Path is relative to the working directory, or begins with $STINT_CHECKPOINT_DIR.
	Path string    `json:"path,omitempty"`
	Time time.Time `json:"time,omitzero"`
}
