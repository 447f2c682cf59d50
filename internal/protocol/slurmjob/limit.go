package slurmjob

import (
	"time"

	"github.com/stintml/stint/job"
)

// saveMargin is the time, beyond the grace period, to record an attempt and requeue before the limit.
const saveMargin = 15 * time.Second

// StopAhead is how long before Slurm's time limit the batch step stops a job.
func StopAhead(spec *job.Spec) time.Duration { return spec.GracePeriod() + saveMargin }
