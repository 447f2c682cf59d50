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
	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/internal/protocol/jobdir"
)

// startsFresh reports whether each attempt has a folder of its own. Replicas that share no storage
// cannot give each other their files, so one would resume where another starts from nothing.
func (a *agent) startsFresh() bool {
	site := a.plan.Site
	sharesNothing := site.RetryInPlace && site.Mirror == "" && a.hasPeers()
	return a.plan.Spec.Retry.Fresh || sharesNothing
}

func (a *agent) hasPeers() bool {
	_, more := a.plan.Spec.Slot(1)
	return more
}

// inheritance is what an attempt finds of its replica's folder. At most one field is set.
type inheritance struct {
	// whole is on this disk, as the last attempt left it.
	whole *jobdir.Folder
	// copied is in the bucket.
	copied *jobdir.Folder
	// trimmed has only its results left, since the job had seemed to be over.
	trimmed *jobdir.Folder
}

func (a *agent) inherit(ctx context.Context, number int) (found inheritance, err error) {
	here, err := a.latestFolder(ctx, a.disk())
	if err != nil {
		return found, err
	}
	var copied *jobdir.Folder
	if a.usesBucket() {
		if copied, err = a.latestFolder(ctx, a.mirror); err != nil {
			return found, err
		}
	}
	serves := func(f *jobdir.Folder) bool { return f != nil && (!a.startsFresh() || f.Since == number) }
	switch {
	case serves(here) && !here.Listed:
		found.whole = here
	case serves(copied):
		found.copied = copied
	case serves(here):
		found.trimmed = here
	}
	return found, nil
}

// chooseFolder returns the folder that an attempt is to work in. It is nil for a job that runs in place.
func (a *agent) chooseFolder(ctx context.Context, number int) (*jobdir.Folder, inheritance, error) {
	spec := &a.plan.Spec
	if spec.InPlace {
		return nil, inheritance{}, nil
	}
	found, err := a.inherit(ctx, number)
	if err != nil {
		return nil, found, fmt.Errorf("looking for the job's folder: %w", err)
	}
	if found.whole != nil {
		return found.whole, found, nil
	}
	folder := &jobdir.Folder{
		Job: a.jobID, Replica: a.slot.Name(), Rank: a.slot.Rank, Since: number, WorkDir: jobdir.WorkDirFor(a.plan.Code.Folder),
		Selection: jobdir.Selection{Checkout: spec.Git != nil, Environments: a.linkedVenvs(), NoResults: spec.NoResults},
	}
	if found.copied != nil {
		folder.Since = found.copied.Since
	}
	return folder, found, nil
}

// folderPath returns where a folder is on this machine.
func (a *agent) folderPath(f *jobdir.Folder) string { return filepath.Join(a.disk().Root(), f.Name()) }

// workDirOf returns the working directory in a folder that chooseFolder gave.
func (a *agent) workDirOf(f *jobdir.Folder) string {
	if f == nil {
		return a.plan.Spec.Workdir
	}
	return filepath.Join(a.folderPath(f), f.WorkDir)
}

// openFolder makes the working directory ready for the command.
func (at *attempt) openFolder(ctx context.Context, folder *jobdir.Folder, found inheritance, env map[string]string) error {
	a := at.agent
	if folder == nil {
		if _, err := os.Stat(at.node.WorkDir); err != nil {
			return fmt.Errorf("the folder to run in: %w", err)
		}
		return at.placeInputs(ctx)
	}
	if found.whole != nil {
		if err := at.reopen(ctx, folder); err != nil {
			return err
		}
	} else if err := at.build(ctx, folder, found, env); err != nil {
		// It holds nothing that is not somewhere else too.
		return errors.Join(err, a.disk().Remove(context.WithoutCancel(ctx), folder.Name()))
	}
	work, err := a.openWork(ctx, folder, at.number)
	if err != nil {
		return err
	}
	at.copies.work.Store(work)
	if a.plan.Code.Digest == "" {
		return nil
	}
	return at.importFromCopy(env)
}

