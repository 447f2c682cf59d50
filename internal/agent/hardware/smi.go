package hardware

import (
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/gpu"
)

// Answer is what nvidia-smi printed, and its exit code. It is empty if nvidia-smi is missing or did not answer.
type Answer struct {
	Output string
	Code   int
}

const (
	// A GPU that needs a reset says so in place of its pstate.
	basicFields = "index,uuid,pci.bus_id,pstate,ecc.errors.uncorrected.volatile.total,retired_pages.pending"
	// Older drivers refuse a query that has these.
	remapFields = ",remapped_rows.pending,remapped_rows.failure"
	// badArgument is the exit code for that refusal.
	badArgument = 2
)

const (
	gpuLost    = gpu.Lost
	needsReset = gpu.NeedsReset
)

// faultCodes are the exit codes of nvidia-smi that blame a device. Those for a missing driver do not, and neither
// does 14, a corrupted infoROM, with which a GPU still computes.
var faultCodes = map[int]string{
	8:  "its power cables are not attached",
	10: "the kernel detected an interrupt issue",
	15: gpuLost,
}

// parseLost returns the fault that a line of nvidia-smi or of an NVML library reports, if any.
func parseLost(line string) (Finding, bool) {
	evidence := gpu.Fault(line)
	if evidence == "" {
		return Finding{}, false
	}
	return Finding{Evidence: evidence, Device: gpu.Unreachable(line)}, true
}

// parseAnswer returns the devices that nvidia-smi lists, and its complaints about those that it could not list.
func parseAnswer(answer Answer) (gpus []GPU, complaints []Finding) {
	for line := range strings.Lines(answer.Output) {
		if gpu, ok := parseRow(line); ok {
			gpus = append(gpus, gpu)
		} else if finding, ok := parseLost(line); ok {
			complaints = append(complaints, finding)
		}
	}
	if meaning := faultCodes[answer.Code]; meaning != "" && len(complaints) == 0 {
		complaints = append(complaints, Finding{Evidence: meaning})
	}
	return gpus, complaints
}

func parseRow(line string) (GPU, bool) {
	fields := strings.Split(line, ",")
	for i := range fields {
		fields[i] = strings.TrimSpace(fields[i])
	}
	if _, err := strconv.Atoi(fields[0]); err != nil || len(fields) <= strings.Count(basicFields, ",") {
		return GPU{}, false
	}
	isSet := func(i int) bool { return i < len(fields) && (fields[i] == "Yes" || fields[i] == "1") }
	repairPending, remapFailed := isSet(5) || isSet(6), isSet(7)
	gpu := GPU{Index: fields[0], UUID: fields[1], Bus: fields[2], Broken: firstIn(line, gpuLost, needsReset)}
	gpu.Uncorrected, _ = strconv.Atoi(fields[4]) // [N/A] without ECC
	switch {
	case gpu.Broken != "":
	case remapFailed:
		gpu.Broken = "row remapping has failed"
	case repairPending && gpu.Uncorrected > 0:
		gpu.Broken = "an uncorrectable ECC error awaits a reset"
	}
	return gpu, true
}
