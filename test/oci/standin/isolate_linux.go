package standin

import "syscall"

// isolated gives a node its own mounts and processes, so that none outlives it.
func isolated() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
}
