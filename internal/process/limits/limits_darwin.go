package limits

import "golang.org/x/sys/unix"

var resources = map[string]int{
	"as": unix.RLIMIT_AS, "core": unix.RLIMIT_CORE, "cpu": unix.RLIMIT_CPU, "data": unix.RLIMIT_DATA, "fsize": unix.RLIMIT_FSIZE,
	"memlock": unix.RLIMIT_MEMLOCK, openFiles: unix.RLIMIT_NOFILE, "nproc": unix.RLIMIT_NPROC, "stack": unix.RLIMIT_STACK,
}

func nice(pid int) int {
	priority, _ := unix.Getpriority(unix.PRIO_PROCESS, pid) // fails only for a process that is gone
	return priority
}

func umask() int { return swapUmask() }

func (*Limits) readScheduling() {}

func (Limits) applyScheduling() {}
