package control

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// socketPath ignores TMPDIR, which a job and its client need not agree on.
func socketPath(key string) string { return "/tmp/stint-agent-" + key }

// prepareSocket removes what a killed agent left.
func prepareSocket(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func peerUID(fd int) (int, error) {
	cred, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(cred.Uid), nil
}
