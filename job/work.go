package job

// Part is one kind of the files that a job keeps. Each is pulled as a whole.
type Part string

// The parts.
const (
	// PartResults is what the job made or changed in its folder.
	PartResults Part = "results"
	// PartAttempts is the results of earlier attempts that had a folder of their own, as under [Retry.Fresh].
	PartAttempts Part = "attempts"
	// PartCheckpoints is the content of STINT_CHECKPOINT_DIR.
	PartCheckpoints Part = "checkpoints"
)

// Parts lists the parts.
func Parts() []Part { return []Part{PartResults, PartAttempts, PartCheckpoints} }

// Work is how much a job, or all the trials of a sweep, hold of one part.
type Work struct {
	Part  Part  `json:"part"`
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
}
