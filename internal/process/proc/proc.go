// Package proc identifies processes and ends whole trees of them.
package proc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
)

// TokenVariable marks, in their environment, the processes of one attempt.
const TokenVariable = "STINT_TOKEN"

// ID identifies a process uniquely. A PID alone does not, because PIDs are reused.
type ID struct {
	PID int `json:"pid"`
	// Start is when it started, in the system's own unit.
	Start uint64 `json:"start"`
	// Boot differs between machines, and after a restart.
	Boot string `json:"boot"`
}

// Info is what the system says of a process.
type Info struct {
	PID, Parent int
	// Group is its process group.
	Group int
	Start uint64
	// Name is the short name that ps shows.
	Name string
	// Ended marks a process that has exited and was not yet waited for.
	Ended bool
	// Stopped marks one that a signal or a debugger has suspended.
	Stopped bool
	// CatchesTerm means that it has a handler for SIGTERM, or blocks it in order to wait for it.
	CatchesTerm, IgnoresTerm bool
	// CPU is the time that it and the children it waited for have computed, and
	// Resident its memory in bytes. Both are 0 unless [ReportsUsage].
	CPU      time.Duration
	Resident int64
}

// Identify returns the ID of a process. For one that is gone the error is [fs.ErrNotExist].
func Identify(pid int) (ID, error) {
	info, err := inspect(pid)
	if err != nil {
		return ID{}, fmt.Errorf("process %d: %w", pid, err)
	}
	return info.ID(), nil
}

// Inspect returns what the system says of a process. For one that is gone the error is [fs.ErrNotExist].
func Inspect(pid int) (Info, error) { return inspect(pid) }

// Children returns the processes directly below pid.
func Children(pid int) []Info { return childLister()(pid) }

// Alive reports whether the process still runs.
func (id ID) Alive() bool {
	info, err := inspect(id.PID)
	return err == nil && !info.Ended && info.Start == id.Start && id.Boot == bootID()
}

// Signal sends sig to the process. For one that has ended the error is [os.ErrProcessDone].
func (id ID) Signal(sig syscall.Signal) error {
	if id.PID <= 0 {
		return os.ErrProcessDone
	}
	// Where the system has process handles, this one keeps the PID from being reused during the check.
	process, err := os.FindProcess(id.PID)
	if err != nil {
		return err
	}
	defer process.Release() //nolint:errcheck // nothing is left to do about it
	if !id.Alive() {
		return os.ErrProcessDone
	}
	return process.Signal(sig)
}

// Wait returns when the process has ended. It need not be a child.
func (id ID) Wait(ctx context.Context) error {
	if awaitExit(ctx, id) {
		return nil
	}
	return backoff.Poll(ctx, time.Millisecond, 250*time.Millisecond, func() (bool, error) { return !id.Alive(), nil })
}

// Descendants returns the running processes below pid, parents first.
func Descendants(pid int) []Info {
	children := childLister()
	return withDescendants(children(pid), children, pid)
}

// withDescendants returns the running processes among roots and below them, parents first. It does not go through except.
func withDescendants(roots []Info, children func(pid int) []Info, except int) []Info {
	var found []Info
	seen := map[int]bool{except: true}
	for queue := slices.Clip(roots); len(queue) > 0; queue = queue[1:] {
		p := queue[0]
		if seen[p.PID] {
			continue
		}
		seen[p.PID] = true
		queue = append(queue, children(p.PID)...)
		if !p.Ended {
			found = append(found, p)
		}
	}
	return found
}

// InGroup returns the running processes of a process group.
func InGroup(group int) []Info {
	return slices.DeleteFunc(all(), func(p Info) bool { return p.Group != group || p.Ended })
}

func childrenIn(table []Info) func(pid int) []Info {
	byParent := map[int][]Info{}
	for _, info := range table {
		byParent[info.Parent] = append(byParent[info.Parent], info)
	}
	return func(pid int) []Info { return byParent[pid] }
}

// WithToken returns the running processes, other than this one, that were started
// with token as their [TokenVariable], and all below them, parents first.
func WithToken(token string) []Info {
	if token == "" {
		return nil
	}
	return StartedWith(TokenVariable + "=" + token)
}

