package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/internal/protocol/jobdir"
)

// startsFresh reports whether each attempt gets a new workspace. Replicas that share no storage always do. They
// cannot exchange files, so one could otherwise resume while another starts from nothing.
func (a *agent) startsFresh() bool {
	site := a.plan.Site
	sharesNothing := site.RetryInPlace && site.Mirror == "" && a.hasPeers()
	return a.plan.Spec.Retry.Fresh || sharesNothing
}

func (a *agent) hasPeers() bool {
	_, more := a.plan.Spec.Slot(1)
	return more
}

// previousWorkspace is what remains of a replica's workspace when an attempt starts. At most one field is set.
type previousWorkspace struct {
	// whole is on this disk, as the last attempt left it.
	whole *jobdir.Workspace
	// copied is in the bucket.
	copied *jobdir.Workspace
	// trimmed has only its results left, since the job had seemed to be over.
	trimmed *jobdir.Workspace
}

func (a *agent) findPreviousWorkspace(ctx context.Context, number int) (found previousWorkspace, err error) {
	here, err := a.latestWorkspace(ctx, a.disk())
	if err != nil {
		return found, err
	}
	var copied *jobdir.Workspace
	if a.usesBucket() {
		if copied, err = a.latestWorkspace(ctx, a.mirror); err != nil {
			return found, err
		}
	}
	usable := func(f *jobdir.Workspace) bool { return f != nil && (!a.startsFresh() || f.Since == number) }
	switch {
	case usable(here) && !here.Listed:
		found.whole = here
	case usable(copied):
		found.copied = copied
	case usable(here):
		found.trimmed = here
	}
	return found, nil
}

// chooseWorkspace returns the workspace for an attempt, or nil for a job that runs in place.
func (a *agent) chooseWorkspace(ctx context.Context, number int) (*jobdir.Workspace, previousWorkspace, error) {
	spec := &a.plan.Spec
	if spec.InPlace {
		return nil, previousWorkspace{}, nil
	}
	found, err := a.findPreviousWorkspace(ctx, number)
	if err != nil {
		return nil, found, fmt.Errorf("looking for the job's folder: %w", err)
	}
	if found.whole != nil {
		return found.whole, found, nil
	}
	workspace := &jobdir.Workspace{
		Job: a.jobID, Replica: a.slot.Name(), Rank: a.slot.Rank, Since: number, WorkDir: jobdir.WorkDirOf(a.plan.Code),
		Selection: jobdir.Selection{Checkout: spec.Git != nil, Environments: a.linkedVenvs(), NoResults: spec.NoResults},
	}
	workspace.SharedCache = filepath.Join(a.disk().Root(), jobdir.CacheDir)
	if found.copied != nil {
		workspace.Since = found.copied.Since
	}
	return workspace, found, nil
}

// workspacePath returns where a workspace is on this machine.
func (a *agent) workspacePath(f *jobdir.Workspace) string {
	return filepath.Join(a.disk().Root(), f.Name())
}

// workDirOf returns the working directory in a workspace that chooseWorkspace returned.
func (a *agent) workDirOf(f *jobdir.Workspace) string {
	if f == nil {
		return a.plan.Spec.Workdir
	}
	return filepath.Join(a.workspacePath(f), f.WorkDir)
}

// openWorkspace makes the working directory ready for the command.
func (at *attempt) openWorkspace(ctx context.Context, workspace *jobdir.Workspace, found previousWorkspace, env map[string]string) error {
	if workspace == nil {
		if _, err := os.Stat(at.replica.WorkDir); err != nil {
			return fmt.Errorf("the folder to run in: %w", err)
		}
		return at.placeInputs(ctx)
	}
	if found.whole != nil {
		if err := at.reopen(ctx, workspace); err != nil {
			return err
		}
	} else if err := at.build(ctx, workspace, found, env); err != nil {
		// Everything in the half-built workspace is also stored elsewhere.
		return errors.Join(err, at.agent.disk().Remove(context.WithoutCancel(ctx), workspace.Name()))
	}
	work, err := at.agent.openWork(ctx, workspace, at.number)
	if err != nil {
		return err
	}
	at.copies.work.Store(work)
	return at.importFromCopy(env)
}

