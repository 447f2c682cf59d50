package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/job"
)

const (
	// ampleSpace is so much free space that only a quota could keep a job from starting.
	ampleSpace = 1 << 30
	// diskPoll is how often to look at a full disk while it holds a job up. No event tells of free space.
	diskPoll = 2 * time.Second
)

// hasDiskSpace reports whether jobs can start, and whether their ends can be recorded even if they then fill the disk.
func (s *scheduler) hasDiskSpace(jobs int) bool {
	// Only a test write reveals a full quota. That is slow, so it is done only when there is a reason to.
	disk, err := machine.DiskOf(s.Path())
	if s.diskMayBeFull || err != nil || disk.Free < ampleSpace {
		s.diskMayBeFull = s.IsFull()
	}
	return !s.diskMayBeFull && s.AllocateLog(jobs)
}

// failOnFullDisk fails the retries and the started sweeps that have nothing running. They may have
// filled the disk themselves, and would then wait for ever. Any other job waits for space.
func (s *scheduler) failOnFullDisk(tx *jobdb.Tx, state *policy.State) {
	s.lookAgainAt(tx.Now.Add(diskPoll))
	full := fmt.Sprintf("the disk that holds %s is full", s.Path())
	for _, waiting := range state.Waiting {
		if slices.ContainsFunc(state.Running, func(r policy.Running) bool { return r.Group == waiting.Group }) {
			continue
		}
		j := tx.LiveJob(waiting.ID)
		root := tx.LiveJob(waiting.Group)
		switch {
		case len(j.Attempts) > 0 && j.Reason != job.ReasonPreempted:
			last := j.Attempts[len(j.Attempts)-1]
			message := cmp.Or(last.Message, string(last.Reason)) + "; it was not run again, because " + full
			j.AddEvent(tx.Now, "NotRetried", full)
			tx.EndWaiting(j, lifecycle.Report{State: job.Failed, Reason: last.Reason, Message: message, ExitCode: last.ExitCode})
		case j.IsTrial() && root != nil && root.StartedAt != nil:
			tx.EndWaiting(j, lifecycle.Report{State: job.Failed, Reason: job.ReasonSetupFailed, Message: "it could not start, because " + full})
		default:
			continue
		}
		tx.Put(j)
	}
}
