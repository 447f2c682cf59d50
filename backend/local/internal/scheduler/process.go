package scheduler

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/process/limits"
	"github.com/stintml/stint/internal/process/proc"
)

// Command is the subcommand of stint that runs the scheduler.
const Command = "__scheduler"

const (
	wakeFile = "wake"
	lockFile = "lock"
	// maxLog is the size at which the log starts again.
	maxLog = 1 << 20
	// systemPath is all the environment that the scheduler has.
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// Listening reports whether a scheduler runs.
func Listening(f jobdb.Folder) bool { return tell(f) }

// Wake has the scheduler look at all that was committed, and reports whether there is one.
func Wake(f jobdb.Folder) bool { return tell(f, messageWake) }

// Resume continues the scheduler if someone has suspended it.
func Resume(f jobdb.Folder) {
	text, _ := os.ReadFile(lockPath(f))
	number, _, _ := strings.Cut(string(text), "\n")
	pid, _ := strconv.Atoi(number)
	if p, err := proc.Inspect(pid); err == nil && p.Stopped && Listening(f) {
		_ = p.ID().Signal(syscall.SIGCONT) // it may have ended
	}
}

// What can be written to the scheduler's pipe.
const (
	messageWake byte = iota
	messageExit
)

// tell writes to the scheduler's pipe, and reports whether a scheduler runs. A pipe opens for writing only while someone reads it.
func tell(f jobdb.Folder, messages ...byte) bool {
	fd, err := unix.Open(f.Path(wakeFile), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	if len(messages) > 0 {
		_, err = unix.Write(fd, messages)
	}
	return err == nil || errors.Is(err, unix.EAGAIN)
}

func lockPath(f jobdb.Folder) string { return f.Path(jobdb.SchedulerDir, lockFile) }

// LogPath returns the file in which the scheduler reports its own errors.
func LogPath(f jobdb.Folder) string { return f.Path(jobdb.SchedulerDir, "log") }

// Start starts a scheduler, which exits at once if there is another.
func Start(f jobdb.Folder, stint string) error {
	cmd := exec.Command(stint, Command, f.Path())
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=" + systemPath}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting the scheduler: %w", err)
	}
	go cmd.Wait() //nolint:errcheck // so that a long-lived caller keeps no zombie
	return nil
}

// wakePipe is the scheduler's end of the pipe.
type wakePipe struct {
	file *os.File
	// woken is signalled after each write.
	woken      chan struct{}
	toldToExit atomic.Bool
}

// listen makes a new pipe and starts to read it.
func listen(f jobdb.Folder) (*wakePipe, error) {
	if err := f.Remove(wakeFile); err != nil {
		return nil, err
	}
	if err := unix.Mkfifo(f.Path(wakeFile), 0o600); err != nil {
		return nil, &fs.PathError{Op: "mkfifo", Path: f.Path(wakeFile), Err: err}
	}
	file, err := os.OpenFile(f.Path(wakeFile), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	pipe := &wakePipe{file: file, woken: make(chan struct{}, 1)}
	go pipe.read()
	return pipe, nil
}

func (p *wakePipe) read() {
	buffer := make([]byte, 512)
	for {
		n, err := p.file.Read(buffer)
		if err != nil {
			return
		}
		if slices.Contains(buffer[:n], messageExit) {
			p.toldToExit.Store(true)
		}
		parallel.Signal(p.woken)
	}
}

// detach drops what this process inherited from whoever started it, so that no job inherits it.
func detach() {
	_, _ = unix.Setsid() // fails where it was done already
	limits.Lift()
	unix.Umask(0o077)
	os.Clearenv()
	_ = os.Setenv("PATH", systemPath)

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
