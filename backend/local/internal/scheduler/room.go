package scheduler

import (
	"cmp"
	"fmt"
	"time"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/job"
)

const (
	// ample is so much free space that only a quota could keep a job from starting.
	ample = 1 << 30
	// roomPoll is how often to look at a full disk while it holds a job up. No event tells of room.
	roomPoll = 2 * time.Second
)

// hasRoom reports whether jobs can start, and be ended even if they then fill the disk.
func (s *scheduler) hasRoom(tx *ledger.Tx, entries int) bool {
	// Writing is the only way to learn of a quota, and is worth its time once an attempt has failed.
	if disk, err := machine.DiskOf(s.Path()); s.doubtsRoom || err != nil || disk.Free < ample {
		s.doubtsRoom = s.IsFull()
		if s.doubtsRoom {
			return false
		}
	}
	return tx.HasRoomToEnd(entries)
}

// turnAway is for a full disk. A failed job or a sweep that is under way may have filled it, and would
// wait for ever behind its own files, so it ends once none of it runs. Any other job waits for room.
func (s *scheduler) turnAway(tx *ledger.Tx, state *policy.State) error {
	s.lookAgainAt(tx.Now.Add(roomPoll))
	full := fmt.Sprintf("the disk that holds %s is full", s.Path())
	running := map[string]bool{}
	for _, r := range state.Running {
		running[r.Group] = true
	}
	for _, j := range state.Waiting {
		if running[j.Group] {
			continue
		}
		e, err := tx.Get(j.ID)
		if err != nil {
			return err
		}
		root, err := tx.Get(e.Root())
		if err != nil {
			return err
		}
		switch {
		case len(e.Attempts) > 0 && e.Reason != job.ReasonPreempted:
			last := e.Attempts[len(e.Attempts)-1]
			e.Reason = last.Reason
			e.ExitCode = last.ExitCode
			e.Message = cmp.Or(last.Message, string(last.Reason)) + "; it was not run again, because " + full
			e.Note(tx.Now, "NotRetried", full)
		case e.IsTrial() && root.StartedAt != nil:
			e.Reason = job.ReasonSetupFailed
			e.Message = "it could not start, because " + full
		default:
			continue
		}
		e.State = job.Failed
		e.FinishedAt = new(tx.Now)
		if err := tx.Put(e); err != nil {
			return err
		}
	}
	return nil
}
