package oci

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/job"
)

const (
	defaultShape   = "VM.Standard.E4.Flex"
	defaultGPUType = "a10"
	// The GB of memory for each OCPU of a flexible shape.
	defaultMemoryPerOCPU, maxMemoryPerOCPU = 16, 64
	// The limits on block storage, in GB.
	minDisk, maxDisk = 50, 10240
)

type gpuShape struct {
	gpuType, name string
	ocpus, memory float64
}

// gpuShapes go from smallest to largest within a type.
var gpuShapes = []gpuShape{
	{"a10", "VM.GPU.A10.1", 15, 240}, {"a10", "VM.GPU.A10.2", 30, 480}, {"a10", "BM.GPU.A10.4", 64, 1024},
	{"a100", "BM.GPU4.8", 64, 2048},
	{"a100-80gb", "BM.GPU.A100-v2.8", 64, 2048},
	{"h100", "BM.GPU.H100.8", 112, 2048},
	{"h200", "BM.GPU.H200.8", 112, 3072},
	{"l40s", "BM.GPU.L40S-NC.4", 112, 1024},
	{"p100", "VM.GPU2.1", 12, 72}, {"p100", "BM.GPU2.2", 28, 192},
	{"v100", "VM.GPU3.1", 6, 90}, {"v100", "VM.GPU3.2", 12, 180}, {"v100", "VM.GPU3.4", 24, 360}, {"v100", "BM.GPU3.8", 52, 768},
}

func (s gpuShape) holds(r job.Resources) bool {
	return r.GPUs <= gpusOf(s.name) && r.CPUs <= s.ocpus && gigabytes(r.Memory) <= s.memory
}

func (s gpuShape) String() string {
	return fmt.Sprintf("%s, with %d GPUs, %v OCPUs and %v GB", s.name, gpusOf(s.name), s.ocpus, s.memory)
}

// machine is what one node runs on. ocpus and memory are set for a flexible shape only.
type machine struct {
	shape         string
	ocpus, memory float64
	disk          int
}

// gpusOf reads the count that ends a GPU shape's name.
func gpusOf(shape string) int {
	if !strings.Contains(shape, ".GPU") {
		return 0
	}
	n, _ := strconv.Atoi(shape[strings.LastIndexByte(shape, '.')+1:])
	return n
}

// arch knows the Ampere and Grace shapes.
func (m machine) arch() string {
	if strings.Contains(m.shape, ".Standard.A") || strings.Contains(m.shape, ".GPU.GB") {
		return "arm64"
	}
	return "amd64"
}

func (m machine) config() *datascience.JobShapeConfigDetails {
	if m.ocpus == 0 {
		return nil
	}
	return &datascience.JobShapeConfigDetails{Ocpus: new(float32(m.ocpus)), MemoryInGBs: new(float32(m.memory))}
}

// gigabytes rounds up. OCI's GB is 1024 MB.
func gigabytes(size job.Bytes) float64 { return math.Ceil(float64(size) / float64(job.GiB)) }

