// Package limits carries what a process inherits besides its environment from
// one process to another: resource limits, niceness, umask and the like.
package limits

import (
	"maps"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Limits is what a process's children start with.
type Limits struct {
	// Resources is keyed by the names that prlimit uses.
	Resources map[string]Resource `json:"resources"`
	Nice      int                 `json:"nice,omitempty"`
	Umask     int                 `json:"umask"`
	// CPUs is the mask that taskset sets, and IOPriority what ionice does. Only Linux has them.
	CPUs       []uint64 `json:"cpus,omitempty"`
	IOPriority int      `json:"ioPriority,omitempty"`
}

// Resource is one limit, as ulimit sets it.
type Resource struct {
	Soft uint64 `json:"soft"`
	Hard uint64 `json:"hard"`
}

const openFiles = "nofile"

// Own returns what this process passes on.
func Own() Limits {
	l := Ceiling()
	for name, limit := range l.Resources {
		l.Resources[name] = Resource{Soft: get(name).Cur, Hard: limit.Hard}
	}
	// The Go runtime has raised this limit to just under the hard one, and lowers it again only in children.
	if files := l.Resources[openFiles]; files.Soft != files.Hard {
		if soft, err := openFilesOfAChild(); err == nil {
			l.Resources[openFiles] = Resource{Soft: soft, Hard: files.Hard}
		}
	}
	l.Umask = umask()
	l.readScheduling()
	return l
}

var openFilesOfAChild = sync.OnceValues(func() (uint64, error) {
	shell := exec.Command("/bin/sh", "-c", "ulimit -Sn")
	shell.Env = []string{}
	text, err := shell.Output()
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
})

// Ceiling returns the limits that this process cannot exceed without privileges: its hard limits and its niceness.
func Ceiling() Limits {
	l := Limits{Resources: map[string]Resource{}, Nice: nice(os.Getpid())}
	for name := range resources {
		l.Resources[name] = Resource{Hard: get(name).Max}
	}
	return l
}

func get(name string) (limit syscall.Rlimit) {
	_ = syscall.Getrlimit(resources[name], &limit) // fails only for an unknown resource
	return limit
}

// Covers reports whether a process with these limits can give a child the others.
func (l Limits) Covers(other Limits) bool {
	for name, limit := range other.Resources {
		if own, ok := l.Resources[name]; ok && own.Hard < limit.Hard {
			return false
		}
	}
	return l.Nice <= other.Nice
}

// Equal reports whether the two are the same in everything.
func (l Limits) Equal(other Limits) bool { return reflect.DeepEqual(l, other) }

// Apply gives the limits to the calling thread, which is about to run another program.
// Where one is out of reach it comes as close as it may, and returns its name.
func (l Limits) Apply() (unmet []string) {
	unix.Umask(l.Umask)
	l.applyScheduling()
	if unix.Setpriority(unix.PRIO_PROCESS, 0, l.Nice) != nil {
		unmet = append(unmet, "niceness")
	}
	for _, name := range slices.Sorted(maps.Keys(resources)) {
		want, ok := l.Resources[name]
		if !ok || syscall.Setrlimit(resources[name], &syscall.Rlimit{Cur: want.Soft, Max: want.Hard}) == nil {
			continue
		}
		most := get(name).Max
		if syscall.Setrlimit(resources[name], &syscall.Rlimit{Cur: min(want.Soft, most), Max: most}) != nil || want.Soft > most {
			unmet = append(unmet, name)
		}
	}
	return unmet
}

// Lift raises those of this process's soft limits that would end it or fail its writes.
func Lift() {
	for _, name := range []string{"as", "cpu", "data", "fsize", "nproc"} {
		most := get(name).Max
		_ = syscall.Setrlimit(resources[name], &syscall.Rlimit{Cur: most, Max: most}) // on failure the old limit stays
	}
}

// swapUmask reads the umask, which requires setting it for a moment.
func swapUmask() int {
	mask := unix.Umask(0o022)
	unix.Umask(mask)
	return mask
}
