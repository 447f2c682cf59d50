package machine

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Disk describes the file system that holds a folder.
type Disk struct {
	// Dir is the folder or, if that does not exist yet, the nearest one above it that does.
	Dir  string
	Free int64
	// Network names its type if it is shared between machines.
	Network string
}

// DiskOf describes the file system that holds dir, or will hold it.
func DiskOf(dir string) (Disk, error) {
	var info unix.Statfs_t
	err := unix.Statfs(dir, &info)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return DiskOf(parent)
	}
	if err != nil {
		return Disk{Dir: dir}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return Disk{Dir: dir, Free: int64(info.Bavail * uint64(info.Bsize)), Network: networkName(&info)}, nil
}

// Allocate gives a file the disk space to grow to size, and does not change it.
func Allocate(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return allocate(file, size)
}