// reopen takes up a folder as the last attempt left it.
func (at *attempt) reopen(ctx context.Context, folder *jobdir.Folder) error {
	a := at.agent
	if folder.Checkout {
		a.plan.Code.Commit = folder.Code
	}
	a.noteAbandonedWork(ctx, folder, at.number-1)
	// The job may have removed its own working directory.
	if err := os.MkdirAll(at.node.WorkDir, 0o777); err != nil || !a.hasPeers() {
		return err
	}
	if err := errors.Join(at.returnBorrowed(ctx, folder), at.borrowFromPeers(ctx, folder)); err != nil {
		return err
	}
	return folder.Open(ctx, a.disk())
}

// build makes a folder from the code and the inputs, and then adds the work that the job goes on from.
func (at *attempt) build(ctx context.Context, folder *jobdir.Folder, found inheritance, env map[string]string) error {
	a := at.agent
	if err := at.fill(ctx, folder, found, env); err != nil {
		return err
	}
	folder.Keep = runtimes.Keep(at.node)
	folder.Code = cmp.Or(a.plan.Code.Digest, a.plan.Code.Commit)
	if err := folder.TakeBaseline(ctx, a.disk()); err != nil {
		return err
	}
	var err error
	switch {
	case found.copied != nil:
		err = describe("restoring the job's folder from its storage", at.restore(ctx, folder, found.copied))
	case found.trimmed != nil:
		err = describe("taking up the job's results", at.takeOver(ctx, folder, a.disk(), found.trimmed, nil))
	case a.plan.Spec.Resume != "" && !a.plan.Spec.Retry.Fresh:
		err = describe("copying the results of job "+a.plan.Spec.Resume, at.resumeFolder(ctx, folder))
	}
	peersMayHaveWork := at.number > 1 || a.mayRejoin()
	if err == nil && a.hasPeers() && !a.startsFresh() && peersMayHaveWork {
		err = at.borrowFromPeers(ctx, folder)
	}
	if err != nil {
		return err
	}
	return folder.Open(ctx, a.disk())
}

// fill puts the code and the inputs in an empty working directory.
func (at *attempt) fill(ctx context.Context, folder *jobdir.Folder, found inheritance, env map[string]string) error {
	a := at.agent
	dir := at.node.WorkDir
	// An agent that was killed may have begun this very folder.
	if found.copied != nil || a.mayRejoin() {
		if err := errors.Join(a.disk().Remove(ctx, folder.File()), a.disk().Remove(ctx, folder.Name())); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	if digest := a.plan.Code.Digest; digest != "" {
		if err := a.unpack(ctx, archive.Self, digest, dir, archive.Extract); err != nil {
			return fmt.Errorf("unpacking the job's code: %w", err)
		}
	}
	// The branch may have moved since the job began.
	if git := a.plan.Spec.Git; git != nil && found.copied != nil && found.copied.Code != "" {
		git.Ref = found.copied.Code
	}
	if err := runtimes.Checkout(ctx, at.node, env); err != nil {
		return err
	}
	return at.placeInputs(ctx)
}

// restore makes a new folder what the bucket's copy says that it was.
func (at *attempt) restore(ctx context.Context, folder, copied *jobdir.Folder) error {
	a := at.agent
	for _, file := range copied.Baseline {
		if err := removeWithEmptyParents(a.folderPath(folder), file.Path, folder.WorkDir); err != nil {
			return err
		}
	}
	whole := slices.DeleteFunc(slices.Clone(copied.Work), func(file jobdir.File) bool { return file.Incomplete })
	return mirror.Fetch(ctx, a.mirror, whole, a.folderPath(folder))
}

// removeWithEmptyParents removes a file, and then the folders above it that this leaves empty, other than spared.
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
