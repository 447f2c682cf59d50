package fetch

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// flushAll puts the named files of a folder safely on its disk. The system's fsync hands each to the drive,
// and one [os.File.Sync] then has the drive store them all.
func flushAll(root *os.Root, names []string) error {
	for i, name := range names {
		file, err := root.Open(name)
		if err != nil {
			return err
		}
		if i < len(names)-1 {
			err = unix.Fsync(int(file.Fd()))
		} else {
			err = file.Sync()
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}
