package awsbatch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/stintml/stint/job"
)

const defaultInstance = "ml.m5.xlarge"

type instance struct {
	name         string
	cpus, memory int // memory in GiB
	gpus         int
	gpuType      string
}

// instances returns the common training instances, with the cheaper first among those of one GPU type.
func instances() []instance {
	all := []instance{
		{"ml.m5.xlarge", 4, 16, 0, ""}, {"ml.m5.2xlarge", 8, 32, 0, ""}, {"ml.m5.4xlarge", 16, 64, 0, ""},
		{"ml.m5.12xlarge", 48, 192, 0, ""}, {"ml.m5.24xlarge", 96, 384, 0, ""}, {"ml.r5.24xlarge", 96, 768, 0, ""},
	}
	sizes := []instance{
		{"xlarge", 4, 16, 1, ""}, {"2xlarge", 8, 32, 1, ""}, {"4xlarge", 16, 64, 1, ""}, {"8xlarge", 32, 128, 1, ""},
		{"16xlarge", 64, 256, 1, ""}, {"12xlarge", 48, 192, 4, ""}, {"24xlarge", 96, 384, 4, ""}, {"48xlarge", 192, 768, 8, ""},
	}
	for _, family := range []struct {
		name, gpuType string
		sizes, memory int
	}{{"g5", "a10g", 8, 1}, {"g4dn", "t4", 6, 1}, {"g6", "l4", 8, 1}, {"g6e", "l40s", 8, 2}} {
		for _, size := range sizes[:family.sizes] {
			all = append(all, instance{"ml." + family.name + "." + size.name, size.cpus, size.memory * family.memory, size.gpus, family.gpuType})
		}
	}
	return append(all,
		instance{"ml.p3.2xlarge", 8, 61, 1, "v100"}, instance{"ml.p3.8xlarge", 32, 244, 4, "v100"}, instance{"ml.p3.16xlarge", 64, 488, 8, "v100"},
		instance{"ml.p4d.24xlarge", 96, 1152, 8, "a100"}, instance{"ml.p4de.24xlarge", 96, 1152, 8, "a100-80gb"},
		instance{"ml.p5.4xlarge", 16, 256, 1, "h100"}, instance{"ml.p5.48xlarge", 192, 2048, 8, "h100"},
		instance{"ml.p5en.48xlarge", 192, 2048, 8, "h200"}, instance{"ml.p6-b200.48xlarge", 192, 2048, 8, "b200"},
	)
}

func (i instance) holds(r job.Resources) bool {
	return float64(i.cpus) >= r.CPUs && job.Bytes(i.memory)*job.GiB >= r.Memory && i.gpus >= r.GPUs &&
		(r.GPUType == "" || strings.EqualFold(r.GPUType, i.gpuType))
}

func (i instance) String() string {
	text := fmt.Sprintf("%s (%d CPUs, %d GiB", i.name, i.cpus, i.memory)
	if i.gpus > 0 {
		text += fmt.Sprintf(", %d x %s", i.gpus, i.gpuType)
	}
	return text + ")"
}

// chooseInstance returns the type that was named, or the smallest that holds the resources, and a notice of that.
func chooseInstance(r job.Resources) (name, notice string, err error) {
	all := instances()
	name = r.InstanceType
	if name != "" {
		i := slices.IndexFunc(all, func(i instance) bool { return i.name == name })
		switch {
		case !strings.HasPrefix(name, "ml."):
			return "", "", job.Errorf(job.ErrInvalid, "SageMaker's instance types start with ml.: write --instance-type ml.%s", name)
		case i >= 0 && !all[i].holds(r):
			return "", "", job.Errorf(job.ErrInvalid, "cannot fit: the job asks for more than, or another GPU than, %s has", all[i])
		case i < 0 && (r.CPUs > 0 || r.Memory > 0 || r.GPUType != ""):
			notice = "stint does not know the size of " + name + ", so the CPUs, memory and GPU type asked for are not checked"
		}
		return name, notice, nil
	}
	if r.GPUs > 0 {
		r.GPUType = cmp.Or(r.GPUType, "a10g")
	}
	var largest *instance
	var gpuTypes []string
	for _, i := range all {
		if strings.EqualFold(i.gpuType, r.GPUType) {
			if i.holds(r) {
				return i.name, fmt.Sprintf("each node is %s; --instance-type chooses another", i), nil
			}
			largest = &i
		}
		if i.gpus > 0 && !slices.Contains(gpuTypes, i.gpuType) {
			gpuTypes = append(gpuTypes, i.gpuType)
		}
	}
	if largest == nil {
		return "", "", job.Errorf(job.ErrInvalid, "unknown GPU type %q: use one of %s, or name an --instance-type", r.GPUType, strings.Join(gpuTypes, ", "))
	}
	return "", "", job.Errorf(job.ErrInvalid, "cannot fit: the largest such instance is %s; use more --nodes, or name an --instance-type", largest)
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
