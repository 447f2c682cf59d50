package remote

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Widen lets each stream that is a pipe hold several frames, so that its two ends need not take turns. Where it fails, transfers are only slower.
func Widen(streams ...any) {
	for _, stream := range streams {
		file, ok := stream.(syscall.Conn)
		if !ok {
			continue
		}
		if raw, err := file.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, 4*maxData) })
		}
	}
}
