package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/job"
)

// GPUBusy says how much use by other programs makes a GPU busy.
type GPUBusy struct {
	// Memory is how much of a GPU's memory they may hold together while it counts as free. The default is 1Gi.
	Memory *job.Bytes `json:"memory,omitempty"`
	// Percent is how much of the time it may work for them while it counts as free. The default is 50.
	Percent *float64 `json:"percent,omitempty"`
	// Never hands out GPUs without looking at other programs.
	Never bool `json:"never,omitempty"`
}

// A desktop's programs, such as a browser or a screen-sharing service, each keep a compute context of some hundred MiB.
const (
	defaultBusyMemory  = job.GiB
	defaultBusyPercent = 50.0
)

// bystanders stay on a GPU whether or not anything computes.
var bystanders = []string{"nvidia-cuda-mps-server", "Xorg", "Xwayland"}

// Program is another program on a busy GPU.
type Program struct {
	GPU int
	gpu.Program
}

func (p Program) String() string {
	if p.PID == 0 {
		return filepath.Base(p.Name)
	}
	return fmt.Sprintf("%s (pid %d)", filepath.Base(p.Name), p.PID)
}

// Excess says which limits the programs on a GPU have crossed.
type Excess struct {
	GPU int
	// Percent and MemoryBytes are set if they are over their limits.
	Percent     *float64
	MemoryBytes *int64
	// With either of these, no limit would make the GPU free.
	Exclusive, Unmeasured bool
}

// MemoryLimit returns Memory or its default.
func (b GPUBusy) MemoryLimit() int64 { return int64(*cmp.Or(b.Memory, new(defaultBusyMemory))) }

// PercentLimit returns Percent or its default.
func (b GPUBusy) PercentLimit() float64 { return *cmp.Or(b.Percent, new(defaultBusyPercent)) }

// Others is what programs outside stint do on the GPUs.
type Others struct {
	// Busy are the devices that they use, and Programs are those on them.
	Busy     policy.Devices
	Programs []Program
	// Excesses has an entry for each busy GPU.
	Excesses []Excess
	// Unlisted are the busy devices that have a program which the driver does not list.
	Unlisted policy.Devices
	// Unknown are the devices whose use cannot be read, and Err says why.
	Unknown policy.Devices
	Err     error
}

// Taken returns the devices that must not be handed out now.
func (o Others) Taken() policy.Devices { return o.Busy | o.Unknown }

// Watched reports whether the driver must be asked before a GPU is handed out.
func (m *Machine) Watched() bool { return len(m.Found) > 0 }

// Depth returns how much a survey must find out for [Machine.OthersIn].
func (m *Machine) Depth() gpu.Depth {
	if m.Settings.GPUBusy.Never {
		return gpu.DevicesOnly
	}
	return gpu.WithPrograms
}

// Look asks the driver again, brings Found up to date, and returns what runs on the GPUs that no job holds.
func (m *Machine) Look(ctx context.Context, held policy.Devices) Others {
	ctx, cancel := context.WithTimeout(ctx, DriverTime)
	defer cancel()
	survey, err := m.Survey(ctx, m.Depth())
	if err == nil && len(survey.Devices) == 0 {
		err = errNoneListed
	}
	switch {
	case err == nil:
		m.Found = survey.Devices
		return m.OthersIn(survey, held)
	case m.Settings.GPUBusy.Never:
		return Others{}
	}
	return Others{Unknown: m.Offered(), Err: err}
}

var errNoneListed = errors.New("the driver no longer lists any GPU")

// OthersIn judges a survey of the devices in Found.
func (m *Machine) OthersIn(survey *gpu.Survey, held policy.Devices) (others Others) {
	if m.Settings.GPUBusy.Never {
		return others
	}
	for index, use := range survey.Uses {
		// The driver does not say on which of a GPU's instances a program runs.
		devices := m.Offered() & (policy.Device(index) | m.where(func(d gpu.Device) bool { return d.Instance && d.Parent == index }))
		programs := slices.DeleteFunc(slices.Clone(use.Programs), func(p gpu.Program) bool { return slices.Contains(bystanders, filepath.Base(p.Name)) })
		hidden := m.unlisted(use)
		programs = append(programs, hidden...)
		excess := m.Settings.GPUBusy.excess(use, programs)
		switch {
		case devices == 0:
		case use.Err != nil:
			others.Unknown |= devices
			others.Err = use.Err
		case devices&held == 0 && excess != Excess{}:
			others.Busy |= devices
			excess.GPU = index
			others.Excesses = append(others.Excesses, excess)
			if len(hidden) > 0 {
				others.Unlisted |= devices
			}
			for _, p := range programs {
				others.Programs = append(others.Programs, Program{index, p})
			}
		}
	}
	return others
}

// unlisted returns a program that stands for the memory which no listed one holds, if that is too much to be the driver's
// or a desktop's. NVIDIA's driver may leave out the processes of another PID namespace. AMD's lists them all.
func (m *Machine) unlisted(use gpu.Use) []gpu.Program {
	listed, known := memoryOf(use.Programs)
	if m.GPUVendor() == gpu.AMD || use.MemoryBytes == nil || !known {
		return nil
	}
	total := *cmp.Or(use.MemoryTotal, new(int64))
	// Older drivers count what they reserve as used, which is most on a virtual GPU.
	allowed := max(total/10, int64(job.GiB))
	switch {
	case use.Display || m.Root.IsWSL():
		allowed = max(total/2, int64(job.GiB))
	case m.Settings.GPUBusy.works(use):
		// Work alone is no sign: nvidia-smi(1) says that an idle GPU shows some while its ECC memory is scrubbed.
		allowed = int64(512 * job.MiB)
	}
	rest := *use.MemoryBytes - listed
	if rest <= allowed {
		return nil
	}
	return []gpu.Program{{Name: "an unlisted program", MemoryBytes: &rest}}
}

func memoryOf(programs []gpu.Program) (total int64, known bool) {
	for _, p := range programs {
		if p.MemoryBytes == nil {
			return 0, false
		}
		total += *p.MemoryBytes
	}
	return total, true
}

func (b GPUBusy) works(use gpu.Use) bool {
	return use.Percent != nil && *use.Percent > b.PercentLimit()
}

func (b GPUBusy) excess(use gpu.Use, programs []gpu.Program) (e Excess) {
	if len(programs) == 0 {
		return e
	}
	e.Exclusive = use.Exclusive
	if b.works(use) {
		e.Percent = use.Percent
	}
	total, known := memoryOf(programs)
	held := &total
	if !known {
		held = use.MemoryBytes // under WSL the driver knows only the memory of the whole GPU
	}
	if held == nil {
		e.Unmeasured = true
	} else if *held > b.MemoryLimit() || b.MemoryLimit() == 0 {
		e.MemoryBytes = held
	}
	return e
}
