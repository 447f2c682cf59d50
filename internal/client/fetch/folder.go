package fetch

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Options configures a [Folder].
type Options struct {
	// RecordsDir is where stint records which files are its own copies.
	RecordsDir string
	// Force replaces files that differ.
	Force bool
	// Parallel is how many small files are asked for at once, if that is more than a few.
	Parallel int
	// OnBytes is told how many more bytes have arrived, and by how many the total has changed. What need not be sent is taken off it.
	OnBytes func(done, total int64)
	// OnWait is called if another pull into the folder has to end first.
	OnWait func()
	// OnOutage, if set, is called when the source has been out of reach for a few tries.
	OnOutage func(error)
}

// Folder is the place that files are brought to. One pull at a time has it open.
type Folder struct {
	Options
	root   *os.Root
	lock   *os.File
	copies *copies
	source Source
	// parts holds the names of the part files, and for each whether this pull wrote to it.
	parts sync.Map
	// made holds the folders that are known to exist.
	made sync.Map
	// flushTogether is set while small downloads are left for one flush.
	flushTogether bool
	turns         turns
	recovery      recovery
}

// Open waits until no other pull is filling dir, which must exist.
func Open(ctx context.Context, dir string, options Options) (*Folder, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return nil, err
	}
	f := &Folder{Options: options, turns: make(turns, storage.ParallelOnDisk)}
	f.Parallel = max(f.Parallel, storage.ParallelOnDisk)
	f.root, err = os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	top := topFolder(dir)
	if err = f.takeLock(ctx, top); err == nil {
		f.copies, err = loadCopies(options.RecordsDir, top, dir)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Close lets the next pull begin.
func (f *Folder) Close() {
	f.root.Close()
	f.lock.Close()
}

// HasCopies reports whether an earlier pull of a running job left files here.
func (f *Folder) HasCopies() bool { return len(f.copies.all()) > 0 }

// topFolder returns the job's folder if dir is where one trial or the checkpoints go within it.
// Pulls of the whole and of a part meet the same files, so they share a lock and a record.
func topFolder(dir string) string {
	top := regexp.MustCompile(`(/trial-\d+|/\.?checkpoints)+$`).ReplaceAllString(dir, "")
	if unix.Access(top, unix.R_OK) != nil {
		return dir
	}
	return top
}

// takeLock locks the folder itself, which leaves no file among the results.
func (f *Folder) takeLock(ctx context.Context, dir string) (err error) {
	f.lock, err = os.Open(dir)
	if err != nil {
		return err
	}
	for tries := 0; ; tries++ {
		// Some network file systems have no locks, and a pull must work there too.
		if err := syscall.Flock(int(f.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return nil
		}
		if tries == 20 {
			f.OnWait()
		}
		if err := backoff.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

// examine compares a file with what has its name in the folder, whose stamp it returns.
// The outcome is downloaded if the file is to be fetched.
func (f *Folder) examine(ctx context.Context, file job.File) (Outcome, stamp, error) {
	name := path.Clean(file.Path)
	leadsOut := file.Link != "" && !staysInside(name, file.Link)
	if !filepath.IsLocal(name) || name == "." || leadsOut {
		return Unsafe, stamp{}, nil
	}
	existing, err := f.root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return downloaded, stamp{}, nil
	case errors.Is(err, syscall.ENOTDIR):
		return Differs, stamp{}, nil
	case err != nil:
		return 0, stamp{}, err
	case existing.IsDir():
		return Differs, stamp{}, nil
	}
	found := stampOf(existing)
	earlier, ours := f.ownCopy(name)
	same, err := f.isSame(ctx, name, existing, file)
	switch {
	case err != nil:
		return 0, found, err
	case same && ours && earlier.File.Mode == file.Mode:
		f.record(file, found)
		return Arrived, found, nil
	case same && !ours:
		// If it is a copy of something else, it now stands for both, and neither may replace it.
		f.copies.forget(name)
		return Arrived, found, nil
	case same || f.Force:
		return downloaded, found, nil
	case !ours:
		return Differs, found, nil
	}
	rewrote, err := f.source.Rewrote(ctx, earlier, file)
	if !rewrote {
		return LastCopy, found, err
	}
	return downloaded, found, err
}

// comparedUpTo is the size up to which an earlier copy is compared byte for byte once the job has ended.
const comparedUpTo = 64 << 20

func (f *Folder) isSame(ctx context.Context, name string, existing fs.FileInfo, file job.File) (bool, error) {
	if file.Link != "" {
		target, err := f.root.Readlink(name)
		return err == nil && target == file.Link, nil
	}
	if !existing.Mode().IsRegular() || existing.Size() != file.Size {
		return false, nil
	}
	// A pull gives a copy the time of its original. But the job, or the user, may have put the time back after an edit.
	earlier, recorded := f.copies.get(name)
	endedAndSmall := !f.source.Running() && file.Size <= comparedUpTo
	worthComparing := endedAndSmall || earlier.Stamp != stampOf(existing)
	mustCompare := recorded && worthComparing
	if !mustCompare && file.ModTime.Nanosecond() != 0 && existing.ModTime().Equal(file.ModTime) {
		return true, nil
	}
	ours, err := f.localDigest(name)
	if err != nil {
		return false, err
	}
	theirs, size, err := f.remoteDigest(ctx, file, file.Size)
	return size == file.Size && bytes.Equal(ours, theirs), err
}

// place gives a download its name, or makes a link.
func (f *Folder) place(file job.File, staged part) (Result, error) {
	name := path.Clean(file.Path)
	if err := f.makeFolder(path.Dir(name)); err != nil {
		return Result{}, err
	}
	// The user may have saved a file there during the download.
	if existing, err := f.root.Lstat(name); err == nil && !f.Force && stampOf(existing) != staged.replaces {
		return Result{Outcome: Differs}, nil
	}
	var err error
	switch {
	case file.Link == "":
		if err = f.root.Chtimes(staged.name, time.Time{}, file.ModTime); err == nil {
			err = f.root.Rename(staged.name, name)
		}
		if err == nil {
			f.parts.Delete(staged.name)
		}
	case strings.HasPrefix(file.Link, "..") && f.crossesLink(path.Dir(name)):
		return Result{Outcome: Unsafe}, nil
	default:
		if err = f.root.Remove(name); err == nil || errors.Is(err, fs.ErrNotExist) {
			err = f.root.Symlink(file.Link, name)
		}
	}
	if err != nil || !f.source.Running() {
		return Result{Outcome: Arrived}, err
	}
	placed, err := f.root.Lstat(name)
	if err == nil {
		f.record(file, stampOf(placed))
	}
	return Result{Outcome: Arrived}, err
}

func (f *Folder) makeFolder(dir string) error {
	if _, ok := f.made.Load(dir); ok {
		return nil
	}
	err := f.root.MkdirAll(dir, 0o777)
	if err == nil {
		f.made.Store(dir, true)
	}
	return err
}

func (f *Folder) record(file job.File, placed stamp) {
	file.Path = path.Clean(file.Path)
	origin, attempt := f.source.Origin(file.Path)
	f.copies.set(Copy{File: file, Origin: origin, Attempt: attempt, Stamp: placed})
}

// ownCopy returns what an earlier pull from this source wrote under a name, if nobody has touched it since.
func (f *Folder) ownCopy(name string) (Copy, bool) {
	earlier, ok := f.copies.get(name)
	if !ok {
		return earlier, false
	}
	origin, _ := f.source.Origin(name)
	existing, err := f.root.Lstat(name)
	return earlier, err == nil && origin == earlier.Origin && stampOf(existing) == earlier.Stamp
}

// staysInside allows ".." only at the start of a link, since later on it could follow another link out.
func staysInside(name, target string) bool {
	upOnlyAtStart := path.Clean(target) == target || !strings.Contains(target, "..")
	return !path.IsAbs(target) && filepath.IsLocal(path.Join(path.Dir(name), target)) && upOnlyAtStart
}

// crossesLink reports whether dir is reached through a link, so that its name does not tell how deep it lies.
func (f *Folder) crossesLink(dir string) bool {
	for ; dir != "."; dir = path.Dir(dir) {
		if info, err := f.root.Lstat(dir); err != nil || !info.IsDir() {
			return true
		}
	}
	return false
}

// parents yields the folders above a name, nearest first.
func parents(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for dir := path.Dir(name); dir != "." && dir != "/"; dir = path.Dir(dir) {
			if !yield(dir) {
				return
			}
		}
	}
}
