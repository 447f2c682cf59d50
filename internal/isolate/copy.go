// Package isolate gives a local job its own version of what the snapshot leaves
// out and the job still needs, such as data/ or .venv, so that it cannot change
// the user's. What is small is copied, what is large gets an overlay, and a
// virtual environment gets a thin one in front of it.
package isolate

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Budget is how much may still be copied.
type Budget struct{ Bytes, Files int64 }

// Spend takes from the budget what a copy of source needs, and reports whether
// that was enough. It stops counting as soon as it is not.
func (b *Budget) Spend(ctx context.Context, source string) (bool, error) {
	enough := true
	err := walk(ctx, source, func(_, _ string, info fs.FileInfo) error {
		b.Files--
		if info.Mode().IsRegular() {
			b.Bytes -= info.Size()
		}
		if enough = b.Files >= 0 && b.Bytes >= 0; !enough {
			return fs.SkipAll
		}
		return nil
	})
	return enough, err
}

// Copy copies a file or folder to dest, with modes and times. What dest holds already stays.
func Copy(ctx context.Context, source, dest string) error {
	return walk(ctx, source, func(path, name string, info fs.FileInfo) error {
		to := filepath.Join(dest, name)
		if there, err := os.Lstat(to); err == nil {
			if info.IsDir() && !there.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		switch {
		case info.IsDir():
			return os.Mkdir(to, info.Mode().Perm()|0o700)
		case info.Mode().IsRegular():
			return copyFile(path, to, info)
		case info.Mode()&fs.ModeSymlink != 0:
			return copyLink(path, name, to)
		}
		return nil
	})
}

// walk visits source, which may be a link, and what lies below it. The name is relative to source.
// It passes over what has gone or cannot be read, which the job could not have used either.
func walk(ctx context.Context, source string, visit func(path, name string, info fs.FileInfo) error) error {
	root, err := filepath.EvalSymlinks(source)
	if err != nil {
		return unlessUnusable(err)
	}
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return unlessUnusable(err)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return unlessUnusable(err)
		}
		return visit(path, filepath.Join(".", path[len(root):]), info)
	})
}

func unlessUnusable(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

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

func copyLink(path, name, dest string) error {
	target, err := os.Readlink(path)
	if err != nil {
		return unlessUnusable(err)
	}
	return os.Symlink(retarget(path, name, target), dest)
}

// retarget returns the target for the copy of the link at path, which has that name in its folder.
// A link to something in the folder leads into the copy. One that leads out goes on leading to the same place.
func retarget(path, name, target string) string {
	root := strings.TrimSuffix(path, "/"+name)
	if !filepath.IsAbs(target) {
		if filepath.IsLocal(filepath.Join(filepath.Dir(name), target)) {
			return target
		}
		target = filepath.Join(filepath.Dir(path), target)
	}
	if strings.HasPrefix(target+"/", root+"/") {
		if relative, err := filepath.Rel(filepath.Dir(path), target); err == nil {
			return relative
		}
	}
	return target
}
