package scheduler

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/process/limits"
)

// detach drops what this process inherited from whoever started it, so that no job inherits it.
func detach() {
	_, _ = unix.Setsid() // fails where it was done already
	limits.Lift()
	unix.Umask(0o077)
	os.Clearenv()
	name, value, _ := strings.Cut(systemPath, "=")
	_ = os.Setenv(name, value)

	// Children inherit an ignored signal, and not a handled one.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGPIPE, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)

	// Go opens everything close-on-exec, so any other descriptor is the caller's: perhaps a lock, or a pipe that it waits on.
	open, _ := os.ReadDir("/dev/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		if err == nil && fd > 2 && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
}

// takeLock makes this the one scheduler. It returns nil if another one has been woken instead.
func takeLock(ctx context.Context, f jobdb.Folder) (*os.File, error) {
	lock, err := os.OpenFile(lockPath(f), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	// The holder does not listen while it is starting or exiting.
	pauses := backoff.Pauses{First: time.Millisecond, Longest: 100 * time.Millisecond}
	for {
		locked, err := tryLock(lock)
		if locked {
			writeHolder(lock)
			return lock, nil
		}
		if err != nil || Wake(f) || isDeleted(lock) || pauses.Wait(ctx) != nil {
			lock.Close()
			return nil, err
		}
	}
}

func tryLock(file *os.File) (bool, error) {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil || errors.Is(err, unix.EWOULDBLOCK) {
		return err == nil, nil
	}
	return false, &fs.PathError{Op: "flock", Path: file.Name(), Err: err}
}

// isDeleted reports whether an open file is no longer at its path.
func isDeleted(file *os.File) bool {
	held, errHeld := file.Stat()
	named, errNamed := os.Stat(file.Name())
	return errHeld != nil || errNamed != nil || !os.SameFile(held, named)
}

// logToFile redirects standard error to the log, so that a crash is recorded too.
func logToFile(f jobdb.Folder) {
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if info, err := os.Stat(LogPath(f)); err == nil && info.Size() > maxLog {
		flags |= os.O_TRUNC
	}
	if log, err := os.OpenFile(LogPath(f), flags, 0o600); err == nil {
		_ = unix.Dup2(int(log.Fd()), 2)
		log.Close()
	}
}
