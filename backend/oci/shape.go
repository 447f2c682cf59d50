package oci

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/lifecycle/machines"
	"github.com/stintml/stint/internal/specfile/strictyaml"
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

// gpuShapes returns the shapes with GPUs. Their CPUs are OCPUs.
func gpuShapes() (all machines.Catalog) {
	add := func(name string, ocpus, memory int, gpuType string) {
		all = append(all, machines.Type{Name: name, CPUs: ocpus, MemoryGiB: memory, GPUs: gpusOf(name), GPUType: gpuType})
	}
	add("VM.GPU.A10.1", 15, 240, "a10")
	add("VM.GPU.A10.2", 30, 480, "a10")
	add("BM.GPU.A10.4", 64, 1024, "a10")
	add("BM.GPU4.8", 64, 2048, "a100")
	add("BM.GPU.A100-v2.8", 64, 2048, "a100-80gb")
	add("BM.GPU.H100.8", 112, 2048, "h100")
	add("BM.GPU.H200.8", 112, 3072, "h200")
	add("BM.GPU.L40S-NC.4", 112, 1024, "l40s")
	add("VM.GPU2.1", 12, 72, "p100")
	add("BM.GPU2.2", 28, 192, "p100")
	add("VM.GPU3.1", 6, 90, "v100")
	add("VM.GPU3.2", 12, 180, "v100")
	add("VM.GPU3.4", 24, 360, "v100")
	add("BM.GPU3.8", 52, 768, "v100")
	return all
}

// shapeNames returns the shapes that stint has heard of. The service may have others.
func shapeNames() []string {
	names := slices.Sorted(maps.Keys(flexibleLimits))
	names = append(names, strings.Fields(`VM.Standard3.Flex VM.Optimized3.Flex VM.Standard2.1 VM.Standard2.2 VM.Standard2.4
		VM.Standard2.8 VM.Standard2.16 VM.Standard2.24`)...)
	for _, shape := range gpuShapes() {
		names = append(names, shape.Name)
	}
	return names
}

func (r *rendering) checkShapeName(shape string) {
	const list = "`oci data-science job-shape list` shows yours"
	r.RefuseIf(strings.HasPrefix(shape, "ml."), "%s is an instance type of SageMaker: give an OCI shape such as VM.GPU.A10.1, or only --gpus; %s", shape, list)
	if names := shapeNames(); shape != "" && !slices.Contains(names, shape) {
		r.Noticef("stint does not know the shape %s%s; %s", shape, strictyaml.Hint(shape, names), list)
	}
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

// arch returns the machine's GOARCH. The Ampere and Grace shapes are arm64.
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
	needsGPUShape := r.GPUs > 0 && r.InstanceType == "" && gpusOf(m.shape) == 0
	switch {
	case r.InstanceType != "" && r.GPUType != "":
		return m, job.Errorf(job.ErrInvalid, "a shape has its own GPUs: give --instance-type or --gpu-type, not both")
	case r.GPUType != "" || needsGPUShape:
		r.GPUType = cmp.Or(r.GPUType, defaultGPUType)
		smallest, err := gpuShapes().Smallest(r)
		if err != nil {
			return m, err
		}
		m.shape = smallest.Name
	case r.GPUs > gpusOf(m.shape):
		return m, job.Errorf(job.ErrInvalid, "%s asked, and shape %s has %d", words.Count(r.GPUs, "GPU"), m.shape, gpusOf(m.shape))
	}
	m.shape = cmp.Or(m.shape, defaultShape)
	named, known := gpuShapes().Named(m.shape)
	sizedByResources := !known && (r.CPUs > 0 || r.Memory > 0)
	sizedBySection := m.shape == o.Shape && o.OCPUs+o.MemoryGB > 0
	switch {
	case o.OCPUs < 0 || o.MemoryGB < 0:
		return m, job.Errorf(job.ErrInvalid, "oci.ocpus and oci.memoryGB cannot be negative")
	case strings.HasSuffix(m.shape, ".Flex"):
		err := m.sizeFlexibly(cmp.Or(math.Ceil(r.CPUs), o.OCPUs), cmp.Or(gigabytes(r.Memory), o.MemoryGB))
		return m, err
	case known && !named.Holds(r):
		return m, job.Errorf(job.ErrInvalid, "cannot fit: the job asks for %s, and the shape is %s: ask for less, or choose a larger shape", named.Lacks(r), named)
	case sizedByResources || sizedBySection:
		return m, job.Errorf(job.ErrInvalid, "shape %s has a fixed size: leave out the CPUs and memory, or choose a .Flex shape", m.shape)
	}
	return m, nil
}

// flexibleLimits holds the most OCPUs and GB of each flexible shape. The service checks the shapes that are not listed.
var flexibleLimits = map[string]struct{ ocpus, memory float64 }{
	"VM.Standard.E3.Flex": {114, 1776},
	"VM.Standard.E4.Flex": {114, 1760},
	"VM.Standard.E5.Flex": {94, 1049},
	"VM.Standard.A1.Flex": {80, 512},
	"VM.Standard.A2.Flex": {78, 946},
}

// sizeFlexibly sets the size of a flexible shape. An argument of 0 means that the user did not choose it.
func (m *machine) sizeFlexibly(ocpus, memory float64) error {
	mostOCPUs := cmp.Or(flexibleLimits[m.shape].ocpus, math.Inf(1))
	mostMemory := cmp.Or(flexibleLimits[m.shape].memory, math.Inf(1))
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
