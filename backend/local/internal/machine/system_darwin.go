package machine

import (
	"os"

	"golang.org/x/sys/unix"
)

func memory() int64 {
	size, _ := unix.SysctlUint64("hw.memsize")
	return int64(size)
}

// networkName names a file system that is shared between machines, and is empty for any other.
func networkName(fs *unix.Statfs_t) string {
	if fs.Flags&unix.MNT_LOCAL != 0 {
		return ""
	}
	return unix.ByteSliceToString(fs.Fstypename[:])
}

func allocate(file *os.File, size int64) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil || stat.Blocks*512 >= size {
		return err
	}
	more := unix.Fstore_t{Flags: unix.F_ALLOCATEALL, Posmode: unix.F_PEOFPOSMODE, Length: size - stat.Blocks*512}
	return unix.FcntlFstore(file.Fd(), unix.F_PREALLOCATE, &more)
}
