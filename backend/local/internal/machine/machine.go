// Package machine describes what the local machine has to give: its settings, cores, memory and GPUs.
package machine

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/job"
)

// Default is the name of the queue, and of the share, of a job that names none.
const Default = "default"

const defaultHalfLife = 6 * time.Hour

// Settings are those of a local target.
type Settings struct {
	// Slots is how many jobs run at once. The default is the number of cores.
	Slots int `json:"slots,omitempty"`
	// CPUs is how many cores jobs may ask for together. The default is all.
	CPUs float64 `json:"cpus,omitempty"`
	// Memory is how much memory jobs may ask for together. The default is all.
	Memory job.Bytes `json:"memory,omitempty"`
	// GPUs is how many GPUs are handed out. The default is all that the driver finds.
	GPUs *int `json:"gpus,omitempty"`
	// GPUVendor is nvidia or amd. The default is nvidia if the machine has such a GPU.
	GPUVendor gpu.Vendor `json:"gpuVendor,omitempty"`
	// GPUBusy says how much use by other programs keeps a GPU from being handed out.
	GPUBusy GPUBusy `json:"gpuBusy,omitzero"`
	// Preemption lets a job stop others of lower priority.
	Preemption bool `json:"preemption,omitempty"`
	// Queues declares the named queues. With none, any name will do.
	Queues map[string]policy.Queue `json:"queues,omitempty"`
	// Shares declares the fair-share accounts. With none, any name will do.
	Shares map[string]policy.Share `json:"shares,omitempty"`
	// HalfLife is the time after which a share's past use counts half. The default is 6h.
	HalfLife job.Duration `json:"halfLife,omitempty"`
	// Container is docker or podman. The default is the first that works.
	Container string `json:"container,omitempty"`
}

// Validate refuses settings that make no sense.
func (s *Settings) Validate() error {
	bad := func(format string, args ...any) error { return job.Errorf(job.ErrInvalid, format, args...) }
	switch {
	case s.Slots < 0:
		return bad("slots is %d: give 1 or more, or leave it out for one a core", s.Slots)
	case !(s.CPUs >= 0 && s.CPUs <= 1e6):
		return bad("cpus is %v: give a number of cores, or leave it out for all", s.CPUs)
	case s.GPUs != nil && (*s.GPUs < 0 || *s.GPUs > policy.MaxDevices):
		return bad("gpus is %d: give 0 to %d, or leave it out for all that the driver finds", *s.GPUs, policy.MaxDevices)
	case s.GPUVendor != "" && s.GPUVendor != gpu.NVIDIA && s.GPUVendor != gpu.AMD:
		return bad("gpuVendor is %q: give nvidia or amd", s.GPUVendor)
	case s.GPUBusy.Percent != nil && !(*s.GPUBusy.Percent >= 0 && *s.GPUBusy.Percent <= 100):
		return bad("gpuBusy.percent is %v: give 0 to 100", *s.GPUBusy.Percent)
	case s.Container != "" && s.Container != "docker" && s.Container != "podman":
		return bad("container is %q: give docker or podman", s.Container)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Queues)) {
		if q := s.Queues[name]; q.Slots < 0 || q.GPUs < 0 {
			return bad("queue %q has a negative cap: give 1 or more, or leave it out for none", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Shares)) {
		share := s.Shares[name]
		validWeight := share.Weight >= 0 && share.Weight <= 1e9
		if !validWeight || share.Quota < 0 {
			return bad("share %q needs a weight above 0 and a quota of 0 or more GPUs", name)
		}
	}
	return nil
}

// Machine is the settings and the GPUs that were found. Commands store it for
// the scheduler, which reads no configuration and does not have the user's PATH.
type Machine struct {
	Settings Settings `json:"settings"`
	// Source is the driver, and Found what it listed.
	gpu.Source
	Found []gpu.Device `json:"found,omitempty"`
}

// Config returns the machine as the policy sees it.
func (m *Machine) Config() policy.Config {
	s := &m.Settings
	return policy.Config{
		Slots:      cmp.Or(s.Slots, runtime.NumCPU()),
		MilliCPUs:  cmp.Or(MilliCPUs(s.CPUs), int64(runtime.NumCPU())*1000),
		Memory:     cmp.Or(int64(s.Memory), memory()),
		GPUs:       m.Offered(),
		Queues:     s.Queues,
		Shares:     s.Shares,
		Preemption: s.Preemption,
		HalfLife:   cmp.Or(s.HalfLife.Std(), defaultHalfLife),
	}
}

// MilliCPUs returns a number of cores in thousandths.
func MilliCPUs(cpus float64) int64 { return int64(math.Round(min(cpus, 1e9) * 1000)) }

// Equal compares settings as they are stored, so an empty map equals none.
func (s Settings) Equal(other Settings) bool {
	ours, _ := json.Marshal(s) // plain data
	theirs, _ := json.Marshal(other)
	return bytes.Equal(ours, theirs)
}

// Disk describes the file system that holds a folder.
type Disk struct {
	// Dir is the folder or, if that does not exist yet, the nearest one above it that does.
	Dir  string
	Free int64
	// Network names its type if it is shared between machines.
	Network string
}

// DiskOf describes the file system that holds dir, or will hold it.
func DiskOf(dir string) (Disk, error) {
	var info unix.Statfs_t
	err := unix.Statfs(dir, &info)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return DiskOf(parent)
	}
	if err != nil {
		return Disk{Dir: dir}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return Disk{Dir: dir, Free: int64(info.Bavail * uint64(info.Bsize)), Network: networkName(&info)}, nil
}

// Allocate gives a file the disk space to grow to size, and does not change it.
func Allocate(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return allocate(file, size)
}
