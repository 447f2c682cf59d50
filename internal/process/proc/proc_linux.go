package proc

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// ReportsUsage says whether [Info] has CPU and memory figures on this system.
const ReportsUsage = true

// clockTick is the unit of times in /proc, which is the same on every architecture that Go runs on.
const clockTick = 10 * time.Millisecond

// AdoptOrphans makes this process the parent of each descendant whose own parent ends.
func AdoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})

func inspect(pid int) (Info, error) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return Info{}, gone(err)
	}
	// The second field is the program's name, which may hold anything.
	nameStart := bytes.IndexByte(stat, '(') + 1
	nameEnd := bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[nameEnd+1:]))
	if len(fields) < 32 || nameEnd < nameStart {
		return Info{}, errors.New("its stat file is cut short")
	}
	// Fields are numbered as in proc(5).
	field := func(number int) int64 {
		n, _ := strconv.ParseInt(fields[number-3], 10, 64)
		return n
	}
	return Info{
		PID:    pid,
		Parent: int(field(4)),
		Group:  int(field(5)),
		Name:   string(stat[nameStart:nameEnd]),
		Start:  uint64(field(22)),
		// The first thread shows as a zombie while the others still run.
		Ended:       (fields[0] == "Z" || fields[0] == "X") && field(20) <= 1,
		Stopped:     fields[0] == "T" || fields[0] == "t",
		CatchesTerm: (field(32)|field(34))&termBit != 0,
		IgnoresTerm: field(33)&termBit != 0,
		CPU:         time.Duration(field(14)+field(15)+field(16)+field(17)) * clockTick,
		Resident:    field(24) * int64(os.Getpagesize()),
	}, nil
}

func names(dir string) []string {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	found, _ := f.Readdirnames(-1)
	return found
}

func inspectAll(pids []string) []Info {
	var infos []Info
	for _, name := range pids {
		if pid, err := strconv.Atoi(name); err == nil {
			if info, err := inspect(pid); err == nil {
				infos = append(infos, info)
			}
		}
	}
	return infos
}

func all() []Info { return inspectAll(names("/proc")) }

var listsChildren = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/thread-self/children")
	return err == nil
})

// childLister avoids reading every process of a busy node where the kernel lists children itself.
func childLister() func(pid int) []Info {
	if !listsChildren() {
		return childrenIn(all())
	}
	return func(pid int) []Info {
		var pids []string
		tasks := "/proc/" + strconv.Itoa(pid) + "/task/"
		for _, thread := range names(tasks) {
			children, _ := os.ReadFile(tasks + thread + "/children")
			pids = append(pids, strings.Fields(string(children))...)
		}
		return inspectAll(pids)
	}
}

func hasEnv(pid int, entry string) bool {
	environ, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return holdsEntry(slices.Concat([]byte{0}, environ, []byte{0}), entry)
}

func descriptorPath(pid, fd int) string {
	return "/proc/" + strconv.Itoa(pid) + "/fd/" + strconv.Itoa(fd)
}

// PipesOf returns the pipes that a process reads and prints to.
func PipesOf(pid int) Pipes {
	pipe := func(fd int) Pipe {
		var stat unix.Stat_t
		if unix.Stat(descriptorPath(pid, fd), &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFIFO {
			return NoPipe
		}
		return Pipe{device: stat.Dev, inode: stat.Ino}
	}
	return Pipes{In: pipe(0), Out: pipe(1), Err: pipe(2)}
}

// OpenInput opens, for reading, the pipe that is a process's standard input.
func OpenInput(pid int) (*os.File, error) {
	return os.OpenFile(descriptorPath(pid, 0), os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// awaitExit reports whether it saw the process end, which it cannot on an old kernel.
func awaitExit(ctx context.Context, id ID) bool {
	fd, err := unix.PidfdOpen(id.PID, 0)
	if err != nil {
		return false
	}
	_ = unix.SetNonblock(fd, true) // without it the read below fails, and the caller polls
	handle := os.NewFile(uintptr(fd), "pidfd")
	defer handle.Close()
	raw, err := handle.SyscallConn()
	if err != nil {
		return false
	}
	defer context.AfterFunc(ctx, func() { _ = handle.SetReadDeadline(time.Now()) })()
	return raw.Read(func(uintptr) bool { return !id.Alive() }) == nil
}