func chooseMachine(r job.Resources, o job.OCI) (machine, error) {
	m := machine{shape: cmp.Or(r.InstanceType, o.Shape), disk: cmp.Or(o.BlockStorageGB, minDisk)}
	if r.Disk > 0 {
		m.disk = max(int(gigabytes(r.Disk)), minDisk)
	}
	if m.disk < minDisk || m.disk > maxDisk {
		return m, job.Errorf(job.ErrInvalid, "the disk is %d GB, and OCI's block storage is from %d to %d GB", m.disk, minDisk, maxDisk)
	}
	var err error
	switch {
	case r.InstanceType != "" && r.GPUType != "":
		return m, job.Errorf(job.ErrInvalid, "a shape has its own GPUs: give --instance-type or --gpu-type, not both")
	case r.GPUType != "" || r.GPUs > 0 && r.InstanceType == "" && gpusOf(m.shape) == 0:
		m.shape, err = smallestGPUShape(r)
		if err != nil {
			return m, err
		}
	case r.GPUs > gpusOf(m.shape):
		return m, job.Errorf(job.ErrInvalid, "%d GPUs asked, and shape %s has %d", r.GPUs, m.shape, gpusOf(m.shape))
	}
	m.shape = cmp.Or(m.shape, defaultShape)
	switch known := slices.IndexFunc(gpuShapes, func(s gpuShape) bool { return s.name == m.shape }); {
	case o.OCPUs < 0 || o.MemoryGB < 0:
		return m, job.Errorf(job.ErrInvalid, "oci.ocpus and oci.memoryGB cannot be negative")
	case strings.HasSuffix(m.shape, ".Flex"):
		err = m.sizeFlexibly(cmp.Or(math.Ceil(r.CPUs), o.OCPUs), cmp.Or(gigabytes(r.Memory), o.MemoryGB))
	case known >= 0 && !gpuShapes[known].holds(r):
		return m, job.Errorf(job.ErrInvalid, "the job asks for more than fits on %s: ask for less, or choose a larger shape", gpuShapes[known])
	case known < 0 && (r.CPUs > 0 || r.Memory > 0) || m.shape == o.Shape && o.OCPUs+o.MemoryGB > 0:
		return m, job.Errorf(job.ErrInvalid, "shape %s has a fixed size: leave out the CPUs and memory, or choose a .Flex shape", m.shape)
	}
	return m, err
}

// flexibleLimits returns the most OCPUs and GB of a flexible shape. The service judges one that is not known here.
func flexibleLimits(shape string) (ocpus, memory float64) {
	switch shape {
	case "VM.Standard.E3.Flex":
		return 114, 1776
	case "VM.Standard.E4.Flex":
		return 114, 1760
	case "VM.Standard.E5.Flex":
		return 94, 1049
	case "VM.Standard.A1.Flex":
		return 80, 512
	case "VM.Standard.A2.Flex":
		return 78, 946
	}
	return math.Inf(1), math.Inf(1)
}

// sizeFlexibly takes 0 for what was left open.
func (m *machine) sizeFlexibly(ocpus, memory float64) error {
	mostOCPUs, mostMemory := flexibleLimits(m.shape)
	m.memory = cmp.Or(memory, min(max(ocpus, 1)*defaultMemoryPerOCPU, mostMemory))
	m.ocpus = cmp.Or(ocpus, math.Ceil(m.memory/maxMemoryPerOCPU))
	m.memory = max(m.memory, m.ocpus)
	switch {
	case m.ocpus > mostOCPUs || m.memory > mostMemory:
		return job.Errorf(job.ErrInvalid, "cannot fit: %v OCPUs and %v GB asked, and %s has up to %v and %v: ask for less, or use more nodes",
			m.ocpus, m.memory, m.shape, mostOCPUs, mostMemory)
	case m.memory > m.ocpus*maxMemoryPerOCPU:
		return job.Errorf(job.ErrInvalid, "%v GB of memory needs --cpus %v or more: a flexible shape has up to %d GB for each OCPU",
			m.memory, math.Ceil(m.memory/maxMemoryPerOCPU), maxMemoryPerOCPU)
	}
	return nil
}

// smallestGPUShape returns the first shape of the type that holds all that is asked for.
func smallestGPUShape(r job.Resources) (string, error) {
	gpuType := cmp.Or(strings.ToLower(r.GPUType), defaultGPUType)
	var types []string
	var largest gpuShape
	for _, shape := range gpuShapes {
		types = append(types, shape.gpuType)
		if shape.gpuType != gpuType {
			continue
		}
		largest = shape
		if shape.holds(r) {
			return shape.name, nil
		}
	}
	if largest.name == "" {
		return "", job.Errorf(job.ErrInvalid, "unknown GPU type %q: use one of %s, or name the shape with --instance-type", r.GPUType, strings.Join(slices.Compact(types), ", "))
	}
	return "", job.Errorf(job.ErrInvalid, "no node of GPU type %s is large enough; the largest is %s: use more nodes, another --gpu-type or --instance-type", gpuType, largest)
}
