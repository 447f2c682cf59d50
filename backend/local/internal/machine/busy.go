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

// Others is what programs outside stint do on the GPUs.
type Others struct {
	// Busy are the devices that they use, and Programs are those on them.
	Busy     policy.Devices
	Programs []Program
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
		switch {
		case devices == 0:
		case use.Err != nil:
			others.Unknown |= devices
			others.Err = use.Err
		case devices&held == 0 && m.Settings.GPUBusy.exceededBy(use, programs):
			others.Busy |= devices
			for _, p := range programs {
				others.Programs = append(others.Programs, Program{index, p})
			}
		}
	}
	return others
}

func (b GPUBusy) exceededBy(use gpu.Use, programs []gpu.Program) bool {
	if len(programs) == 0 {
		return false
	}
	if use.Exclusive || use.Percent != nil && *use.Percent > *cmp.Or(b.Percent, new(defaultBusyPercent)) {
		return true
	}
	limit := int64(*cmp.Or(b.Memory, new(defaultBusyMemory)))
	var total int64
	for _, p := range programs {
		// Under WSL the driver knows only the memory of the whole GPU.
		if p.MemoryBytes == nil {
			return use.MemoryBytes == nil || *use.MemoryBytes > limit
		}
		total += *p.MemoryBytes
	}
	return total > limit || limit == 0
}
