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

	"github.com/stintml/stint/backend/local/internal/jobdb"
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
func LogPath(f jobdb.Folder) string { return f.Path(jobdb.SchedulerDir, logFile) }

// Start starts a scheduler, which exits at once if there is another.
func Start(f jobdb.Folder, stint string) error {
	cmd := exec.Command(stint, Command, f.Path())
	cmd.Dir = "/"
	cmd.Env = []string{systemPath}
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
		select {
		case p.woken <- struct{}{}:
		default:
		}
	}
}

func (p *wakePipe) close() {
	_ = os.Remove(p.file.Name()) // on macOS, closing does not end a read in progress
	p.file.Close()
}
