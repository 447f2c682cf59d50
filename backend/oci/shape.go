package oci

import (
	"cmp"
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
	memoryPerOCPU  = 16
	// The limits on block storage, in GB.
	minDisk, maxDisk = 50, 10240
)

type gpuFamily struct {
	name string
	// shapes go from fewest GPUs to most.
	shapes []string
}

var gpuFamilies = []gpuFamily{
	{"a10", []string{"VM.GPU.A10.1", "VM.GPU.A10.2", "BM.GPU.A10.4"}},
	{"a100", []string{"BM.GPU4.8"}},
	{"h100", []string{"BM.GPU.H100.8"}},
	{"h200", []string{"BM.GPU.H200.8"}},
	{"l40s", []string{"BM.GPU.L40S-NC.4"}},
	{"p100", []string{"VM.GPU2.1", "BM.GPU2.2"}},
	{"v100", []string{"VM.GPU3.1", "VM.GPU3.2", "VM.GPU3.4"}},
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
		if m.shape, err = gpuShape(cmp.Or(r.GPUType, defaultGPUType), r.GPUs); err != nil {
			return m, err
		}
	case r.GPUs > gpusOf(m.shape):
		return m, job.Errorf(job.ErrInvalid, "%d GPUs asked, and shape %s has %d", r.GPUs, m.shape, gpusOf(m.shape))
	}
	m.shape = cmp.Or(m.shape, defaultShape)
	switch {
	case o.OCPUs < 0 || o.MemoryGB < 0:
		return m, job.Errorf(job.ErrInvalid, "oci.ocpus and oci.memoryGB cannot be negative")
	case strings.HasSuffix(m.shape, ".Flex"):
		m.ocpus = cmp.Or(math.Ceil(r.CPUs), o.OCPUs)
		m.memory = cmp.Or(gigabytes(r.Memory), o.MemoryGB, max(m.ocpus, 1)*memoryPerOCPU)
		// A flexible shape has from 1 to 64 GB for each OCPU.
		m.ocpus = cmp.Or(m.ocpus, math.Ceil(m.memory/64))
		m.memory = max(m.memory, m.ocpus)
	case r.CPUs > 0 || r.Memory > 0 || m.shape == o.Shape && o.OCPUs+o.MemoryGB > 0:
		return m, job.Errorf(job.ErrInvalid, "shape %s has a fixed size: leave out the CPUs and memory, or choose a .Flex shape", m.shape)
	}
	return m, nil
}

// gpuShape returns the smallest shape with enough GPUs of a type.
func gpuShape(gpuType string, gpus int) (string, error) {
	i := slices.IndexFunc(gpuFamilies, func(f gpuFamily) bool { return strings.EqualFold(f.name, gpuType) })
	if i < 0 {
		var names []string
		for _, family := range gpuFamilies {
			names = append(names, family.name)
		}
		return "", job.Errorf(job.ErrInvalid, "unknown GPU type %q: use one of %s, or name the shape with --instance-type", gpuType, strings.Join(names, ", "))
	}
	shapes := gpuFamilies[i].shapes
	for _, shape := range shapes {
		if gpusOf(shape) >= gpus {
			return shape, nil
		}
	}
	return "", job.Errorf(job.ErrInvalid, "%d GPUs asked, and a node has at most %d of type %s: use more nodes, another --gpu-type or --instance-type",
		gpus, gpusOf(shapes[len(shapes)-1]), gpuType)
}
