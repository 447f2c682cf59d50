package hardware

import (
	"slices"
	"time"

	"github.com/stintml/stint/job"
)

// AllIdle reports whether the latest samples show no GPU in use for some time. A missing figure is not idleness.
func AllIdle(samples []job.Usage, span time.Duration) bool {
	mayWork := func(gpu job.GPUUsage) bool { return gpu.Percent == nil || *gpu.Percent > 0 }
	for _, sample := range slices.Backward(samples) {
		if len(sample.GPUs) == 0 || slices.ContainsFunc(sample.GPUs, mayWork) {
			return false
		}
		if samples[len(samples)-1].Time.Sub(sample.Time) >= span {
			return true
		}
	}
	return false
}
