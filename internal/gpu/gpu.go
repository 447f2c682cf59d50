// Package gpu finds a machine's GPUs and what runs on them, and knows the variables that give some of them to a program.
// NVIDIA's are read through nvidia-smi. AMD's are read from the files of the kernel's driver, so no ROCm tool is needed.
package gpu

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
)

// Vendor is a maker of GPUs.
type Vendor string

// The vendors.
const (
	NVIDIA Vendor = "nvidia"
	AMD    Vendor = "amd"
)

// VendorVariable is how the local scheduler tells an agent whose GPUs it has chosen.
const VendorVariable = "STINT_GPU_VENDOR"

// MaxDevices is the most devices that are listed.
const MaxDevices = 64

// Device is a GPU, or a MIG instance of one. Its index is its place in a list, in which instances follow all the GPUs.
type Device struct {
	UUID string `json:"uuid"`
	Name string `json:"name"`
	// Problem is why no job can use it, and Fix is what to do about that.
	Problem string `json:"problem,omitempty"`
	Fix     string `json:"fix,omitempty"`
	// Split marks a GPU in MIG mode, of which only the instances compute.
	Split bool `json:"split,omitempty"`
	// Instance marks a MIG instance, and Parent is the index of its GPU.
	Instance bool `json:"instance,omitempty"`
	Parent   int  `json:"parent,omitempty"`
	// Integrated marks an AMD GPU that is part of the processor.
	Integrated bool `json:"integrated,omitempty"`
}

// Use is what runs on a GPU. A figure that the driver does not give is nil.
type Use struct {
	Percent                  *float64
	MemoryBytes, MemoryTotal *int64
	// Exclusive means that the GPU takes only one process at a time.
	Exclusive bool
	// Display means that it drives a screen.
	Display  bool
	Programs []Program
	// Err is why Programs is not known.
	Err error
}

// Program is a process that computes on a GPU.
type Program struct {
	// PID is 0 for a process that is hidden inside a container.
	PID         int
	Name        string
	MemoryBytes *int64
}

// Survey is what a driver said at one moment.
type Survey struct {
	Devices []Device
	// Uses has an entry for each device. That of a MIG instance is empty, since the driver counts its programs as its GPU's.
	Uses []Use
	// Blind means that the driver cannot list programs at all.
	Blind bool
	// Warnings are the driver's remarks on devices that still work.
	Warnings []string
}

func (s *Survey) add(d Device, u Use) {
	if len(s.Devices) < MaxDevices {
		s.Devices = append(s.Devices, d)
		s.Uses = append(s.Uses, u)
	}
}

// Source says where to ask about a machine's GPUs. It can be stored for a process that has another environment.
type Source struct {
	// Vendor is NVIDIA if it is empty.
	Vendor Vendor `json:"vendor,omitempty"`
	// Program is the path of nvidia-smi, or of rocminfo where AMD's driver has no files.
	Program string `json:"smi,omitempty"`
	Root    Root   `json:"root,omitempty"`
}

// Depth says how much a survey finds out.
type Depth int

// The depths.
const (
	DevicesOnly Depth = iota
	WithPrograms
)

// Survey asks the driver. It returns when ctx ends, even if the driver hangs.
func (s Source) Survey(ctx context.Context, depth Depth) (*Survey, error) {
	switch {
	case s.Vendor != AMD:
		return surveyNVIDIA(ctx, s.Program, depth)
	case s.Program != "":
		return surveyROCmInfo(ctx, s.Program)
	}
	return s.Root.SurveyAMD(ctx, depth)
}

// ErrNoDriver means that the machine shows no sign of a GPU.
var ErrNoDriver = errors.New("nvidia-smi is not on PATH, and AMD's driver is not loaded")

// Find looks for the GPUs of a vendor. With none named it takes NVIDIA's, and otherwise AMD's.
// If a driver is there and fails, its source is returned with the error.
func Find(ctx context.Context, vendor Vendor, depth Depth) (Source, *Survey, error) {
	root := OwnRoot()
	var source Source
	var survey *Survey
	err := ErrNoDriver
	if smi := root.FindSMI(lookPath); smi != "" && vendor != AMD {
		source = Source{Program: smi, Root: root}
		survey, err = source.Survey(ctx, depth)
	}
	amd, hasAMD := root.amdSource()
	if err == nil || vendor == NVIDIA || !hasAMD {
		return source, survey, err
	}
	amdSurvey, amdErr := amd.Survey(ctx, depth)
	// The graphics in a processor are no substitute for an NVIDIA card whose driver is broken.
	hasCard := amdErr == nil && slices.ContainsFunc(amdSurvey.Devices, func(d Device) bool { return !d.Integrated })
	if errors.Is(err, ErrNoDriver) || hasCard && isAbsent(err) {
		return amd, amdSurvey, amdErr
	}
	return source, nil, err
}

// RootVariable names a folder that tests put in the place of / for the drivers' files.
const RootVariable = "STINT_GPU_ROOT"

// Root is the folder that holds dev, sys and proc. The empty one is /.
type Root string

// OwnRoot returns the root for this process.
func OwnRoot() Root { return Root(os.Getenv(RootVariable)) }

func (r Root) path(names ...string) string {
	return filepath.Join(cmp.Or(string(r), "/"), filepath.Join(names...))
}

func (r Root) has(name string) bool {
	_, err := os.Stat(r.path(name))
	return err == nil
}

// IsWSL reports whether the GPUs are those of a Windows host.
func (r Root) IsWSL() bool { return r.has("dev/dxg") }

// Vendor tells from the device files whose GPUs a job on this node would get.
func (r Root) Vendor() Vendor {
	if r.has(kfdDevice) && !r.has("dev/nvidiactl") {
		return AMD
	}
	return NVIDIA
}
