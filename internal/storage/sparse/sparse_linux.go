package sparse

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// keepsHoles is false for FUSE, since a mounted bucket takes a file only from start to end.
func keepsHoles(file *os.File) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(int(file.Fd()), &stat) == nil && stat.Type != unix.FUSE_SUPER_MAGIC
}

// Clone makes name, which is directly in dir, a copy of a file that shares its blocks until either is changed.
// It fails unless both are on one file system that can do so, such as XFS or Btrfs, and may then leave an empty file.
func Clone(from *os.File, dir *os.Root, name string, mode fs.FileMode) error {
	to, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	defer to.Close()
	return unix.IoctlFileClone(int(to.Fd()), int(from.Fd()))
}
