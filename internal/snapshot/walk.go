package snapshot

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/job"
)

const (
	listBatch = 4096
	// surveyTime is how long a walk goes on after it has passed a limit, to find what is large.
	surveyTime = 500 * time.Millisecond
)

// workers is more than the cores because on a network file system each call waits.
func workers() int { return min(2*runtime.GOMAXPROCS(0), 16) }

// entry is a file, a link or a folder to ship.
type entry struct {
	// path is slash-separated and relative to the scanned folder.
	path string
	mode fs.FileMode
	kind kind
	link string
	stat fileStat
	sum  [sha256.Size]byte
}

// fileStat is what tells that a file has not changed.
type fileStat struct {
	size, modified, changed int64
	inode                   uint64
}

func fileEntry(path string, st *unix.Stat_t) entry {
	return entry{path: path, mode: fs.FileMode(st.Mode).Perm(), stat: fileStat{st.Size, st.Mtim.Nano(), st.Ctim.Nano(), st.Ino}}
}

func sizeOf(entries []entry) (size int64) {
	for i := range entries {
		size += entries[i].stat.size
	}
	return size
}

// identity is the same for every name of a file.
type identity struct{ device, inode uint64 }

func identityOf(st *unix.Stat_t) identity {
	return identity{uint64(st.Dev), st.Ino} //nolint:unconvert // it is narrower on macOS
}

// folder is one folder of a walk. Only the worker that visits it writes to it.
type folder struct {
	// path has a final slash, unless it is the top.
	path     string
	modified int64
	scope    scope
	entries  []entry
	children []*folder
	// ignored holds the paths that rules left out, where they could be linked in.
	ignored  []string
	warnings []string
}

// walker lists a tree breadth first, so that a walk that is cut short has seen some of everything.
type walker struct {
	root string
	// isInput turns the ignore rules off.
	isInput bool
	exclude map[string]bool
	include []string
	secrets []identity
	limits  limits

	size, count atomic.Int64
	// refuse marks the folder as refused, and sets cutShort after surveyTime.
	refuse   func()
	cutShort atomic.Bool
}

func (w *walker) walk(ctx context.Context, top *folder) error {
	var (
		mu       sync.Mutex
		queue    = []*folder{top}
		running  = 1
		group    sync.WaitGroup
		firstErr error
		work     func()
	)
	work = func() {
		mu.Lock()
		defer mu.Unlock()
		for len(queue) > 0 && firstErr == nil && !w.cutShort.Load() {
			f := queue[0]
			queue = queue[1:]
			mu.Unlock()
			err := w.visit(ctx, f)
			mu.Lock()
			firstErr = cmp.Or(firstErr, err)
			queue = append(queue, f.children...)
			for spare := len(queue) - 1; spare > 0 && running < workers(); spare-- {
				running++
				group.Go(work)
			}
		}
		running--
	}
	work()
	group.Wait()
	return firstErr
}

func (w *walker) visit(ctx context.Context, f *folder) error {
	abs := filepath.Join(w.root, f.path)
	if strings.Count(f.path, "/") > archive.MaxDepth {
		first, _, _ := strings.Cut(f.path, "/")
		return job.Errorf(job.ErrInvalid, "%q is more than %d folders deep: flatten it, or list it in %s", first, archive.MaxDepth, stintIgnoreName)
	}
	fd, err := unix.Open(abs, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	switch {
	case err == nil:
	case f.path != "" && errors.Is(err, fs.ErrNotExist):
		return nil
	case f.path != "" && errors.Is(err, fs.ErrPermission) && !w.isInput:
		f.warnings = append(f.warnings, fmt.Sprintf("%q cannot be read and is shipped empty", f.path))
		return nil
	default:
		return &fs.PathError{Op: "open", Path: abs, Err: err}
	}
	dir := os.NewFile(uintptr(fd), abs)
	defer dir.Close()
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return &fs.PathError{Op: "stat", Path: abs, Err: err}
	}
	f.modified = st.Mtim.Nano()
	for first := true; !w.cutShort.Load() && ctx.Err() == nil; first = false {
		// A short batch need not be the last: ReadDir leaves out a file that goes while it is listed.
		batch, err := dir.ReadDir(listBatch)
		if errors.Is(err, io.EOF) {
			if first && !w.isInput && f.scope.isSubmodule() {
				f.warnings = append(f.warnings, fmt.Sprintf("the submodule %q is empty, and so is the job's copy: run `git submodule update --init --recursive`", strings.TrimSuffix(f.path, "/")))
			}
			break
		} else if err != nil {
			return err
		}
		if first && !w.isInput {
			mayExist := func(name string) bool {
				return len(batch) > listBatch/2 || slices.ContainsFunc(batch, func(d fs.DirEntry) bool { return d.Name() == name })
			}
			if err := f.scope.load(ctx, abs, mayExist); err != nil {
				return err
			}
		}
		if err := w.addAll(f, fd, batch); err != nil {
			return err
		}
	}
	slices.SortFunc(f.entries, func(a, b entry) int { return strings.Compare(a.path, b.path) })
	slices.SortFunc(f.children, func(a, b *folder) int { return strings.Compare(a.path, b.path) })
	return ctx.Err()
}