// reopen reuses a workspace as the last attempt left it.
func (at *attempt) reopen(ctx context.Context, workspace *jobdir.Workspace) error {
	a := at.agent
	if workspace.Checkout {
		a.plan.Code.Commit = workspace.Code
	}
	// If the last attempt's agent was killed, its results have not been listed.
	last := at.number - 1
	if _, stored, err := workspace.AttemptWork(ctx, a.durableStore(), last); !stored && err == nil && last >= workspace.Since {
		_ = (&replicaWork{agent: a, workspace: workspace, attempt: last}).finish(ctx)
	}
	// The job may have removed its own working directory.
	if err := os.MkdirAll(at.replica.WorkDir, 0o777); err != nil || !a.hasPeers() {
		return err
	}
	if err := errors.Join(at.removeBorrowed(ctx, workspace), at.borrowFromPeers(ctx, workspace)); err != nil {
		return err
	}
	return workspace.Open(ctx, a.disk())
}

// build makes a workspace from the code and the inputs, and then adds the files that the job resumes from.
func (at *attempt) build(ctx context.Context, workspace *jobdir.Workspace, found previousWorkspace, env map[string]string) error {
	a := at.agent
	if err := at.fill(ctx, workspace, found, env); err != nil {
		return err
	}
	workspace.Keep = runtimes.Keep(at.replica)
	workspace.Code = cmp.Or(a.plan.Code.Digest, a.plan.Code.Commit)
	if err := workspace.TakeBaseline(ctx, a.disk(), a.untouchedCode(ctx, workspace, false)); err != nil {
		return err
	}
	var err error
	switch {
	case found.copied != nil:
		err = describe("restoring the job's folder from its storage", at.restore(ctx, workspace, found.copied))
	case found.trimmed != nil:
		err = describe("taking up the job's results", at.takeOver(ctx, workspace, a.disk(), found.trimmed, nil))
	case a.plan.Spec.Resume != "" && !a.plan.Spec.Retry.Fresh:
		err = describe("copying the results of job "+a.plan.Spec.Resume, at.resumeWorkspace(ctx, workspace))
	}
	peersMayHaveWork := at.number > 1 || a.mayRejoin()
	if err == nil && a.hasPeers() && !a.startsFresh() && peersMayHaveWork {
		err = at.borrowFromPeers(ctx, workspace)
	}
	if err != nil {
		return err
	}
	return workspace.Open(ctx, a.disk())
}

// fill puts the code and the inputs in an empty working directory.
func (at *attempt) fill(ctx context.Context, workspace *jobdir.Workspace, found previousWorkspace, env map[string]string) error {
	a := at.agent
	dir := at.replica.WorkDir
	// An agent that was killed may have left this workspace half built.
	if found.copied != nil || a.mayRejoin() {
		if err := errors.Join(a.disk().Remove(ctx, workspace.File()), a.disk().Remove(ctx, workspace.Name())); err != nil {
			return err
		}
	}
	if err := a.unpackCode(ctx, dir, true); err != nil {
		return err
	}
	gitDir, err := a.placeRepository(ctx, at.replica.Workspace, dir, true)
	if err != nil {
		return fmt.Errorf("making the job's git repository: %w", err)
	}
	at.warnOfArchival(gitDir)
	workspace.GitDir, _ = filepath.Rel(dir, gitDir) // it stays empty if there is none
	// The branch may have moved since the job began.
	if git := a.plan.Spec.Git; git != nil && found.copied != nil && found.copied.Code != "" {
		git.Ref = found.copied.Code
	}
	if err := runtimes.Checkout(ctx, at.replica, env); err != nil {
		return err
	}
	return at.placeInputs(ctx)
}

// restore makes a new workspace match the bucket's copy.
func (at *attempt) restore(ctx context.Context, workspace, copied *jobdir.Workspace) error {
	a := at.agent
	for _, file := range copied.Baseline {
		if err := removeWithEmptyParents(a.workspacePath(workspace), file.Path, workspace.WorkDir); err != nil {
			return err
		}
	}
	whole := slices.DeleteFunc(slices.Clone(copied.Work), func(file jobdir.File) bool { return file.Incomplete })
	return mirror.Fetch(ctx, a.mirror, whole, a.workspacePath(workspace))
}

// removeWithEmptyParents removes a file and any folders above it that become empty, stopping at spared.
func removeWithEmptyParents(dir, name, spared string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.RemoveAll(name); err != nil {
		return err
	}
	for name = filepath.Dir(name); name != "." && name != spared; name = filepath.Dir(name) {
		if root.Remove(name) != nil {
			break
		}
	}
	return nil
}
