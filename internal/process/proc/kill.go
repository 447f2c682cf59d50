package proc

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
)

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
	return kill(ctx, func() []Info { return startedWith(entry, other) })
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
