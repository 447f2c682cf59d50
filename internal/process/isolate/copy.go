// Package isolate gives a local job its own version of what the snapshot leaves
// out and the job still needs, such as data/ or .venv, so that it cannot change
// the user's. What is small is copied, what is large gets an overlay, and a
// virtual environment gets a thin one in front of it.
package isolate

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stintml/stint/internal/base/ignore"
)

// Budget is how much may still be copied.
type Budget struct{ Bytes, Files int64 }

// QuickCopy is how much of the user's ignored files a replica copies without noticeable delay.
var QuickCopy = Budget{Bytes: 128 << 20, Files: 2_000}

// Spend takes from the budget what a copy of source needs, and reports whether
// that was enough. It stops counting as soon as it is not.
func (b *Budget) Spend(ctx context.Context, source string) (bool, error) {
	err := walk(ctx, source, func(path, name string, info fs.FileInfo) error {
		if isLinkedFolder(path, name, info.Mode()) {
			if err := walk(ctx, path, b.count); err != nil {
				return err
			}
		}
		if original, ok := linkedFile(path, name, info.Mode()); ok {
			info = original
		}
		return b.count(path, name, info)
	})
	return b.suffices(), err
}

func (b *Budget) suffices() bool { return b.Files >= 0 && b.Bytes >= 0 }

func (b *Budget) count(_, _ string, info fs.FileInfo) error {
	b.Files--
	if info.Mode().IsRegular() {
		b.Bytes -= info.Size()
	}
	if !b.suffices() {
		return fs.SkipAll
	}
	return nil
}

// Copy copies a file or folder to dest, with modes, times and its [LinkedFolders]. What dest holds already stays.
func Copy(ctx context.Context, source, dest string) error { return copyTree(ctx, source, dest, true) }

func copyTree(ctx context.Context, source, dest string, withLinked bool) error {
	return walk(ctx, source, func(path, name string, info fs.FileInfo) error {
		to := filepath.Join(dest, name)
		if there, err := os.Lstat(to); err == nil {
			if info.IsDir() && !there.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		if original, ok := linkedFile(path, name, info.Mode()); ok && withLinked {
			info = original
		}
		switch {
		case info.IsDir():
			return os.Mkdir(to, info.Mode().Perm()|0o700)
		case info.Mode().IsRegular():
			return copyFile(path, to, info)
		case withLinked && isLinkedFolder(path, name, info.Mode()):
			return copyTree(ctx, path, to, false)
		case info.Mode()&fs.ModeSymlink != 0:
			return copyLink(path, name, to)
		}
		return nil
	})
}

// visitor is given a file's path, and its name below the top of the walk.
type visitor func(path, name string, info fs.FileInfo) error

// walk visits source, which may be a link, and what lies below it.
// It passes over what has gone or cannot be read, which the job could not have used either.
func walk(ctx context.Context, source string, visit visitor) error {
	root, err := filepath.EvalSymlinks(source)
	if err != nil {
		return unlessUnusable(err)
	}
	return walkEntries(ctx, root, func(path, name string, entry fs.DirEntry) error {
		info, err := entry.Info()
		if err != nil {
			return unlessUnusable(err)
		}
		return visit(path, name, info)
	})
}

func walkEntries(ctx context.Context, root string, visit func(path, name string, entry fs.DirEntry) error) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return unlessUnusable(err)
		}
		return visit(path, filepath.Join(".", path[len(root):]), entry)
	})
}

func unlessUnusable(err error) error { return ignore.Errors(err, fs.ErrNotExist, fs.ErrPermission) }

// copyFile makes a clone where the file system has them, since io.Copy asks the kernel to do the work.
func copyFile(source, dest string, info fs.FileInfo) error {
	in, err := os.Open(source)
	if err != nil {
		return unlessUnusable(err)
	}
	defer in.Close()
	return create(dest, in, info)
}

// create writes a new file with the mode and time of another.
func create(dest string, content io.Reader, like fs.FileInfo) error {
	out, err := os.OpenFile(dest, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, content)
	if err := errors.Join(err, out.Chmod(like.Mode().Perm()), out.Close()); err != nil {
		return errors.Join(err, os.Remove(dest))
	}
	return os.Chtimes(dest, like.ModTime(), like.ModTime())
}
