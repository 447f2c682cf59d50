package agent

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/protocol/jobdir"
)

// Most scripts save on rank 0 and load on every rank. So a replica that resumes gets the files that the
// other replicas wrote. These are called borrowed files, and are not among its results.

// On a shared disk, a replica gets copies of up to copyBudget bytes in all. Past that, a file of largeFile
// bytes or more is hard-linked, because many replicas would fill the disk with copies.
const (
	copyBudget = 1 << 30
	largeFile  = 16 << 20
)

// pendingLink is a large file to link into this replica's workspace, and the rank whose workspace has it.
type pendingLink struct {
	file jobdir.File
	rank int
}

// removeBorrowed removes the files that the last attempt borrowed and did not change. Their owners may have newer ones.
func (at *attempt) removeBorrowed(ctx context.Context, workspace *jobdir.Workspace) error {
	a := at.agent
	for _, file := range workspace.Baseline {
		if !file.Borrowed {
			continue
		}
		entry, err := a.disk().Stat(ctx, path.Join(workspace.Name(), file.Path))
		if err != nil {
			continue
		}
		// A hard link that is still shared shows its owner's changes, which are not this replica's.
		if now := jobdir.FileOf(workspace.Name(), entry); now.Same(file) || isShared(filepath.Join(a.workspacePath(workspace), file.Path), file) {
			if err := removeWithEmptyParents(a.workspacePath(workspace), file.Path, workspace.WorkDir); err != nil {
				return err
			}
		}
	}
	workspace.Baseline = slices.DeleteFunc(workspace.Baseline, func(file jobdir.File) bool { return file.Borrowed })
	return nil
}

func isShared(name string, borrowed jobdir.File) bool {
	var stat syscall.Stat_t
	return syscall.Lstat(name, &stat) == nil && stat.Ino == borrowed.Inode && stat.Nlink > 1
}

func (at *attempt) borrowFromPeers(ctx context.Context, workspace *jobdir.Workspace) error {
	peers, err := at.peerWorkspaces(ctx)
	if err != nil {
		return err
	}
	for _, peer := range peers {
		var work jobdir.Files
		stored := false
		if !peer.Listed {
			// The stored list saves each replica from scanning every other replica's workspace.
			work, stored, err = peer.AttemptWork(ctx, at.agent.durableStore(), at.number-1)
		}
		if err == nil && !stored {
			work, _, err = peer.Changes(ctx, at.agent.durableStore())
		}
		if err == nil {
			err = at.borrow(ctx, workspace, peer, work)
		}
		if err != nil {
			return describe("copying the files of "+peer.Replica, err)
		}
	}
	return nil
}

func (at *attempt) peerWorkspaces(ctx context.Context) ([]*jobdir.Workspace, error) {
	a := at.agent
	all, err := jobdir.Reader{Store: a.durableStore()}.Workspaces(ctx, a.jobID, "")
	return slices.DeleteFunc(jobdir.Latest(all), func(f *jobdir.Workspace) bool { return f.Replica == a.slot.Name() }), err
}

// borrow adds the files of another replica that the workspace lacks.
func (at *attempt) borrow(ctx context.Context, workspace, from *jobdir.Workspace, work jobdir.Files) error {
	a := at.agent
	var files jobdir.Files
	for _, file := range work {
		name, fits := placeIn(workspace, from, file.Path)
		if !fits || file.Incomplete || !isVacant(a.workspacePath(workspace), name) {
			continue
		}
		file.Path = name
		switch {
		case file.Size < largeFile || at.borrowedBytes+file.Size <= copyBudget || a.usesBucket():
			at.borrowedBytes += file.Size
			files = append(files, file)
		case from.Job == a.jobID:
			at.pendingLinks = append(at.pendingLinks, pendingLink{file, from.Rank})
		default:
			at.pendingLinks = append(at.pendingLinks, pendingLink{file, a.successorRank(from.Rank)})
		}
	}
	// An owner that is already running may delete a file meanwhile.
	if err := mirror.Fetch(ctx, a.durableStore(), files, a.workspacePath(workspace)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, file := range files {
		at.markBorrowed(ctx, workspace, file.Path, false)
	}
	return nil
}

func (at *attempt) markBorrowed(ctx context.Context, workspace *jobdir.Workspace, name string, linked bool) {
	entry, err := at.agent.disk().Stat(ctx, path.Join(workspace.Name(), name))
	if err != nil {
		return
	}
	file := jobdir.FileOf(workspace.Name(), entry)
	file.Key = ""
	file.Borrowed = true
	if linked {
		file.Changed = 0 // every new hard link updates the change time
	}
	workspace.Baseline = append(workspace.Baseline, file)
}

// linkLargeFiles links in the other replicas' large files. It runs once all replicas are ready, since
// only then are their workspaces filled.
func (at *attempt) linkLargeFiles(ctx context.Context) error {
	if len(at.pendingLinks) == 0 {
		return nil
	}
	a := at.agent
	workspace := at.copies.work.Load().workspace
	peers, err := at.peerWorkspaces(ctx)
	if err != nil {
		return err
	}
	for _, l := range at.pendingLinks {
		i := slices.IndexFunc(peers, func(f *jobdir.Workspace) bool { return f.Rank == l.rank })
		if i < 0 || !isVacant(a.workspacePath(workspace), l.file.Path) {
			continue
		}
		l.file.Key = path.Join(peers[i].Name(), l.file.Path)
		if err := a.linkOrCopy(ctx, l.file, workspace); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return describe("copying the files of "+peers[i].Replica, err)
		}
		at.markBorrowed(ctx, workspace, l.file.Path, true)
	}
	return workspace.Write(ctx, a.disk())
}

func (a *agent) linkOrCopy(ctx context.Context, file jobdir.File, workspace *jobdir.Workspace) error {
	dest := filepath.Join(a.workspacePath(workspace), file.Path)
	if os.MkdirAll(filepath.Dir(dest), 0o777) == nil && os.Link(filepath.Join(a.disk().Root(), file.Key), dest) == nil {
		return nil
	}
	return mirror.Fetch(ctx, a.disk(), jobdir.Files{file}, a.workspacePath(workspace))
}
