package machine

import "golang.org/x/sys/unix"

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
