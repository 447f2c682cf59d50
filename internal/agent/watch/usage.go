package watch

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/job"
)

// Meter measures the CPU and memory use of a changing set of processes.
type Meter struct {
	since time.Time
	last  map[proc.ID]proc.Info
}

// NewMeter returns a Meter for processes that start from now on.
func NewMeter() *Meter { return &Meter{since: time.Now()} }

// Sample returns the use since the last sample. Memory is the sum of the resident sizes.
func (m *Meter) Sample(processes []proc.Info) job.Usage {
	usage := job.Usage{Time: time.Now()}
	if !proc.ReportsUsage || len(processes) == 0 {
		return usage
	}
	var cpu time.Duration
	var memory int64
	current := make(map[proc.ID]proc.Info, len(processes))
	running := make(map[int]bool, len(processes))
	for _, p := range processes {
		cpu += p.CPU - m.last[p.ID()].CPU
		memory += p.Resident
		current[p.ID()] = p
		running[p.PID] = true
	}
	// The whole time of a process that ended has passed to the ancestor that
	// waited for it, though part of it was counted before.
	parents := make(map[int]int, len(m.last))
	for _, p := range m.last {
		parents[p.PID] = p.Parent
	}
	for id, p := range m.last {
		if _, alive := current[id]; alive {
			continue
		}
		for ancestor, depth := p.Parent, 0; ancestor != 0 && depth < len(parents); ancestor, depth = parents[ancestor], depth+1 {
			if running[ancestor] {
				cpu -= p.CPU
				break
			}
		}
	}
	usage.CPUs = new(max(0, cpu.Seconds()/usage.Time.Sub(m.since).Seconds()))
	usage.MemoryBytes = &memory
	m.since = usage.Time
	m.last = current
	return usage
}

// GPUQuery returns the command whose output [ParseGPUs] reads.
func GPUQuery() []string {
	return []string{"nvidia-smi", "--query-gpu=index,uuid,utilization.gpu,memory.used,memory.total", "--format=csv,noheader,nounits"}
}

// ParseGPUs returns the use of the devices that held names, by index or by the
// start of a UUID as CUDA_VISIBLE_DEVICES does, or of all devices if held is nil.
// A held device that the output lacks has no figures.
func ParseGPUs(output string, held []string) []job.GPUUsage {
	var gpus []job.GPUUsage
	for _, id := range held {
		gpus = append(gpus, job.GPUUsage{ID: id})
	}
	for _, fields := range gpu.Rows(output, 5) {
		if _, err := strconv.Atoi(fields[0]); err != nil {
			continue
		}
		usage := job.GPUUsage{ID: fields[0], Percent: gpu.Figure(fields[2]), MemoryBytes: gpu.Mebibytes(fields[3]), MemoryTotalBytes: gpu.Mebibytes(fields[4])}
		names := func(id string) bool { return namesGPU(id, fields[0], fields[1]) }
		if held == nil {
			gpus = append(gpus, usage)
		} else if i := slices.IndexFunc(held, names); i >= 0 {
			usage.ID = held[i]
			gpus[i] = usage
		}
	}
	return gpus
}

// CountOOMKills returns the number of out-of-memory kills in this process's control group, or 0 if that cannot be read.
func CountOOMKills() int {
	groups, _ := os.ReadFile("/proc/self/cgroup")
	return oomKillsIn("/sys/fs/cgroup", string(groups))
}

func oomKillsIn(mount, groups string) int {
	for line := range strings.Lines(groups) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		var base, file string
		switch {
		case len(fields) < 3:
			continue
		case fields[1] == "":
			base = mount
			file = "memory.events"
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			base = path.Join(mount, "memory")
			file = "memory.oom_control"
		default:
			continue
		}
		// Use the nearest group that tracks memory. A container sees its own group at the top.
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			if data, err := os.ReadFile(path.Join(base, group, file)); err == nil {
				_, rest, _ := strings.Cut("\n"+string(data), "\noom_kill ")
				number, _, _ := strings.Cut(rest, "\n")
				count, _ := strconv.Atoi(number)
				return count
			}
			if group == "/" {
				break
			}
		}
	}
	return 0
}
