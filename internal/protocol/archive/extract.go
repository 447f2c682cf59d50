package archive

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/sparse"
	"github.com/stintml/stint/job"
)

// The most that an archive may hold.
const (
	MaxEntries = 2_000_000
	MaxSize    = 1 << 40
	// MaxDepth is the most folders that may lie above an entry.
	MaxDepth = 256
)

// extractor writes the archives of a stack to one place.
type extractor struct {
	dest      string
	mayBeFile bool
	hardLinks bool
	// only, if set, chooses the paths to write.
	only func(name string) bool
	// isFile is set once dest has turned out to be a single file. The root is then the folder above it.
	isFile bool
	buffer []byte
	// entries and size count what the present archive has held so far.
	entries int
	size    int64
	times   timeReader
	// folderTimes are set last, since each file that is made in a folder changes its time.
	folderTimes map[string]time.Time
	root        *os.Root
	// parent is the folder of the latest entry, which is most often that of the next too.
	parent     *os.Root
	parentName string
}

func newExtractor(dest string) *extractor {
	return &extractor{dest: dest, buffer: make([]byte, bufferSize), folderTimes: map[string]time.Time{}}
}

// base unpacks an archive that is not a layer.
func (x *extractor) base(ctx context.Context, archive *tar.Reader, times Times) error {
	x.times = timeReader{rest: times}
	found, err := x.all(ctx, archive)
	switch {
	case err != nil:
		return err
	case !found:
		return damaged(io.ErrUnexpectedEOF)
	case x.root == nil:
		return os.MkdirAll(x.dest, 0o755)
	}
	return nil
}

// layer makes a layer's changes, and returns them.
func (x *extractor) layer(ctx context.Context, archive *tar.Reader) ([]Change, error) {
	changes, err := readChanges(archive)
	if err != nil {
		return nil, err
	}
	for _, c := range changes {
		if c.Op == Remove && x.wants(c.Path) {
			if err := x.remove(c.Path); err != nil {
				return nil, fmt.Errorf("removing %q: %w", c.Path, err)
			}
		}
	}
	x.times = timeReader{}
	if _, err := x.all(ctx, archive); err != nil {
		return nil, err
	}
	for _, c := range changes {
		if x.wants(c.Path) {
			x.touch(c.Path, c.Modified)
		}
	}
	return changes, nil
}

func (x *extractor) wants(name string) bool { return x.only == nil || x.only(name) }

// all unpacks the rest of an archive, and reports whether there was any.
func (x *extractor) all(ctx context.Context, archive *tar.Reader) (found bool, _ error) {
	x.entries = 0
	x.size = 0
	for ; ctx.Err() == nil; found = true {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return found, nil
		case err != nil:
			return found, damaged(err)
		case header.Typeflag == tar.TypeXGlobalHeader:
			if itsVersion, err := versionOf(header); err != nil {
				return found, err
			} else if itsVersion == layerVersion {
				return found, damaged(errors.New("it is a layer, and has no base"))
			}
		default:
			if err := x.entry(header, storage.ContextReader(ctx, archive)); err != nil {
				return found, fmt.Errorf("unpacking %q: %w", header.Name, err)
			}
		}
	}
	return found, ctx.Err()
}

func (x *extractor) entry(header *tar.Header, content io.Reader) error {
	name := path.Clean(header.Name)
	if err := x.admit(name, header.Size); err != nil {
		return err
	}
	// Each file and folder has its turn among the times, even if it is not wanted.
	var modified time.Time
	switch header.Typeflag {
	case tar.TypeDir:
		modified = x.times.next(time.Time{})
	case tar.TypeReg:
		modified = x.times.next(header.ModTime)
	}
	if !x.wants(name) {
		return nil
	}
	if name == Self && header.Typeflag == tar.TypeReg && x.mayBeFile && x.root == nil {
		x.isFile = true
	}
	parent, base, err := x.enterFolderOf(name, true)
	if err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		if !modified.IsZero() {
			x.folderTimes[name] = modified
		}
		return parent.MkdirAll(base, 0o755)
	case tar.TypeSymlink:
		return replacing(parent, base, func() error { return parent.Symlink(header.Linkname, base) })
	case tar.TypeReg:
		if isPatch(header) {
			return x.patch(parent, base, header, content)
		}
		return writeFile(parent, base, header, modified, func(w io.Writer) error {
			_, err := io.CopyBuffer(w, content, x.buffer)
			return err
		})
	case tar.TypeLink:
		if x.hardLinks {
			return x.root.Link(header.Linkname, name)
		}
	}
	return job.Errorf(job.ErrInvalid, "it is not a file, a folder or a symbolic link")
}

