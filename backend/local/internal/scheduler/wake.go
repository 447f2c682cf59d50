package scheduler

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/internal/process/proc"
)

// Command is the subcommand of stint that runs the scheduler.
const Command = "__scheduler"

const (
	wakeFile = "wake"
	lockFile = "lock"
	logFile  = "log"
	// maxLog is the size at which the log starts again.
	maxLog = 1 << 20
	// systemPath is all the environment that the scheduler has.
	systemPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// A pipe opens for writing only while someone reads it, so it tells of the scheduler's life too.
func openWake(f ledger.Folder) (int, bool) {
	fd, err := unix.Open(f.Path(wakeFile), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	return fd, err == nil
}

// Listening reports whether a scheduler runs.
func Listening(f ledger.Folder) bool {
	fd, ok := openWake(f)
	if ok {
		unix.Close(fd)
	}
	return ok
}

// Wake has the scheduler look at all that was committed, and reports whether there is one.
func Wake(f ledger.Folder) bool { return tell(f, wordLook) }

// Resume continues the scheduler if someone has suspended it.
func Resume(f ledger.Folder) {
	text, _ := os.ReadFile(f.Path(ledger.SchedulerDir, lockFile))
	number, _, _ := strings.Cut(string(text), "\n")
	pid, _ := strconv.Atoi(number)
	if p, err := proc.Inspect(pid); err == nil && p.Stopped && Listening(f) {
		_ = p.ID().Signal(syscall.SIGCONT) // it may have ended
	}
}

// What can be written to the scheduler's pipe.
const (
	wordLook byte = iota
	wordLeave
)

func tell(f ledger.Folder, word byte) bool {
	fd, ok := openWake(f)
	if !ok {
		return false
	}
	defer unix.Close(fd)
	_, err := unix.Write(fd, []byte{word})
	return err == nil || errors.Is(err, unix.EAGAIN)
}

// LogPath returns the file in which the scheduler reports its own troubles.
func LogPath(f ledger.Folder) string { return f.Path(ledger.SchedulerDir, logFile) }

// Start starts a scheduler, which leaves at once if there is another.
func Start(f ledger.Folder, stint string) error {
	cmd := exec.Command(stint, Command, f.Path())
	cmd.Dir = "/"
	cmd.Env = []string{systemPath}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting the scheduler: %w", err)
	}
	go cmd.Wait() //nolint:errcheck // only so that a long-lived caller keeps no zombie
	return nil
}

// listen makes a new pipe and signals woken after each write to it.
func listen(f ledger.Folder, woken chan<- struct{}, toldToLeave *atomic.Bool) (stop func(), err error) {
	path := f.Path(wakeFile)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return nil, &fs.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	go func() {
		for buffer := make([]byte, 512); ; {
			n, err := pipe.Read(buffer)
			if err != nil {
				return
			}
			if slices.Contains(buffer[:n], wordLeave) {
				toldToLeave.Store(true)
			}
			select {
			case woken <- struct{}{}:
			default:
			}
		}
	}()
	return func() {
		_ = os.Remove(path) // on macOS closing does not end a read in progress
		pipe.Close()
	}, nil
}
