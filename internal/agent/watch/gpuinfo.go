package watch

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/stintml/stint/internal/gpu"
)

// GPUModelsQuery returns the command whose output [ParseGPUModels] reads. The name is last, since it may hold a comma.
func GPUModelsQuery() []string {
	return []string{"nvidia-smi", "--query-gpu=index,uuid,driver_version,name", "--format=csv,noheader,nounits"}
}

// ParseGPUModels returns the model of each device that held names, or of all devices if held is nil, and the driver's version.
func ParseGPUModels(output string, held []string) (models []string, driver string) {
	for _, fields := range gpu.Rows(output, 4) {
		if _, err := strconv.Atoi(fields[0]); err != nil {
			continue
		}
		// nvidia-smi puts what it does not know in brackets, as in [N/A].
		if !strings.HasPrefix(fields[2], "[") {
			driver = fields[2]
		}
		isHeld := held == nil || slices.ContainsFunc(held, func(id string) bool { return namesGPU(id, fields[0], fields[1]) })
		if isHeld && !strings.HasPrefix(fields[3], "[") {
			models = append(models, fields[3])
		}
	}
	return models, driver
}

// namesGPU reports whether an entry of CUDA_VISIBLE_DEVICES is a device's index or the start of its UUID.
func namesGPU(id, index, uuid string) bool {
	return id == index || (strings.HasPrefix(id, "GPU-") && strings.HasPrefix(uuid, id))
}

// CUDAQuery returns the command whose output [ParseCUDA] reads. --query-gpu has no field for CUDA's version.
func CUDAQuery() []string { return []string{"nvidia-smi"} }

// Newer drivers call it the CUDA UMD Version.
var cudaVersion = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`CUDA (?:UMD )?Version *: *(\d[\d.]*)`) })

// ParseCUDA returns the newest version of CUDA that the driver supports, or "".
func ParseCUDA(output string) string {
	if match := cudaVersion().FindStringSubmatch(output); match != nil {
		return match[1]
	}
	return ""
}
