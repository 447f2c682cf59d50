package gang

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// limitUnanswered covers the case that keep-alive probes do not: data that is never acknowledged.
func limitUnanswered(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(fd uintptr) {
		// Where a sandbox refuses this, a loss only takes longer to notice.
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(silenceLimit.Milliseconds()))
	})
}
