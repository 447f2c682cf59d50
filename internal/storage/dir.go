package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/stintml/stint/internal/base/ignore"
)

// partialPrefix starts the name of a file that Put has not finished. Listings leave it out.
const partialPrefix = ".stint-partial-"

// IsPartial reports whether a base name is that of such a file, for a Store that sees a Dir's folder from outside.
func IsPartial(name string) bool { return strings.HasPrefix(name, partialPrefix) }

// Dir is a [Store] and [Waiter] over a folder. No name or symbolic link leads out of it.
// It holds nothing open, and the folder is made, for its owner alone, by the first Put.
type Dir struct {
	root string
	// own means that the folder holds only files of stint and its jobs, so their modes may be changed.
	own bool
}

// NewDir returns the Store that is kept in the folder root.
func NewDir(root string) *Dir { return &Dir{root: root} }

// NewOwnDir is [NewDir] for a folder that jobs write in. A job may leave a file or a folder
// that not even its owner can read, so this Store gives the owner that right when it needs it.
func NewOwnDir(root string) *Dir { return &Dir{root: root, own: true} }

// Root returns the folder.
func (d *Dir) Root() string { return d.root }

// CheckName refuses a name that is not clean and relative. "." and "" name the root.
func CheckName(name string) error {
	if name == "" || fs.ValidPath(strings.ToValidUTF8(name, "_")) {
		return nil
	}
	return &fs.PathError{Op: "open", Path: name, Err: fs.ErrInvalid}
}

func (d *Dir) with(ctx context.Context, name string, do func(root *os.Root, name string) error) error {
	if err := errors.Join(ctx.Err(), CheckName(name)); err != nil {
		return err
	}
	root, err := os.OpenRoot(d.root)
	if err != nil {
		return err
	}
	defer root.Close()
	return do(root, path.Clean(name))
}

// unlessMissing also ignores a name whose parent is a file, and one that another NFS client removed.
func unlessMissing(err error) error {
	return ignore.Errors(err, fs.ErrNotExist, syscall.ENOTDIR, syscall.ESTALE)
}

func missing(err error) bool { return err != nil && unlessMissing(err) == nil }

func asNotExist(name string, err error) error {
	if missing(err) {
		return &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return err
}

// Stat implements [Store].
func (d *Dir) Stat(ctx context.Context, name string) (entry Entry, err error) {
	err = d.with(ctx, name, func(root *os.Root, name string) error {
		info, err := root.Lstat(name)
		if err != nil {
			return err
		}
		// Only opening a file makes NFS ask the server for its size.
		if info.Mode().IsRegular() {
			if f, current, err := openRegular(root, name); err == nil {
				info = current
				f.Close()
			}
		}
		entry, err = describe(root, name, info)
		entry.Name = name
		return err
	})
	return entry, asNotExist(name, err)
}

func describe(root *os.Root, name string, info fs.FileInfo) (entry Entry, err error) {
	entry = Entry{Size: info.Size(), Mode: info.Mode(), ModTime: info.ModTime()}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		entry.Inode = stat.Ino
		entry.Changed = changeTime(stat)
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		entry.Size = 0
		entry.Link, err = root.Readlink(name)
	}
	return entry, err
}

// List implements [Store].
func (d *Dir) List(ctx context.Context, dir string) ([]Entry, error) {
	return d.ListExcept(ctx, dir, nil)
}

// ListExcept is List without the files and folders for which skip returns true. skip may be nil.
func (d *Dir) ListExcept(ctx context.Context, dir string, skip func(name string) bool) ([]Entry, error) {
	var entries []Entry
	var walk func(parent *os.Root, base, name string) error
	walk = func(parent *os.Root, base, name string) error {
		folder, err := parent.OpenRoot(base + "/.")
		if err != nil {
			return err
		}
		defer folder.Close()
		children, err := childNames(folder, ".")
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		for _, child := range children {
			full := path.Join(name, child)
			if skip != nil && skip(full) {
				continue
			}
			info, err := folder.Lstat(child)
			switch {
			case err != nil:
			case info.IsDir():
				err = walk(folder, child, full)
			case info.Mode().IsRegular() || info.Mode()&fs.ModeSymlink != 0:
				var entry Entry
				entry, err = describe(folder, child, info)
				if err == nil {
					entry.Name = full
					entries = append(entries, entry)
				}
			}
			if unlessMissing(err) != nil {
				return err
			}
		}
		return nil
	}
	err := d.with(ctx, dir, func(root *os.Root, dir string) error {
		err := walk(root, dir, dir)
		if d.own && errors.Is(err, fs.ErrPermission) {
			makeReadable(root, dir)
			unlock(root, dir, func(name string) bool { return name != dir && skip != nil && skip(name) })
			entries = nil
			err = walk(root, dir, dir)
		}
		return err
	})
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, unlessMissing(err)
}

// Children implements [Store].
func (d *Dir) Children(ctx context.Context, dir string) (names []string, err error) {
	err = d.with(ctx, dir, func(root *os.Root, dir string) (err error) {
		names, err = childNames(root, dir)
		return err
	})
	slices.Sort(names)
	return names, unlessMissing(err)
}

func childNames(root *os.Root, dir string) ([]string, error) {
	f, err := root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(-1)
	return slices.DeleteFunc(names, IsPartial), err
}

// Open implements [Store].
func (d *Dir) Open(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	var f *os.File
	err := d.with(ctx, name, func(root *os.Root, name string) (err error) {
		f, _, err = openRegular(root, name)
		if d.own && errors.Is(err, fs.ErrPermission) {
			makeReadable(root, name)
			f, _, err = openRegular(root, name)
		}
		if err != nil {
			return err
		}
		if _, err = f.Seek(offset, io.SeekStart); err != nil {
			f.Close()
		}
		return err
	})
	if err != nil {
		return nil, asNotExist(name, err)
	}
	return f, nil
}

// errNotRegular counts as missing: the file that was listed is no longer there.
var errNotRegular = fmt.Errorf("not a regular file: %w", fs.ErrNotExist)

// openRegular does not block on a named pipe that a job left behind.
func openRegular(root *os.Root, name string) (*os.File, fs.FileInfo, error) {
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = &fs.PathError{Op: "open", Path: name, Err: errNotRegular}
	}
	if err != nil {
		f.Close()
		return nil, nil, err
	}
	return f, info, nil
}
