package local

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/job"
)

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

func cores(milliCPUs int64) string { return strconv.FormatFloat(float64(milliCPUs)/1000, 'f', -1, 64) }

// size formats bytes as Mi or Gi, with at most one decimal.
func size(bytes int64) string {
	unit := job.MiB
	name := "Mi"
	if bytes >= int64(job.GiB) {
		unit = job.GiB
		name = "Gi"
	}
	return strconv.FormatFloat(math.Round(float64(bytes)/float64(unit)*10)/10, 'f', -1, 64) + name
}

// firstFew names the first items of a list, and counts the rest.
func firstFew(items []string) string {
	const shown = 4
	if len(items) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
	}
	return strings.Join(items, ", ")
}

// tooLarge says why a job does not fit on the empty machine, and is empty if it does.
func tooLarge(c *policy.Config, j *policy.Job) string {
	asked := count(j.GPUCount(), "GPU") + " asked"
	switch c.Lacks(j) {
	case policy.QueueGPUs:
		return fmt.Sprintf("%s, queue %s holds at most %d", asked, j.Queue, c.Queues[j.Queue].GPUs)
	case policy.GPUs:
		eligible := (j.Eligible() & c.GPUs).Len()
		if eligible < c.GPUs.Len() {
			return fmt.Sprintf("%s, and the job may use %d of this machine's %d", asked, eligible, c.GPUs.Len())
		}
		if j.GPUCount() <= eligible {
			return asked + ", and this machine has too few of one of the types"
		}
		return fmt.Sprintf("%s, this machine has %d", asked, c.GPUs.Len())
	case policy.Memory:
		return fmt.Sprintf("%s of memory asked, this machine has %s", size(j.Memory), size(c.Memory))
	case policy.CPUs:
		return fmt.Sprintf("%s CPUs asked, this machine has %s", cores(j.MilliCPUs), cores(c.MilliCPUs))
	}
	return ""
}
