// Package hardware tells a fault of a GPU from a bug in the job. It reads the job's log, nvidia-smi
// and the kernel's log. The texts and numbers that it looks for are NVIDIA's, and docs/faults.md lists them.
package hardware

import (
	"slices"
	"strconv"
	"strings"
)

// Finding is one piece of evidence of a fault.
type Finding struct {
	// Evidence is made of NVIDIA's fixed texts and numbers. It quotes nothing else, since a log may hold secrets.
	Evidence string
	// Device is the GPU's index, UUID or PCI address, if the evidence has one.
	Device string
	// Node is where the fault is, if the evidence is of several nodes and shows which.
	Node string
	// Suspects are the nodes that it may be on, the likeliest first, if Node is not known.
	Suspects []string
}

// GPU is a device as nvidia-smi lists it.
type GPU struct {
	Index, UUID, Bus string
	// Uncorrected counts the ECC errors that could not be corrected since the driver was loaded.
	Uncorrected int
	// Broken is why no job should use the device, or "".
	Broken string
}

// Is reports whether id is the device's index, the start of its UUID or its PCI address.
func (g GPU) Is(id string) bool {
	if strings.HasPrefix(id, "GPU-") {
		return strings.HasPrefix(g.UUID, id)
	}
	bus := busKey(id)
	return id != "" && (id == g.Index || bus != "" && bus == busKey(g.Bus))
}

// busKey makes PCI addresses comparable: nvidia-smi writes 00000000:3B:00.0 for the kernel's 0000:3b:00.
func busKey(address string) string {
	address, _, _ = strings.Cut(strings.ToLower(address), ".")
	domain, rest, _ := strings.Cut(address, ":")
	number, err := strconv.ParseUint(domain, 16, 32)
	if err != nil || !strings.Contains(rest, ":") {
		return ""
	}
	return strconv.FormatUint(number, 16) + ":" + rest
}

func find(gpus []GPU, id string) (GPU, bool) {
	i := slices.IndexFunc(gpus, func(g GPU) bool { return g.Is(id) })
	if i < 0 {
		return GPU{}, false
	}
	return gpus[i], true
}
