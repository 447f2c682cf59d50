package agent

import (
	"context"
	"fmt"
	"strings"
	"time"
)

const (
	// pipelineTime lets a tee finish by itself after a command that was killed.
	pipelineTime = 250 * time.Millisecond
	// launcherTime lets a launcher report its worker's failure before it is stopped.
	launcherTime = 2 * time.Second
	// maxLeftoverNames keeps the warning to a line or two.
	maxLeftoverNames = 8
)

// exitWait waits for processes that are about to exit by themselves, before the rest are stopped.
type exitWait func(context.Context)

// afterWorker is the exitWait for a failed worker of a launcher.
func (at *attempt) afterWorker(ctx context.Context) { at.supervisor.AwaitWork(ctx, launcherTime) }

// afterCommand is the exitWait for a command that has exited. It warns of processes that the command left running.
func (at *attempt) afterCommand(ctx context.Context) {
	var names []string
	switch {
	case at.command.Signal != 0:
		at.supervisor.AwaitWork(ctx, pipelineTime)
	case at.launch.Leftovers != nil:
		at.supervisor.AwaitWork(ctx, pipelineTime)
		names = at.launch.Leftovers()
	default:
		names = at.supervisor.Leftovers(ctx)
	}
	if len(names) == 0 {
		return
	}
	if len(names) > maxLeftoverNames {
		names = append(names[:maxLeftoverNames], "...")
	}
	at.warn(fmt.Sprintf("processes were still running when the command ended, and were stopped (%s), so their work may be unfinished: "+
		"end the script with `wait` to let them finish", strings.Join(names, ", ")))
}
