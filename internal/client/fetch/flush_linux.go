package fetch

import (
	"os"

	"golang.org/x/sys/unix"
)

// flushAll puts the named files of a folder safely on its disk. Flushing the whole file system takes one wait in place of one for each.
func flushAll(root *os.Root, _ []string) error {
	folder, err := root.Open(".")
	if err != nil {
		return err
	}
	defer folder.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(folder.Fd())))
}
