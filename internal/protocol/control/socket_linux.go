package control

import "golang.org/x/sys/unix"

// socketPath is in the abstract namespace: it needs no writable folder and goes with its process.
func socketPath(key string) string { return "@stint-agent/" + key }

func prepareSocket(string) error { return nil }

func peerUID(fd int) (int, error) {
	cred, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(cred.Uid), nil
}