func (x *extractor) admit(name string, size int64) error {
	switch {
	case !filepath.IsLocal(name):
		return job.Errorf(job.ErrInvalid, "it leads out of the destination")
	case strings.Count(name, "/") > MaxDepth:
		return job.Errorf(job.ErrInvalid, "it lies more than %d folders deep", MaxDepth)
	case x.entries >= MaxEntries:
		return job.Errorf(job.ErrInvalid, "the archive has more than %d entries", MaxEntries)
	case size < 0 || size > MaxSize-x.size:
		return job.Errorf(job.ErrInvalid, "the archive holds more than %s", job.Bytes(MaxSize))
	}
	x.entries++
	x.size += size
	return nil
}

// enterFolderOf opens the folder that holds a path, and returns the path's name in it.
func (x *extractor) enterFolderOf(name string, create bool) (parent *os.Root, base string, err error) {
	top := x.dest
	if x.isFile {
		// The root is the folder above the destination, so nothing else may be written.
		if name != Self {
			return nil, "", job.Errorf(job.ErrInvalid, "it follows the file of an archive that holds only one")
		}
		top = filepath.Dir(x.dest)
		name = filepath.Base(x.dest)
	}
	if x.root == nil {
		if err := os.MkdirAll(top, 0o755); err != nil {
			return nil, "", err
		}
		if x.root, err = os.OpenRoot(top); err != nil {
			return nil, "", err
		}
	}
	if dir := path.Dir(name); x.parent == nil || x.parentName != dir {
		err = x.enter(dir, create)
	}
	return x.parent, path.Base(name), err
}

func (x *extractor) enter(dir string, create bool) (err error) {
	if x.parent != nil {
		x.parent.Close()
	}
	x.parentName = dir
	x.parent, err = x.root.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) && create {
		if err = x.root.MkdirAll(dir, 0o755); err == nil {
			x.parent, err = x.root.OpenRoot(dir)
		}
	}
	// A folder keeps the time that it has, unless an archive gives it another.
	if _, known := x.folderTimes[dir]; !known && err == nil && dir != "." {
		if info, err := x.parent.Stat("."); err == nil {
			x.folderTimes[dir] = info.ModTime()
		}
	}
	return err
}

func (x *extractor) remove(name string) error {
	parent, base, err := x.enterFolderOf(name, false)
	delete(x.folderTimes, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return parent.RemoveAll(base)
}

// touch sets a time, unless that is 0. Some mounted stores keep no times, which is no reason to fail.
func (x *extractor) touch(name string, nanoseconds int64) {
	if nanoseconds == 0 {
		return
	}
	parent, base, err := x.enterFolderOf(name, false)
	if err != nil {
		return
	}
	modified := time.Unix(0, nanoseconds)
	switch info, err := parent.Lstat(base); {
	case err != nil:
	case info.IsDir():
		x.folderTimes[name] = modified
	case info.Mode().IsRegular():
		_ = parent.Chtimes(base, modified, modified)
	}
}

func (x *extractor) patch(parent *os.Root, name string, header *tar.Header, patch io.Reader) error {
	// A file that the user read through its group may have a mode that keeps its new owner out.
	_ = parent.Chmod(name, 0o600)
	earlier, err := parent.Open(name)
	if err != nil {
		return err
	}
	// It can still be read once the new file has taken its name.
	defer earlier.Close()
	return writeFile(parent, name, header, time.Time{}, func(w io.Writer) error {
		size, err := ApplyPatch(w, earlier, patch, MaxSize-x.size)
		x.size += size
		return err
	})
}

// writeFile leaves a hole for each block of zeros, so that a sparse file stays sparse.
func writeFile(parent *os.Root, name string, header *tar.Header, modified time.Time, write func(io.Writer) error) error {
	var f *os.File
	err := replacing(parent, name, func() (err error) {
		f, err = parent.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		return err
	})
	if err != nil {
		return err
	}
	out := sparse.NewWriter(f, 0)
	if err = write(out); err == nil {
		err = out.Flush()
	}
	// Some mounted stores keep no modes or times, which is no reason to fail.
	_ = f.Chmod(header.FileInfo().Mode().Perm())
	if err = errors.Join(err, f.Close()); err != nil {
		_ = parent.Remove(name)
		return err
	}
	_ = parent.Chtimes(name, modified, modified)
	return nil
}

func replacing(parent *os.Root, name string, create func() error) error {
	err := create()
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := parent.Remove(name); err != nil {
		return err
	}
	return create()
}

func (x *extractor) close() {
	for name, modified := range x.folderTimes {
		_ = x.root.Chtimes(name, modified, modified) // some mounted stores keep no times
	}
	for _, root := range []*os.Root{x.parent, x.root} {
		if root != nil {
			root.Close()
		}
	}
}
