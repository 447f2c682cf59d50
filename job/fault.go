package job

import "strings"

// Fault is what is known of the hardware that failed an attempt.
type Fault struct {
	// Node is empty if the job has several nodes and nothing says which of them failed.
	Node string `json:"node,omitempty"`
	// Suspects are the nodes that it may have been, the likeliest first, if Node is empty.
	Suspects []string `json:"suspects,omitempty"`
	// GPUs are the devices that the evidence names, or else all that the replica held.
	GPUs []string `json:"gpus,omitempty"`
	// Source is where the evidence was found.
	Source FaultSource `json:"source"`
	// Evidence is NVIDIA's name for what went wrong.
	Evidence string `json:"evidence"`
}

// FaultSource is where the evidence of a [Fault] was found.
type FaultSource string

// The sources of evidence.
const (
	// FaultInCheck is the check of the GPUs before the command starts.
	FaultInCheck FaultSource = "check"
	// FaultInDriver is nvidia-smi or the kernel's log, once the command has started.
	FaultInDriver FaultSource = "driver"
	// FaultInLog is the job's own output.
	FaultInLog FaultSource = "log"
	// FaultInHistory is an earlier attempt. A pod that is placed on its faulty node leaves without running the command.
	FaultInHistory FaultSource = "history"
)

// Place names the hardware, as in "GPU 1 of n7".
func (f *Fault) Place() string {
	switch {
	case f.Node == "" && len(f.Suspects) > 0:
		return "one of the job's nodes (perhaps " + strings.Join(f.Suspects, " or ") + ")"
	case f.Node == "":
		return "one of the job's nodes"
	case len(f.GPUs) == 0:
		return f.Node
	}
	return "GPU " + strings.Join(f.GPUs, " or ") + " of " + f.Node
}

// String says in a phrase what failed, and how that is known.
func (f *Fault) String() string {
	switch f.Source {
	case FaultInCheck:
		return f.Place() + " failed its check before the command started: " + f.Evidence
	case FaultInHistory:
		return f.Place() + " was left unused, since it has failed the job before: " + f.Evidence
	case FaultInDriver:
		return f.Place() + " failed, as the driver reports: " + f.Evidence
	}
	return f.Place() + " failed, as the log shows: " + f.Evidence
}
