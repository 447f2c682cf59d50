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

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/internal/process/limits"
)

// isolate sheds what came from whoever started this process, so that no job inherits it.
func isolate() {
	_, _ = unix.Setsid() // fails where it was done already
	limits.Lift()
	unix.Umask(0o077)
	os.Clearenv()
	name, value, _ := strings.Cut(systemPath, "=")
	_ = os.Setenv(name, value)

	// A signal that is ignored stays so in children. One that is handled does not.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGPIPE, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)

	// Go opens everything close-on-exec, so any other descriptor is the caller's: perhaps a lock, or a pipe that it waits on.
	open, _ := os.ReadDir("/dev/fd")
	for _, entry := range open {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > 2 {
			if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
				unix.Close(fd)
			}
		}
	}
}

// takeLock makes this the one scheduler. It returns nil if another one has been woken instead.
func takeLock(ctx context.Context, f ledger.Folder) (*os.File, error) {
	lock, err := os.OpenFile(f.Path(ledger.SchedulerDir, lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	// The holder may be just starting or just leaving, and so not listen.
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		locked, err := tryLock(lock)
		if locked {
			publish(lock)
			return lock, nil
		}
		if err != nil || Wake(f) || ctx.Err() != nil || unlinked(lock) {
			lock.Close()
			return nil, err
		}
		time.Sleep(pause)
	}
}

func tryLock(file *os.File) (bool, error) {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil || errors.Is(err, unix.EWOULDBLOCK) {
		return err == nil, nil
	}
	return false, &fs.PathError{Op: "flock", Path: file.Name(), Err: err}
}

// unlinked reports whether an open file is no longer at its path.
func unlinked(file *os.File) bool {
	held, errHeld := file.Stat()
	named, errNamed := os.Stat(file.Name())
	return errHeld != nil || errNamed != nil || !os.SameFile(held, named)
}

// logToFile makes the log standard error, so that it takes a crash too.
func logToFile(f ledger.Folder) {
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if info, err := os.Stat(LogPath(f)); err == nil && info.Size() > maxLog {
		flags |= os.O_TRUNC
	}
	if log, err := os.OpenFile(LogPath(f), flags, 0o600); err == nil {
		_ = unix.Dup2(int(log.Fd()), 2)
		log.Close()
	}
}
