package fetch

import (
	"os"

	"golang.org/x/sys/unix"
)

// startFlush has the disk start on a part of a file, and does not wait. The final flush reports any failure.
func startFlush(file *os.File, offset, size int64) {
	_ = unix.SyncFileRange(int(file.Fd()), offset, size, unix.SYNC_FILE_RANGE_WRITE)
}

// flushAll puts the named files of a folder safely on its disk. Flushing the whole file system takes one wait in place of one for each.
func flushAll(root *os.Root, _ []string) error {
	folder, err := root.Open(".")
	if err != nil {
		return err
	}
	defer folder.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(folder.Fd())))
}
