package slurmjob

import (
	"time"

	"github.com/stintml/stint/job"
)

// saveMargin is the time, beyond the grace period, to record an attempt and requeue before the limit.
const saveMargin = 15 * time.Second

// StopsAhead reports whether a job is stopped ahead of its time limit, so that it has its whole grace period.
// A user's script has all its time, as under sbatch, unless it may have to be requeued.
func StopsAhead(spec *job.Spec) bool { return spec.Sbatch == nil || spec.Retries > 0 || spec.UntilDone }

// StopAhead is how long before Slurm's time limit the batch step stops a job.
func StopAhead(spec *job.Spec) time.Duration { return spec.GracePeriod() + saveMargin }
