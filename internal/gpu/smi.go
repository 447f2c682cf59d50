package gpu

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// This file reads what nvidia-smi prints.

// SMI is the name of NVIDIA's tool.
const SMI = "nvidia-smi"

// FindSMI returns the path of nvidia-smi, or "". WSL keeps it in a folder that is not on every PATH.
func (r Root) FindSMI(lookPath func(string) string) string {
	if path := lookPath(SMI); path != "" {
		return path
	}
	return lookPath(r.path("usr/lib/wsl/lib", SMI))
}

// CSV is the flag for the format that [Rows] reads.
const CSV = "--format=csv,noheader,nounits"

// Rows splits the lines that have n fields. The last field may contain commas.
func Rows(output string, n int) (rows [][]string) {
	for line := range strings.Lines(output) {
		if fields := strings.SplitN(line, ",", n); len(fields) == n {
			for i := range fields {
				fields[i] = strings.TrimSpace(fields[i])
			}
			rows = append(rows, fields)
		}
	}
	return rows
}

// Figure is nil for [N/A], [Not Supported], [Insufficient Permissions] and the like.
func Figure(text string) *float64 {
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || !(value >= 0 && value <= math.MaxUint32) {
		return nil
	}
	return &value
}

// Mebibytes returns a [Figure] of memory in bytes.
func Mebibytes(text string) *int64 {
	if value := Figure(text); value != nil {
		return new(int64(*value * (1 << 20)))
	}
	return nil
}

// NVML's words for a device that cannot be used.
const (
	Lost       = "GPU is lost"
	NeedsReset = "GPU requires reset"
	offTheBus  = "fallen off the bus"
	NoHandle   = "Unable to determine the device handle for "
)

// Fault returns [Lost] or [NeedsReset] if a line of nvidia-smi or of an NVML library says so, and otherwise "".
func Fault(line string) string {
	switch {
	case strings.Contains(line, Lost):
		return Lost
	case strings.Contains(line, NeedsReset):
		return NeedsReset
	case strings.Contains(line, offTheBus), strings.Contains(line, NoHandle) && strings.Contains(line, "Unknown Error"):
		return Lost
	}
	return ""
}

// After NoHandle comes a PCI address or, from newer drivers, an index.
var noHandleFor = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(NoHandle + `(?i:GPU) ?([0-9A-Fa-f]+:[0-9A-Fa-f]+:[0-9A-Fa-f]+\.\d|\d+\b)`)
})

// Unreachable returns the index or PCI address of the device that a line says nvidia-smi cannot reach, or "".
func Unreachable(line string) string {
	if match := noHandleFor().FindStringSubmatch(line); match != nil {
		return match[1]
	}
	return ""
}

func parseIndex(text string) (index int, ok bool) {
	index, err := strconv.Atoi(text)
	return index, err == nil && index >= 0 && index < MaxDevices
}

const leftOut = "nvidia-smi leaves it out"

// broken names the GPU in its advice, since a reset with no -i is of all GPUs.
func broken(index int, problem string) Device {
	return Device{Problem: problem, Fix: "reset it with `sudo nvidia-smi --gpu-reset -i " + strconv.Itoa(index) +
		"` or restart the machine, and look for its Xid in the kernel's log"}
}

// place puts a device in a list, and marks those that are missing before it.
func place(devices []Device, index int, d Device) []Device {
	for len(devices) <= index {
		devices = append(devices, broken(len(devices), leftOut))
	}
	devices[index] = d
	return devices
}

// parseDevices reads the answer to listQuery. A GPU that it cannot list keeps its place, and has a problem.
// One that is named only by its address is left out, unless a gap in the indexes shows its place.
func parseDevices(output string) (devices []Device) {
	// A complaint may come on another stream than the rows, so its place in the output says nothing.
	var unnumbered []string
	for line := range strings.Lines(output) {
		if name := Unreachable(line); name != "" {
			if index, ok := parseIndex(name); ok {
				devices = place(devices, index, unreachable(index, line))
			} else {
				unnumbered = append(unnumbered, line)
			}
		} else if row := Rows(line, 3); row != nil {
			if index, ok := parseIndex(row[0][0]); ok {
				devices = place(devices, index, listed(index, row[0][1], row[0][2]))
			}
		}
	}
	for index, d := range devices {
		if d.Problem == leftOut && len(unnumbered) > 0 {
			devices[index] = unreachable(index, unnumbered[0])
			unnumbered = unnumbered[1:]
		}
	}
	return devices
}

// addressComplaint returns the first line that names an unreachable GPU by its PCI address alone, or "".
func addressComplaint(output string) string {
	for line := range strings.Lines(output) {
		if strings.Contains(Unreachable(line), ":") {
			return line
		}
	}
	return ""
}

func unreachable(index int, line string) Device {
	if fault := Fault(line); fault != "" {
		return broken(index, fault)
	}
	d := broken(index, "nvidia-smi cannot reach it: "+strings.TrimSpace(line[strings.LastIndex(line, ":")+1:]))
	if strings.Contains(line, "Insufficient Permissions") {
		d.Fix = "make its /dev/nvidia file readable and writable by you"
	}
	return d
}

func listed(index int, uuid, name string) Device {
	if fault := Fault(uuid + " " + name); fault != "" {
		return broken(index, fault)
	}
	if strings.HasPrefix(uuid, "[") && strings.Contains(uuid, "Error") {
		return broken(index, "nvidia-smi gives "+uuid+" for it")
	}
	// What is not known stands in brackets.
	if strings.HasPrefix(uuid, "[") {
		uuid = ""
	}
	if strings.HasPrefix(name, "[") {
		name = "NVIDIA GPU"
	}
	return Device{UUID: uuid, Name: name}
}

var treeLine = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:GPU (\d+): (.*)|\s+MIG (\S+)\s+Device\s+\d+:) \(UUID: ([^)\s]+)\)`)
})

// parseTree reads the answer to `nvidia-smi -L`, and returns the GPUs and their MIG instances.
func parseTree(output string) (gpus, instances []Device) {
	var rows strings.Builder
	parent, parentName := -1, ""
	for line := range strings.Lines(output) {
		match := treeLine().FindStringSubmatch(line)
		switch {
		case Unreachable(line) != "":
			rows.WriteString(line + "\n")
		case match == nil:
		case match[1] != "":
			rows.WriteString(match[1] + "," + match[4] + "," + match[2] + "\n")
			parent, parentName = -1, match[2]
			if index, ok := parseIndex(match[1]); ok {
				parent = index
			}
		case parent >= 0:
			instances = append(instances, Device{UUID: match[4], Name: parentName + " MIG " + match[3], Instance: true, Parent: parent})
		}
	}
	return parseDevices(rows.String()), instances
}

// parsePrograms reads the answer to programsQuery, and returns the programs on one GPU.
func parsePrograms(output, uuid string) (programs []Program) {
	for _, row := range Rows(output, 4) {
		if row[0] == uuid {
			pid, _ := strconv.Atoi(row[1])
			programs = append(programs, Program{PID: pid, MemoryBytes: Mebibytes(row[2]), Name: row[3]})
		}
	}
	return programs
}
