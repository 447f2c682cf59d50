package proc

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// ReportsUsage says whether [Info] has CPU and memory figures on this system.
const ReportsUsage = false

// These are SSTOP and SZOMB of sys/proc.h.
const (
	stopped = 4
	zombie  = 5
)

// AdoptOrphans is unsupported: on macOS orphans are found by their token.
func AdoptOrphans() error { return errors.ErrUnsupported }

var bootID = sync.OnceValue(func() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
})

func infoOf(p *unix.KinfoProc) Info {
	return Info{
		PID:         int(p.Proc.P_pid),
		Parent:      int(p.Eproc.Ppid),
		Name:        unix.ByteSliceToString(p.Proc.P_comm[:]),
		Start:       uint64(p.Proc.P_starttime.Nano()),
		Ended:       p.Proc.P_stat == zombie,
		Group:       int(p.Eproc.Pgid),
		Stopped:     p.Proc.P_stat == stopped,
		CatchesTerm: p.Proc.P_sigcatch&termBit != 0,
		IgnoresTerm: p.Proc.P_sigignore&termBit != 0,
	}
}

func inspect(pid int) (Info, error) {
	found, err := unix.SysctlKinfoProcSlice("kern.proc.pid", pid)
	if err != nil {
		return Info{}, gone(err)
	}
	if len(found) == 0 {
		return Info{}, fs.ErrNotExist
	}
	return infoOf(&found[0]), nil
}

func all() []Info {
	found, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	infos := make([]Info, len(found))
	for i := range found {
		infos[i] = infoOf(&found[i])
	}
	return infos
}

func childLister() func(pid int) []Info { return childrenIn(all()) }

func hasEnv(pid int, entry string) bool {
	arguments, _ := unix.SysctlRaw("kern.procargs2", pid)
	return holdsEntry(arguments, entry)
}

func awaitExit(context.Context, ID) bool { return false }

// PipesOf finds none: macOS shows another process's descriptors only through a C library.
func PipesOf(int) Pipes { return Pipes{} }

// OpenInput is unsupported.
func OpenInput(int) (*os.File, error) { return nil, errors.ErrUnsupported }
