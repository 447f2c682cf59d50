// Package machines chooses among the machine types that a cloud service offers.
package machines

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stintml/stint/job"
)

// Type is an AWS instance type or an OCI shape.
type Type struct {
	Name      string
	CPUs      int
	MemoryGiB int
	GPUs      int
	GPUType   string
	// DiskGB, in decimal gigabytes, is 0 for a type that takes a volume of any size.
	DiskGB int
}

// Holds reports whether one such machine has all that r asks for.
func (t Type) Holds(r job.Resources) bool {
	rightGPU := r.GPUType == "" || strings.EqualFold(r.GPUType, t.GPUType)
	enoughDisk := t.DiskGB == 0 || job.Bytes(t.DiskGB)*1e9 >= r.Disk
	return rightGPU && enoughDisk && float64(t.CPUs) >= r.CPUs && job.Bytes(t.MemoryGiB)*job.GiB >= r.Memory && t.GPUs >= r.GPUs
}

func (t Type) String() string {
	text := fmt.Sprintf("%s (%d CPUs, %d GiB", t.Name, t.CPUs, t.MemoryGiB)
	if t.GPUs > 0 {
		text += fmt.Sprintf(", %d x %s", t.GPUs, t.GPUType)
	}
	if t.DiskGB > 0 {
		text += fmt.Sprintf(", %d GB of disk", t.DiskGB)
	}
	return text + ")"
}

// Catalog lists machine types. Those of one GPU type go from the cheapest to the largest.
type Catalog []Type

// Named returns the type of that name, if the catalog has it.
func (c Catalog) Named(name string) (Type, bool) {
	i := slices.IndexFunc(c, func(t Type) bool { return t.Name == name })
	if i < 0 {
		return Type{}, false
	}
	return c[i], true
}

// Smallest returns the first type that holds r and has its GPU type, or no GPU if r names none.
func (c Catalog) Smallest(r job.Resources) (Type, error) {
	var largest Type
	var gpuTypes []string
	for _, t := range c {
		if strings.EqualFold(t.GPUType, r.GPUType) {
			if t.Holds(r) {
				return t, nil
			}
			largest = t
		}
		if t.GPUs > 0 && !slices.Contains(gpuTypes, t.GPUType) {
			gpuTypes = append(gpuTypes, t.GPUType)
		}
	}
	if largest.Name == "" {
		return Type{}, job.Errorf(job.ErrInvalid, "unknown GPU type %q: use one of %s, or name an --instance-type", r.GPUType, strings.Join(gpuTypes, ", "))
	}
	return Type{}, job.Errorf(job.ErrInvalid, "cannot fit: the largest such machine is %s; use more --nodes, another --gpu-type or an --instance-type", largest)
}