// AnyValue, as the V of an entry for [StartedWith], matches every value.
const AnyValue = "\x00"

// holdsEntry searches text that has a NUL before and after each entry.
func holdsEntry(text []byte, entry string) bool {
	name, anyValue := strings.CutSuffix(entry, AnyValue)
	if !anyValue {
		name += "\x00"
	}
	return bytes.Contains(text, []byte("\x00"+name))
}

// StartedWith is [WithToken] for the processes that have all of these K=V entries in their environment.
func StartedWith(entries ...string) []Info {
	self := os.Getpid()
	table := all()
	marked := map[int]bool{}
	for _, info := range table {
		lacks := func(entry string) bool { return !hasEnv(info.PID, entry) }
		marked[info.PID] = info.PID != self && !info.Ended && !slices.ContainsFunc(entries, lacks)
	}
	// Process numbers wrap around, so the table may list a child before its parent.
	roots := slices.DeleteFunc(slices.Clone(table), func(info Info) bool { return !marked[info.PID] || marked[info.Parent] })
	return withDescendants(roots, childrenIn(table), self)
}

// ID returns the identity of the process.
func (i Info) ID() ID { return ID{PID: i.PID, Start: i.Start, Boot: bootID()} }

// termBit stands for SIGTERM in a set of signals.
const termBit = 1 << (syscall.SIGTERM - 1)

func gone(err error) error {
	if errors.Is(err, syscall.ESRCH) {
		return fs.ErrNotExist
	}
	return err
}

// WithoutToken returns a copy of an environment that lacks [TokenVariable].
func WithoutToken(environ []string) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(entry string) bool { return strings.HasPrefix(entry, TokenVariable+"=") })
}

// Pipe identifies a pipe, named or not.
type Pipe struct{ device, inode uint64 }

// NoPipe stands for a stream that is something else, or that cannot be looked at.
var NoPipe Pipe

// Pipes holds the pipes that are a process's standard streams.
type Pipes struct{ In, Out, Err Pipe }

// PrintsTo reports whether the pipe takes either output stream.
func (p Pipes) PrintsTo(pipe Pipe) bool { return p.Out == pipe || p.Err == pipe }

// KillTree kills every process below pid, and returns when none runs.
func KillTree(ctx context.Context, pid int) error {
	return kill(ctx, func() []Info { return Descendants(pid) })
}

// KillWithToken kills what [WithToken] finds, and returns when none runs.
func KillWithToken(ctx context.Context, token string) error {
	return kill(ctx, func() []Info { return WithToken(token) })
}

// KillStartedWith is [KillWithToken] for the processes that have both of two K=V entries in their environment.
func KillStartedWith(ctx context.Context, entry, other string) error {
	return kill(ctx, func() []Info { return StartedWith(entry, other) })
}

// KillTogether kills processes, given parents first, and does not wait for them.
//
// All are stopped before any is killed. Otherwise a shell would go on to its next
// command as its child died, and the reader of a pipe would take a cut input for whole.
func KillTogether(processes []Info) {
	for _, p := range processes {
		_ = p.ID().Signal(syscall.SIGSTOP) // it may have ended
	}
	// Children first: the kernel continues a stopped process group when its parent dies.
	for _, p := range slices.Backward(processes) {
		_ = p.ID().Signal(syscall.SIGKILL)
	}
}

// kill kills what find returns until it returns nothing, since a process may fork as it is found.
func kill(ctx context.Context, find func() []Info) error {
	left := map[ID]bool{}
	pauses := backoff.Pauses{First: time.Millisecond, Longest: 100 * time.Millisecond}
	for {
		// A dying process shows no environment, though it may still hold a GPU.
		maps.DeleteFunc(left, func(id ID, _ bool) bool { return !id.Alive() })
		found := find()
		for _, p := range found {
			left[p.ID()] = true
		}
		if len(left) == 0 {
			return nil
		}
		KillTogether(found)
		if err := pauses.Wait(ctx); err != nil {
			return fmt.Errorf("%d processes, such as %d, outlived SIGKILL: %w", len(left), slices.Collect(maps.Keys(left))[0].PID, err)
		}
	}
}
