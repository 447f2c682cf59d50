package isolate

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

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
	if within(target, root) {
		if relative, err := filepath.Rel(filepath.Dir(path), target); err == nil {
			return relative
		}
	}
	return target
}

// LinkedFolders returns the names of the links in source that lead to folders elsewhere, such as
// imagenet -> /mnt/imagenet. A job could write through them, so they need what source itself needs.
func LinkedFolders(ctx context.Context, source string) (names []string, err error) {
	err = walkTop(ctx, source, func(path, name string, mode fs.FileMode) error {
		if isLinkedFolder(path, name, mode) {
			names = append(names, name)
		}
		return nil
	})
	return names, err
}

func isLinkedFolder(path, name string, mode fs.FileMode) bool {
	if strings.Count(name, "/") > 1 {
		return false
	}
	target, info := followOut(path, name, mode)
	return info != nil && info.IsDir() && !within(strings.TrimSuffix(path, "/"+name), target)
}

// largestLinkedFile is the size up to which a file elsewhere is copied in place of the link to it.
const largestLinkedFile = 64 << 20

// linkedFile describes the file elsewhere that a link leads to, if it is to be copied. A job could write through the link.
func linkedFile(path, name string, mode fs.FileMode) (fs.FileInfo, bool) {
	_, info := followOut(path, name, mode)
	return info, info != nil && info.Mode().IsRegular() && info.Size() <= largestLinkedFile
}

// followOut describes what a link leads to outside the folder in which it has that name. For anything else info is nil.
func followOut(path, name string, mode fs.FileMode) (target string, info fs.FileInfo) {
	if mode&fs.ModeSymlink == 0 {
		return "", nil
	}
	target, err := filepath.EvalSymlinks(path)
	if err == nil && !within(target, strings.TrimSuffix(path, "/"+name)) {
		info, _ = os.Stat(target)
	}
	return target, info
}

func within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

// walkTop visits the top two levels of a folder. That is where links to other data are
// kept, and a large folder has too many files to look at them all for each job.
func walkTop(ctx context.Context, source string, visit func(path, name string, mode fs.FileMode) error) error {
	root, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	return walkEntries(ctx, root, func(path, name string, entry fs.DirEntry) error {
		if entry.IsDir() && strings.Contains(name, "/") {
			return fs.SkipDir
		}
		return visit(path, name, entry.Type())
	})
}