func (w *walker) addAll(f *folder, fd int, batch []fs.DirEntry) error {
	before := len(f.entries)
	children := len(f.children)
	f.entries = slices.Grow(f.entries, len(batch))
	for _, d := range batch {
		if err := w.add(f, fd, d); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("reading %s: %w", filepath.Join(w.root, f.path, d.Name()), err)
		}
	}
	added := len(f.entries) - before + len(f.children) - children
	totalSize := w.size.Add(sizeOf(f.entries[before:]))
	totalCount := w.count.Add(int64(added))
	if totalSize > w.limits.size || totalCount > w.limits.count {
		w.refuse()
	}
	return nil
}

func (w *walker) add(f *folder, fd int, d fs.DirEntry) error {
	name := d.Name()
	inner := f.scope
	path := f.path + name
	if w.exclude[path] {
		return nil
	}
	if !w.isInput {
		if neverShipped(name) {
			return nil
		}
		var ignoredBy *rule
		inner, ignoredBy = f.scope.applyRules(name, d.IsDir())
		if ignoredBy != nil && (d.IsDir() || !slices.Contains(w.include, path)) {
			f.ignore(path)
			return nil
		}
	}
	if d.IsDir() {
		f.children = append(f.children, &folder{path: path + "/", scope: inner})
		return nil
	}
	var st unix.Stat_t
	if err := unix.Fstatat(fd, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		w.addFile(f, path, &st)
	case unix.S_IFLNK:
		return w.addLink(f, path)
	}
	return nil
}

func (f *folder) ignore(path string) {
	if mayBeLinked(path) && len(f.ignored) <= maxLinks {
		f.ignored = append(f.ignored, path)
	}
}

func (w *walker) isSecret(st *unix.Stat_t) bool { return slices.Contains(w.secrets, identityOf(st)) }

func (w *walker) addFile(f *folder, path string, st *unix.Stat_t) {
	if !w.isSecret(st) {
		f.entries = append(f.entries, fileEntry(path, st))
		return
	}
	f.warnings = append(f.warnings, fmt.Sprintf("%q holds the job's secrets, so it is not stored with the job", path))
	if !w.isInput {
		f.ignore(path)
	}
}

// addLink never follows a link to a folder, so a loop does no harm.
func (w *walker) addLink(f *folder, path string) error {
	abs := filepath.Join(w.root, path)
	target, err := os.Readlink(abs)
	if err != nil {
		return err
	}
	if filepath.IsAbs(target) || !filepath.IsLocal(filepath.Join(f.path, target)) {
		// Either way, the link has to lead to the same thing from a copy of the folder.
		target = resolve(filepath.Dir(abs), target)
		var st unix.Stat_t
		if inside, ok := below(w.root, target); ok {
			target, err = filepath.Rel(filepath.Clean(f.path), inside)
			if err != nil {
				return err
			}
		} else if w.isInput && unix.Stat(abs, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG {
			// Model and data caches are folders of such links.
			w.addFile(f, path, &st)
			return nil
		} else {
			f.warnings = append(f.warnings, fmt.Sprintf(
				"%q is a link to %q, outside the folder: it works only where that path exists (--input ships the content)", path, target))
		}
	}
	f.entries = append(f.entries, entry{path: path, mode: fs.ModeSymlink, link: target})
	return nil
}

// below returns path relative to root, a real path, if that is where it lies.
func below(root, path string) (string, bool) {
	if parent, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		path = filepath.Join(parent, filepath.Base(path))
	}
	rel, err := filepath.Rel(root, path)
	return rel, err == nil && filepath.IsLocal(rel)
}

// each calls visit for f and every folder below it, in a fixed order.
func (f *folder) each(visit func(*folder)) {
	visit(f)
	for _, child := range f.children {
		child.each(visit)
	}
}
