// Package machines chooses among the machine types that a cloud service offers.
package machines

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/base/words"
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
func (t Type) Holds(r job.Resources) bool { return t.Lacks(r) == "" }

// Lacks names what r asks for beyond one such machine, or is empty.
func (t Type) Lacks(r job.Resources) string {
	var lacks []string
	if t.GPUs < r.GPUs {
		lacks = append(lacks, words.Count(r.GPUs, "GPU"))
	}
	if r.GPUType != "" && !strings.EqualFold(r.GPUType, t.GPUType) {
		lacks = append(lacks, "the GPU type "+r.GPUType)
	}
	if float64(t.CPUs) < r.CPUs {
		lacks = append(lacks, fmt.Sprintf("%v CPUs", r.CPUs))
	}
	if job.Bytes(t.MemoryGiB)*job.GiB < r.Memory {
		lacks = append(lacks, fmt.Sprintf("%d GiB of memory", (r.Memory+job.GiB-1)/job.GiB))
	}
	if t.DiskGB > 0 && int64(t.DiskGB) < DecimalGB(r.Disk) {
		lacks = append(lacks, fmt.Sprintf("%d GB of disk (%s)", DecimalGB(r.Disk), r.Disk))
	}
	return strings.Join(lacks, " and ")
}

// DecimalGB returns a size in the unit of [Type.DiskGB], rounded up.
func DecimalGB(size job.Bytes) int64 { return int64((size + 1e9 - 1) / 1e9) }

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
	return Type{}, job.Errorf(job.ErrInvalid, "cannot fit: the job asks for %s, and the largest such machine is %s; use more --nodes, another --gpu-type or an --instance-type",
		largest.Lacks(r), largest)
}
