package job

import (
	"io/fs"
	"time"
)

// Cause is one reason why a job waits or failed.
type Cause struct {
	// Reason is one word, such as Quota, Unschedulable or CUDAOutOfMemory.
	Reason Reason `json:"reason"`
	// Message says what is the matter, with numbers, and in the backend's words where it gave any.
	Message string `json:"message"`
	// Fix is what to do next.
	Fix string `json:"fix,omitempty"`
	// Permanent marks a wait that will not end by itself.
	Permanent bool `json:"permanent,omitempty"`
	// Position is the job's place in its queue, from 1.
	Position int `json:"position,omitempty"`
}

// File is one of a job's results or checkpoints.
type File struct {
	// Path is slash-separated and relative to the folder that a pull fills.
	Path    string      `json:"path"`
	Size    int64       `json:"size"`
	Mode    fs.FileMode `json:"mode"`
	ModTime time.Time   `json:"modTime"`
	// Link is the target, if the file is a symbolic link.
	Link string `json:"link,omitempty"`
	// Gone marks a result of an earlier attempt that the job has since changed or deleted. It cannot be opened.
	Gone bool `json:"gone,omitempty"`
	// Key is the driver's own handle for opening the file.
	Key string `json:"-"`
	// Sum is the CRC-32C of the content, or 0 if the target has not recorded it. A pull checks it.
	Sum uint32 `json:"-"`
}

// Queue is the state of one queue, or of one share within it.
type Queue struct {
	Name    string `json:"name"`
	Share   string `json:"share,omitempty"`
	Running int    `json:"running"`
	Waiting int    `json:"waiting"`
	// Quotas holds the limit and use of each resource.
	Quotas []Quota `json:"quotas"`
	// Note is anything else that the backend says, such as its ordering or that it is stopped.
	Note string `json:"note,omitempty"`
}

// Quota is the use of one resource: gpus, cpus, memory (in bytes), slots, nodes or a backend's own.
type Quota struct {
	Resource string  `json:"resource"`
	Used     float64 `json:"used"`
	// Limit is nil where there is none or it cannot be read.
	Limit *float64 `json:"limit"`
}

// Node is one machine of a target.
type Node struct {
	Name    string `json:"name"`
	State   string `json:"state"`
	GPUType string `json:"gpuType,omitempty"`
	GPUs    int    `json:"gpus"`
	// GPUsBusy is nil where it cannot be read.
	GPUsBusy *int     `json:"gpusBusy"`
	Holders  []Holder `json:"holders"`
}

// Holder is a job, pod or other program that holds GPUs on a Node.
type Holder struct {
	// Job is the ID, if the holder is a job.
	Job  string `json:"job,omitempty"`
	Name string `json:"name"`
	GPUs int    `json:"gpus"`
}

// Telemetry is what was measured of one replica in the latest attempt.
type Telemetry struct {
	Replica string `json:"replica"`
	// Usage is the recent history, oldest first.
	Usage []Usage `json:"usage"`
	// Curves holds the training curves by name, thinned to a bounded length.
	Curves map[string][]Point `json:"curves"`
}

// Usage is one sample of a replica's use of its node. A figure that could not be measured is nil.
type Usage struct {
	Time time.Time `json:"time"`
	// CPUs is the number of cores in use.
	CPUs        *float64   `json:"cpus"`
	MemoryBytes *int64     `json:"memoryBytes"`
	GPUs        []GPUUsage `json:"gpus,omitempty"`
}

// GPUUsage is one sample of one device.
type GPUUsage struct {
	ID               string   `json:"id"`
	Percent          *float64 `json:"percent"`
	MemoryBytes      *int64   `json:"memoryBytes"`
	MemoryTotalBytes *int64   `json:"memoryTotalBytes"`
}

// Point is one value of a training curve.
type Point struct {
	Time time.Time `json:"time"`
	// Step is the step or epoch on the same log line, or else the count of values so far.
	Step  float64 `json:"step"`
	Value float64 `json:"value"`
}

// Range is the lowest and the highest of all the values of a training curve, even of those that thinning left out.
type Range struct {
	Min float64 `json:"min"`
	Max float64 `json:"max"`
}

// Check is the outcome of one test of a target's set-up.
type Check struct {
	Name    string     `json:"name"`
	Level   CheckLevel `json:"level"`
	Message string     `json:"message"`
	Fix     string     `json:"fix,omitempty"`
}

// CheckLevel is how a Check went.
type CheckLevel string

// The levels of a Check.
const (
	CheckOK      CheckLevel = "ok"
	CheckWarning CheckLevel = "warning"
	CheckFailed  CheckLevel = "failed"
)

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
