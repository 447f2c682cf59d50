package control

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/internal/base/ignore"
)

// socketPath ignores TMPDIR, which a job and its client need not agree on.
func socketPath(key string) string { return "/tmp/stint-agent-" + key }

// prepareSocket removes what a killed agent left.
func prepareSocket(path string) error { return ignore.Missing(os.Remove(path)) }

func peerUID(fd int) (int, error) {
	cred, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(cred.Uid), nil
}
