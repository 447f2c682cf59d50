package limits

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

var resources = map[string]int{
	"as": unix.RLIMIT_AS, "core": unix.RLIMIT_CORE, "cpu": unix.RLIMIT_CPU, "data": unix.RLIMIT_DATA,
	"fsize": unix.RLIMIT_FSIZE, "locks": unix.RLIMIT_LOCKS, "memlock": unix.RLIMIT_MEMLOCK, "msgqueue": unix.RLIMIT_MSGQUEUE,
	"nice": unix.RLIMIT_NICE, openFiles: unix.RLIMIT_NOFILE, "nproc": unix.RLIMIT_NPROC, "rss": unix.RLIMIT_RSS,
	"rtprio": unix.RLIMIT_RTPRIO, "rttime": unix.RLIMIT_RTTIME, "sigpending": unix.RLIMIT_SIGPENDING, "stack": unix.RLIMIT_STACK,
}

// ioPriorityOfProcess is IOPRIO_WHO_PROCESS of linux/ioprio.h.
const ioPriorityOfProcess = 1

func nice(pid int) int {
	// The system call counts from 40 down to 1, so as never to return a negative number.
	priority, err := unix.Getpriority(unix.PRIO_PROCESS, pid)
	if err != nil {
		return 0
	}
	return 20 - priority
}

// umask reads /proc, to avoid changing the umask even for a moment.
func umask() int {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "\nUmask:\t")
	octal, _, _ := strings.Cut(rest, "\n")
	if mask, err := strconv.ParseInt(octal, 8, 0); err == nil {
		return int(mask)
	}
	return swapUmask()
}

func (l *Limits) readScheduling() {
	var cpus unix.CPUSet
	if unix.SchedGetaffinity(os.Getpid(), &cpus) == nil {
		for _, word := range cpus {
			l.CPUs = append(l.CPUs, uint64(word))
		}
	}
	if priority, _, errno := unix.Syscall(unix.SYS_IOPRIO_GET, ioPriorityOfProcess, uintptr(os.Getpid()), 0); errno == 0 {
		l.IOPriority = int(priority)
	}
}

// applyScheduling ignores refusals, such as of CPUs that are outside this control group.
func (l Limits) applyScheduling() {
	var cpus unix.CPUSet
	for cpu := range 64 * len(l.CPUs) {
		if l.CPUs[cpu/64]&(1<<(cpu%64)) != 0 {
			cpus.Set(cpu)
		}
	}
	_ = unix.SchedSetaffinity(0, &cpus)
	_, _, _ = unix.Syscall(unix.SYS_IOPRIO_SET, ioPriorityOfProcess, 0, uintptr(l.IOPriority))
}
