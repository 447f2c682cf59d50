package slurmbatch

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/stintml/stint/internal/notify"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

func (b *batch) status(folder *slurmjob.Folder) *job.Status {
	status := cmp.Or(folder.Entry, &slurmjob.Entry{}).Status(b.id)
	status.Target = b.plan.Target
	jobdir.Apply(&status, folder.Records, true)
	ending := folder.Ending
	if ending == nil || folder.Decided() {
		return &status
	}
	if status.Reason != ending.Reason {
		status.ExitCode = nil
	}
	status.State = ending.State
	status.Reason = ending.Reason
	status.Message = ending.Message
	if !ending.Time.IsZero() {
		status.FinishedAt = &ending.Time
	}
	return &status
}

// finish ends the job for good, with an ending if its records hold none. mustNotify
// is false if rank 0 has already erased the secrets and sent the notification.
func (b *batch) finish(ctx context.Context, folder *slurmjob.Folder, ending *slurmjob.Ending, mustNotify bool) (int, error) {
	folder.Ending = ending
	if ending != nil {
		warn(jobdir.WriteJSON(ctx, b.tree, slurmjob.File(b.id, slurmjob.EndingFile), ending))
	}
	status := b.status(folder)
	if b.plan.Spec.Sweep != nil {
		warn(b.finishSweep(ctx, folder.Entry))
	} else if mustNotify {
		warn(b.announce(ctx, status))
	}
	return status.ExitStatus(), nil
}

// finishSweep announces the sweep if this was the last of its trials to end.
func (b *batch) finishSweep(ctx context.Context, entry *slurmjob.Entry) error {
	spec := &b.plan.Spec
	nothingToDo := spec.Notify == nil && b.plan.Site.PrivateFile == ""
	if entry == nil || nothingToDo {
		return nil
	}
	sweepStop, err := jobdir.ReadStop(ctx, b.tree, spec.ID, 0)
	if err != nil {
		return err
	}
	trials := make([]job.Status, spec.Sweep.Len())
	// The last trials start last, so going backwards soon finds one that has not ended.
	for i := len(trials) - 1; i >= 0; i-- {
		id := job.TrialID(spec.ID, i)
		folders, err := slurmjob.Read(ctx, b.tree, slurmjob.Patterns(id)...)
		if err != nil {
			return err
		}
		folder := folders.Of(id)
		folder.Stop = cmp.Or(folder.Stop, sweepStop)
		switch {
		case folder.Ended():
			trials[i] = *b.status(folder)
		case folder.CancelledWhileWaiting():
			trials[i] = job.Status{State: job.Cancelled, Reason: job.ReasonCancelled}
		default:
			return nil
		}
		trials[i].ID = id
	}
	// A sweep that was deleted meanwhile is not announced.
	if _, err := b.tree.Stat(ctx, slurmjob.File(spec.ID, slurmjob.EntryFile)); err != nil {
		return err
	}
	status := entry.Status(spec.ID)
	status.Target = b.plan.Target
	// If the claim cannot be written, as on a full disk, no other trial can write it either.
	claimed, err := notify.ClaimSweep(ctx, b.tree, b.id, &status, trials)
	if !claimed && err == nil {
		return nil
	}
	return b.announce(ctx, &status)
}

func (b *batch) announce(ctx context.Context, status *job.Status) error {
	warn(b.tree.Remove(ctx, slurmjob.File(b.plan.Spec.ID, slurmjob.PrivateFile)))
	err := notify.Send(ctx, b.plan.Spec.Notify, b.private, os.Environ(), status)
	if err != nil {
		// The job's last record is written already, so `stint get` learns of this from a file of its own.
		warn(b.tree.Put(ctx, slurmjob.File(b.plan.Spec.ID, slurmjob.NotNotifiedFile), strings.NewReader(err.Error())))
	}
	return err
}
