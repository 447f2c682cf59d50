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

// Most scripts save on rank 0 and load on every rank. So a replica that goes on from
// earlier work borrows what the others made. Borrowed files are not among its results.

// On a shared disk, a replica gets copies of up to copyBudget bytes in all. Past that, a file of
// largeLoan bytes or more is lent as a hard link, or many replicas would fill the disk with copies.
const (
	copyBudget = 1 << 30
	largeLoan  = 16 << 20
)

// loan is a large file that a replica is to be linked to, and the rank whose folder has it.
type loan struct {
	file jobdir.File
	rank int
}

// returnBorrowed removes the files that the last attempt borrowed and did not change. Their owners may have newer ones.
func (at *attempt) returnBorrowed(ctx context.Context, folder *jobdir.Folder) error {
	a := at.agent
	for _, file := range folder.Baseline {
		if !file.Borrowed {
			continue
		}
		entry, err := a.disk().Stat(ctx, path.Join(folder.Name(), file.Path))
		if err != nil {
			continue
		}
		// A hard link that is still shared shows its owner's changes, which are not this replica's.
		if now := jobdir.FileOf(folder.Name(), entry); now.Same(file) || isShared(filepath.Join(a.folderPath(folder), file.Path), file) {
			if err := removeWithEmptyParents(a.folderPath(folder), file.Path, folder.WorkDir); err != nil {
				return err
			}
		}
	}
	folder.Baseline = slices.DeleteFunc(folder.Baseline, func(file jobdir.File) bool { return file.Borrowed })
	return nil
}

func isShared(name string, borrowed jobdir.File) bool {
	var stat syscall.Stat_t
	return syscall.Lstat(name, &stat) == nil && stat.Ino == borrowed.Inode && stat.Nlink > 1
}

func (at *attempt) borrowFromPeers(ctx context.Context, folder *jobdir.Folder) error {
	a := at.agent
	peers, err := at.peerFolders(ctx)
	if err != nil {
		return err
	}
	for _, peer := range peers {
		var work jobdir.Files
		noted := false
		if !peer.Listed {
			// The note saves each replica a walk through every other's folder.
			work, noted, err = peer.AttemptWork(ctx, a.lasting(), at.number-1)
		}
		if err == nil && !noted {
			work, _, err = peer.Changes(ctx, a.lasting())
		}
		if err == nil {
			err = at.borrow(ctx, folder, peer, work)
		}
		if err != nil {
			return describe("copying the files of "+peer.Replica, err)
		}
	}
	return nil
}

func (at *attempt) peerFolders(ctx context.Context) ([]*jobdir.Folder, error) {
	a := at.agent
	all, err := jobdir.Reader{Store: a.lasting()}.Folders(ctx, a.jobID, "")
	return slices.DeleteFunc(jobdir.Latest(all), func(f *jobdir.Folder) bool { return f.Replica == a.slot.Name() }), err
}

// borrow adds those files of another replica that the folder lacks.
func (at *attempt) borrow(ctx context.Context, folder, from *jobdir.Folder, work jobdir.Files) error {
	a := at.agent
	var files jobdir.Files
	for _, file := range work {
		name, fits := placeIn(folder, from, file.Path)
		if !fits || file.Incomplete || !isVacant(a.folderPath(folder), name) {
			continue
		}
		file.Path = name
		switch {
		case file.Size < largeLoan || at.borrowedBytes+file.Size <= copyBudget || a.usesBucket():
			at.borrowedBytes += file.Size
			files = append(files, file)
		case from.Job == a.jobID:
			at.loans = append(at.loans, loan{file, from.Rank})
		default:
			at.loans = append(at.loans, loan{file, a.heirOf(from.Rank)})
		}
	}
	// An owner that is already running may delete a file meanwhile.
	if err := mirror.Fetch(ctx, a.lasting(), files, a.folderPath(folder)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, file := range files {
		at.noteBorrowed(ctx, folder, file.Path, false)
	}
	return nil
}

func (at *attempt) noteBorrowed(ctx context.Context, folder *jobdir.Folder, name string, linked bool) {
	entry, err := at.agent.disk().Stat(ctx, path.Join(folder.Name(), name))
	if err != nil {
		return
	}
	file := jobdir.FileOf(folder.Name(), entry)
	file.Key = ""
	file.Borrowed = true
	if linked {
		file.Changed = 0 // each further link moves it
	}
	folder.Baseline = append(folder.Baseline, file)
}

// takeLoans links in the large files of the other replicas. It comes when all are ready, since only then are their folders filled.
func (at *attempt) takeLoans(ctx context.Context) error {
	if len(at.loans) == 0 {
		return nil
	}
	a := at.agent
	folder := at.copies.work.Load().folder
	peers, err := at.peerFolders(ctx)
	if err != nil {
		return err
	}
	for _, l := range at.loans {
		i := slices.IndexFunc(peers, func(f *jobdir.Folder) bool { return f.Rank == l.rank })
		if i < 0 || !isVacant(a.folderPath(folder), l.file.Path) {
			continue
		}
		l.file.Key = path.Join(peers[i].Name(), l.file.Path)
		if err := a.linkOrCopy(ctx, l.file, folder); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return describe("copying the files of "+peers[i].Replica, err)
		}
		at.noteBorrowed(ctx, folder, l.file.Path, true)
	}
	return folder.Write(ctx, a.disk())
}

func (a *agent) linkOrCopy(ctx context.Context, file jobdir.File, folder *jobdir.Folder) error {
	dest := filepath.Join(a.folderPath(folder), file.Path)
	if os.MkdirAll(filepath.Dir(dest), 0o777) == nil && os.Link(filepath.Join(a.disk().Root(), file.Key), dest) == nil {
		return nil
	}
	return mirror.Fetch(ctx, a.disk(), jobdir.Files{file}, a.folderPath(folder))
}
