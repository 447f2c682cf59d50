package agent

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// replicaWork is what the job makes in a replica's folder during one attempt.
type replicaWork struct {
	agent   *agent
	folder  *jobdir.Folder
	attempt int
	// copy is nil unless the folder is kept in a bucket.
	copy *mirror.Copy
	// resultsOnly is set once no attempt can follow that needs the other files.
	resultsOnly atomic.Bool

	// These are set by finish.
	made, results, replaced jobdir.Files
	unmatched               []string
	finished                bool
}

func (a *agent) latestFolder(ctx context.Context, store storage.Store) (*jobdir.Folder, error) {
	folders, err := jobdir.Reader{Store: store}.Folders(ctx, a.jobID, a.slot.Name())
	if len(folders) == 0 {
		return nil, err
	}
	return folders[len(folders)-1], err
}

func (a *agent) openWork(ctx context.Context, folder *jobdir.Folder, attempt int) (*replicaWork, error) {
	w := &replicaWork{agent: a, folder: folder, attempt: attempt}
	if !a.usesBucket() {
		return w, nil
	}
	w.copy = &mirror.Copy{
		Dir: a.folderPath(folder), Store: a.mirror, Prefix: folder.Name(), Attempt: attempt, Scan: w.toCopy,
		List: func(files, replaced jobdir.Files) any {
			listing := folder.Listing(files, replaced)
			listing.Writer = attempt
			return listing
		},
	}
	copied, err := a.latestFolder(ctx, a.mirror)
	if copied != nil && copied.Since == folder.Since {
		w.copy.Adopt(copied.Work, copied.Baseline)
	}
	return w, describe("reading the job's storage", err)
}

func (w *replicaWork) toCopy(ctx context.Context) (files, replaced jobdir.Files, err error) {
	files, replaced, err = w.folder.Changes(ctx, w.agent.disk())
	switch {
	case !w.resultsOnly.Load():
	case w.folder.NoResults:
		files = nil
	default:
		files, _ = w.folder.Kept(files)
	}
	return files, replaced, err
}

// finish finds the results, once the attempt's processes have ended.
func (w *replicaWork) finish(ctx context.Context) error {
	a := w.agent
	work, replaced, err := w.folder.Changes(ctx, a.disk())
	if err != nil {
		return err
	}
	w.results, w.unmatched = w.folder.Kept(work)
	w.made = work
	w.replaced = replaced
	w.finished = true
	if len(work) > 0 || w.attempt > w.folder.Since {
		// Only `pull --attempt` needs it, so a full disk is no reason to fail.
		_ = w.folder.WriteAttemptWork(ctx, a.lasting(), w.attempt, work)
	}
	return nil
}

// noteAbandonedWork does for an attempt whose agent was killed what finish would have.
func (a *agent) noteAbandonedWork(ctx context.Context, folder *jobdir.Folder, attempt int) {
	if _, noted, err := folder.AttemptWork(ctx, a.lasting(), attempt); !noted && err == nil && attempt >= folder.Since {
		_ = (&replicaWork{agent: a, folder: folder, attempt: attempt}).finish(ctx)
	}
}

// count returns how many results there are for the user to pull.
func (w *replicaWork) count() int {
	if w == nil || w.folder.NoResults {
		return 0
	}
	return len(w.results)
}

// push brings the bucket's copy up to date, once the attempt's processes have ended.
func (w *replicaWork) push(ctx context.Context) error {
	if w == nil || w.copy == nil {
		return nil
	}
	return describe("the results could not be saved to storage", w.copy.Push(ctx))
}

// trim frees the space of all but the job's work, in a folder that no attempt will use again. What Keep
// leaves out goes only if the job has succeeded, since another job may have to resume from it.
func (w *replicaWork) trim(ctx context.Context, state job.State) {
	if w == nil || !w.finished {
		return
	}
	kept := w.made
	if state == job.Succeeded || w.folder.NoResults {
		kept = w.results[:w.count()]
	}
	w.folder.Trim(ctx, w.agent.disk(), kept, w.replaced)
}

// trimCopy is trim for the bucket's copy.
func (w *replicaWork) trimCopy(ctx context.Context, state job.State) {
	if w == nil || !w.finished {
		return
	}
	keepsSome := len(w.folder.Keep) > 0 && state == job.Succeeded
	narrows := w.folder.NoResults || keepsSome
	if narrows && !w.resultsOnly.Swap(true) {
		_ = w.push(ctx) // what stays goes with the job
	}
}

// salvageFiles saves what a killed agent left on this machine, and counts it in its record.
func (a *agent) salvageFiles(ctx context.Context, record *jobdir.Record) error {
	copies := a.newReplicaMirror(record.Attempt)
	record.CheckpointFiles = a.countCheckpoints(ctx)
	if a.usesBucket() && a.mirror == nil {
		return a.fault
	}
	checkpoints, checkpointsErr := a.reopenCheckpointCopy(ctx, record.Attempt)
	copies.checkpoints.Store(checkpoints)
	saved := errors.Join(checkpointsErr, copies.sendCheckpoints(ctx), copies.sendLog(ctx))
	folder, err := a.latestFolder(ctx, a.disk())
	if folder == nil || folder.Listed {
		return errors.Join(saved, err)
	}
	work, err := a.openWork(ctx, folder, record.Attempt)
	if err == nil {
		err = errors.Join(work.finish(ctx), work.push(ctx))
	}
	record.ResultFiles = work.count()
	record.Counted = work.finished
	return errors.Join(saved, err)
}
