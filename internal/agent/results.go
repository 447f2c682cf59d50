package agent

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// replicaWork is the files that the job writes in a replica's workspace during one attempt.
type replicaWork struct {
	agent     *agent
	workspace *jobdir.Workspace
	attempt   int
	// selecting guards the workspace's Selection, which may grow while the workspace is being copied.
	selecting sync.Mutex
	// copy is nil unless the workspace is copied to a bucket.
	copy *mirror.Copy
	// resultsOnly is set once no attempt can follow that needs the other files.
	resultsOnly atomic.Bool

	// These are set by finish.
	made, results, replaced jobdir.Files
	unmatched               []string
	finished                bool
}

func (a *agent) latestWorkspace(ctx context.Context, store storage.Store) (*jobdir.Workspace, error) {
	workspaces, err := jobdir.Reader{Store: store}.Workspaces(ctx, a.jobID, a.slot.Name())
	if len(workspaces) == 0 {
		return nil, err
	}
	return workspaces[len(workspaces)-1], err
}

func (a *agent) openWork(ctx context.Context, workspace *jobdir.Workspace, attempt int) (*replicaWork, error) {
	w := &replicaWork{agent: a, workspace: workspace, attempt: attempt}
	if !a.usesBucket() {
		return w, nil
	}
	w.copy = &mirror.Copy{
		Dir: a.workspacePath(workspace), Store: a.mirror, Prefix: workspace.Name(), Attempt: attempt, Scan: w.toCopy,
		List: func(files, replaced jobdir.Files) any {
			w.selecting.Lock()
			defer w.selecting.Unlock()
			listing := workspace.Listing(files, replaced)
			listing.Writer = attempt
			return listing
		},
	}
	copied, err := a.latestWorkspace(ctx, a.mirror)
	if copied != nil && copied.Since == workspace.Since {
		w.copy.Adopt(copied.Work, copied.Baseline)
	}
	return w, describe("reading the job's storage", err)
}

func (w *replicaWork) toCopy(ctx context.Context) (files, replaced jobdir.Files, err error) {
	w.selecting.Lock()
	defer w.selecting.Unlock()
	files, replaced, err = w.workspace.Changes(ctx, w.agent.disk())
	switch {
	case !w.resultsOnly.Load():
	case w.workspace.NoResults:
		files = nil
	default:
		files, _ = w.workspace.Kept(files)
	}
	return files, replaced, err
}

// finish finds the results, once the attempt's processes have ended.
func (w *replicaWork) finish(ctx context.Context) error {
	a := w.agent
	work, replaced, err := w.workspace.ChangesOutside(ctx, a.disk(), a.untouchedCode(ctx, w.workspace, true))
	if err != nil {
		return err
	}
	w.results, w.unmatched = w.workspace.Kept(work)
	w.made = work
	w.replaced = replaced
	w.finished = true
	if len(work) > 0 || w.attempt > w.workspace.Since {
		// Only `pull --attempt` needs it, so a full disk is no reason to fail.
		_ = w.workspace.WriteAttemptWork(ctx, a.durableStore(), w.attempt, work)
	}
	return nil
}

// count returns how many results there are for the user to pull.
func (w *replicaWork) count() int {
	if w == nil || w.workspace.NoResults {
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

// trim deletes everything but the job's own files from a workspace that no attempt will use again. Files that Keep
// leaves out are deleted only after a success, since another job may resume from a failed one.
func (w *replicaWork) trim(ctx context.Context, state job.State) {
	if w == nil || !w.finished {
		return
	}
	kept := w.made
	if state == job.Succeeded || w.workspace.NoResults {
		kept = w.results[:w.count()]
	}
	w.workspace.Trim(ctx, w.agent.disk(), kept, w.replaced, func() { w.agent.leaveCode(ctx, w.workspace, kept) })
}

// trimCopy is trim for the bucket's copy.
func (w *replicaWork) trimCopy(ctx context.Context, state job.State) {
	if w == nil || !w.finished {
		return
	}
	keepsSome := len(w.workspace.Keep) > 0 && state == job.Succeeded
	narrows := w.workspace.NoResults || keepsSome
	if narrows && !w.resultsOnly.Swap(true) {
		_ = w.push(ctx) // anything left is deleted with the job
	}
}

// saveAfterKill saves the files that a killed agent left on this machine, and counts them in its record.
func (a *agent) saveAfterKill(ctx context.Context, record *jobdir.Record) error {
	copies := a.newReplicaMirror(record.Attempt)
	record.CheckpointFiles = a.countCheckpoints(ctx)
	if a.usesBucket() && a.mirror == nil {
		return a.setupErr
	}
	checkpoints, checkpointsErr := a.reopenCheckpointCopy(ctx, record.Attempt)
	copies.checkpoints.Store(checkpoints)
	saved := errors.Join(checkpointsErr, copies.sendCheckpoints(ctx), copies.sendLog(ctx))
	workspace, err := a.latestWorkspace(ctx, a.disk())
	if workspace == nil || workspace.Listed {
		return errors.Join(saved, err)
	}
	work, err := a.openWork(ctx, workspace, record.Attempt)
	if err == nil {
		record.Warn(work.bundleCommits(ctx))
		err = errors.Join(work.finish(ctx), work.push(ctx))
	}
	record.ResultFiles = work.count()
	record.Counted = work.finished
	return errors.Join(saved, err)
}
