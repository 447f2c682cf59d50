package sparse

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func keepsHoles(*os.File) bool { return true }

// Clone makes name, which is directly in dir and is new, a copy of a file that shares its blocks until either is changed.
// It fails unless both are on one APFS volume.
func Clone(from *os.File, dir *os.Root, name string, mode fs.FileMode) error {
	folder, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := unix.Fclonefileat(int(from.Fd()), int(folder.Fd()), name, unix.CLONE_NOOWNERCOPY); err != nil {
		return err
	}
	return dir.Chmod(name, mode)
}
