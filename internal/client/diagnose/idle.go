package diagnose

import (
	"slices"
	"time"

	"github.com/stintml/stint/job"
)

const (
	idlePercent = 2
	// idleFor is longer than a pause for a checkpoint or an evaluation usually is.
	idleFor = 30 * time.Second
)

// IdleGPUs returns the devices that every recent sample shows as idle, and for
// how long that holds for all of them. A missing figure is not idleness.
func IdleGPUs(history []job.Usage) (ids []string, since time.Duration) {
	if len(history) == 0 {
		return nil, 0
	}
	latest := history[len(history)-1]
	for _, gpu := range latest.GPUs {
		var span time.Duration
		for _, sample := range slices.Backward(history) {
			if !slices.ContainsFunc(sample.GPUs, func(g job.GPUUsage) bool {
				return g.ID == gpu.ID && g.Percent != nil && *g.Percent <= idlePercent
			}) {
				break
			}
			span = latest.Time.Sub(sample.Time)
		}
		if span >= idleFor {
			ids = append(ids, gpu.ID)
			if since == 0 || span < since {
				since = span
			}
		}
	}
	return ids, since
}
