package awsbatch

import (
	"cmp"
	"strings"

	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/internal/lifecycle/machines"
	"github.com/stintml/stint/job"
)

const defaultInstance = "ml.m5.xlarge"

// instances returns the common training instances.
func instances() (all machines.Catalog) {
	add := func(name string, cpus, memory, gpus int, gpuType string) {
		name = "ml." + name
		all = append(all, machines.Type{Name: name, CPUs: cpus, MemoryGiB: memory, GPUs: gpus, GPUType: gpuType, DiskGB: localDiskGB(name)})
	}
	add("m5.xlarge", 4, 16, 0, "")
	add("m5.2xlarge", 8, 32, 0, "")
	add("m5.4xlarge", 16, 64, 0, "")
	add("m5.12xlarge", 48, 192, 0, "")
	add("m5.24xlarge", 96, 384, 0, "")
	add("r5.24xlarge", 96, 768, 0, "")
	// The G families have the same sizes, except that g4dn lacks the two largest. Their memory per CPU differs.
	sizes := []struct {
		name       string
		cpus, gpus int
	}{{"xlarge", 4, 1}, {"2xlarge", 8, 1}, {"4xlarge", 16, 1}, {"8xlarge", 32, 1}, {"16xlarge", 64, 1}, {"12xlarge", 48, 4}, {"24xlarge", 96, 4}, {"48xlarge", 192, 8}}
	for _, family := range []struct {
		name, gpuType       string
		sizes, memoryPerCPU int
	}{{"g5", "a10g", 8, 4}, {"g4dn", "t4", 6, 4}, {"g6", "l4", 8, 4}, {"g6e", "l40s", 8, 8}} {
		for _, size := range sizes[:family.sizes] {
			add(family.name+"."+size.name, size.cpus, size.cpus*family.memoryPerCPU, size.gpus, family.gpuType)
		}
	}
	add("p3.2xlarge", 8, 61, 1, "v100")
	add("p3.8xlarge", 32, 244, 4, "v100")
	add("p3.16xlarge", 64, 488, 8, "v100")
	add("p4d.24xlarge", 96, 1152, 8, "a100")
	add("p4de.24xlarge", 96, 1152, 8, "a100-80gb")
	add("p5.4xlarge", 16, 256, 1, "h100")
	add("p5.48xlarge", 192, 2048, 8, "h100")
	add("p5en.48xlarge", 192, 2048, 8, "h200")
	add("p6-b200.48xlarge", 192, 2048, 8, "b200")
	return all
}

// chooseInstance returns the type that was named, or else the smallest that holds the resources.
func chooseInstance(r job.Resources, findings *checks.Findings) (string, error) {
	name := r.InstanceType
	if name == "" {
		if r.GPUs > 0 {
			r.GPUType = cmp.Or(r.GPUType, "a10g")
		}
		smallest, err := instances().Smallest(r)
		findings.Noticef("each node is %s; --instance-type chooses another", smallest)
		return smallest.Name, err
	}
	r.Disk = 0 // checkDisk also knows the types that the catalog lacks
	named, known := instances().Named(name)
	switch {
	case !strings.HasPrefix(name, "ml."):
		return "", job.Errorf(job.ErrInvalid, "SageMaker's instance types start with ml.: write --instance-type ml.%s", name)
	case known && !named.Holds(r):
		return "", job.Errorf(job.ErrInvalid, "cannot fit: the job asks for %s, and the instance type is %s: ask for what it has, or choose another", named.Lacks(r), named)
	case !known && (r.CPUs > 0 || r.Memory > 0 || r.GPUType != ""):
		findings.Noticef("stint does not know the size of %s, so the CPUs, memory and GPU type asked for are not checked", name)
	}
	return name, nil
}

// checkDisk compares bytes. SageMaker's own check would take 250 GiB to fit on a disk of 250 GB, which is 7% smaller.
func checkDisk(instanceType string, size job.Bytes) error {
	if fixed := localDiskGB(instanceType); fixed > 0 && machines.DecimalGB(size) > int64(fixed) {
		return job.Errorf(job.ErrInvalid, "cannot fit: the job needs %d GB of disk (%s), and %s has a fixed %d GB: ask for at most --disk %[4]dG, or for a larger type",
			machines.DecimalGB(size), size, instanceType, fixed)
	}
	return nil
}

// architecture returns the GOARCH of an instance type. Graviton families have a g after their generation.
func architecture(instanceType string) string {
	family, _, _ := strings.Cut(strings.TrimPrefix(instanceType, "ml."), ".")
	features := strings.TrimLeft(strings.TrimLeft(family, "abcdefghijklmnopqrstuvwxyz"), "0123456789")
	if strings.HasPrefix(features, "g") || strings.Contains(features, "-gb") {
		return "arm64"
	}
	return "amd64"
}
