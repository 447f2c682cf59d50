package storage

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"strings"

	"github.com/stintml/stint/internal/storage/sparse"
)

// Put implements [Store].
func (d *Dir) Put(ctx context.Context, name string, content io.Reader) error {
	return d.PutMode(ctx, name, content, 0o666)
}

// PutMode is Put with the given permissions, less the umask.
func (d *Dir) PutMode(ctx context.Context, name string, content io.Reader, mode fs.FileMode) error {
	return d.publish(ctx, name, copyOf(ctx, content), mode, (*os.Root).Rename)
}

func copyOf(ctx context.Context, content io.Reader) func(*os.File) error {
	return func(file *os.File) error {
		_, err := io.Copy(file, ContextReader(ctx, content))
		return err
	}
}

// PutSparse is PutMode for a job's own file, whose holes must not be filled in. A file that is given as content is copied from its start.
func (d *Dir) PutSparse(ctx context.Context, name string, content io.Reader, mode fs.FileMode) error {
	fill := func(file *os.File) (err error) {
		out := sparse.NewWriter(file, 0)
		if original, ok := content.(*os.File); ok {
			err = out.CopyFrom(ctx, original, math.MaxInt64, func() {})
		} else {
			_, err = io.Copy(out, ContextReader(ctx, content))
		}
		return errors.Join(err, out.Flush())
	}
	return d.publish(ctx, name, fill, mode, (*os.Root).Rename)
}

// Create is Put for a file that must be new, and otherwise gives [fs.ErrExist]. Of several
// callers, on any machines that share the folder, one succeeds.
func (d *Dir) Create(ctx context.Context, name string, data []byte) error {
	return d.publish(ctx, name, copyOf(ctx, bytes.NewReader(data)), 0o666, func(root *os.Root, partial, name string) error {
		err := root.Link(partial, name)
		if err == nil || errors.Is(err, fs.ErrExist) {
			_ = root.Remove(partial)
			return err
		}
		// Without hard links the name is claimed first, and is empty for a moment.
		f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err != nil {
			return err
		}
		return errors.Join(f.Close(), root.Rename(partial, name))
	})
}

func (d *Dir) publish(ctx context.Context, name string, fill func(*os.File) error, mode fs.FileMode, move func(root *os.Root, partial, name string) error) error {
	return d.withParent(ctx, name, func(root *os.Root, name string) error {
		partial := partialPrefix + rand.Text()
		f, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode.Perm())
		if err != nil {
			return err
		}
		err = fill(f)
		err = errors.Join(err, f.Close())
		if err == nil {
			err = move(root, partial, name)
		}
		if err != nil {
			_ = root.Remove(partial)
		}
		return err
	})
}

// withParent calls do with name's folder, which it makes if need be, and its base name.
func (d *Dir) withParent(ctx context.Context, name string, do func(parent *os.Root, base string) error) error {
	var parent *os.Root
	dir := path.Dir(name)
	open := func(root *os.Root, _ string) (err error) {
		parent, err = root.OpenRoot(dir + "/.")
		return err
	}
	err := d.with(ctx, name, open)
	if missing(err) {
		err = d.makeFolder(ctx, dir)
		if err == nil {
			err = d.with(ctx, name, open)
		}
	}
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := do(parent, path.Base(name)); err != nil {
		return fmt.Errorf("writing %s: %w", name, err)
	}
	return nil
}

func (d *Dir) makeFolder(ctx context.Context, dir string) error {
	if err := os.MkdirAll(d.root, 0o700); err != nil {
		return err
	}
	return d.with(ctx, dir, func(root *os.Root, dir string) error { return root.MkdirAll(dir, 0o777) })
}

// WriteAt writes into a file from offset on, and makes it with mode if it is missing.
// Unlike Put it keeps what it wrote before a failure, so that an upload can go on from there.
func (d *Dir) WriteAt(ctx context.Context, name string, offset int64, content io.Reader, mode fs.FileMode) error {
	return d.withParent(ctx, name, func(root *os.Root, name string) error {
		f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE, mode.Perm())
		if err != nil {
			return err
		}
		_, err = io.Copy(io.NewOffsetWriter(f, offset), ContextReader(ctx, content))
		return errors.Join(err, f.Close())
	})
}

// Rename moves a file, and replaces any that is in its way.
func (d *Dir) Rename(ctx context.Context, from, to string) error {
	if err := d.makeFolder(ctx, path.Dir(to)); err != nil {
		return err
	}
	return d.with(ctx, from, func(root *os.Root, from string) error { return root.Rename(from, to) })
}

// ContextReader returns a reader of r that fails once ctx has ended.
func ContextReader(ctx context.Context, r io.Reader) io.Reader { return contextReader{ctx, r} }

type contextReader struct {
	ctx context.Context
	io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

// Remove implements [Store].
func (d *Dir) Remove(ctx context.Context, name string) error {
	return unlessMissing(d.with(ctx, name, func(root *os.Root, name string) error {
		err := root.RemoveAll(name)
		if errors.Is(err, fs.ErrPermission) {
			unlock(root, name, nil)
			err = root.RemoveAll(name)
		}
		return err
	}))
}

// unlock gives the owner back the right to list and change each folder below name,
// which some tools leave read-only. It passes over those for which skip returns true. skip may be nil.
func unlock(root *os.Root, name string, skip func(name string) bool) {
	info, err := root.Lstat(name)
	skipped := skip != nil && skip(name)
	if err != nil || !info.IsDir() || skipped {
		return
	}
	_ = root.Chmod(name, info.Mode().Perm()|0o700) // if this fails, so does the call that needed it
	children, _ := childNames(root, name)
	for _, child := range children {
		unlock(root, path.Join(name, child), skip)
	}
}

// makeReadable gives the owner the right to read name, and to enter each folder on the way to it.
func makeReadable(root *os.Root, name string) {
	reached := "."
	for element := range strings.SplitSeq(name, "/") {
		reached = path.Join(reached, element)
		info, err := root.Lstat(reached)
		if err != nil || info.Mode()&fs.ModeSymlink != 0 {
			return
		}
		needed := fs.FileMode(0o400)
		if info.IsDir() {
			needed = 0o500
		}
		if info.Mode()&needed != needed {
			_ = root.Chmod(reached, info.Mode()|needed) // if this fails, so does the call that needed it
		}
	}
}
