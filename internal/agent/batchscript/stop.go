package batchscript

import (
	"context"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/process/proc"
)

// SaveCommand is the agent's subcommand that runs [LetTasksSave].
const SaveCommand = "__save-tasks"

// LetTasksSave runs as a step of a script's job. It sends SIGTERM to each process of the job's other steps on this node
// that has a handler for it, and waits for those. Slurm's own signal will not do: on some clusters it reaches only
// a task's first process, which is often a shell, and on the others it also ends the tee that the task prints to.
func LetTasksSave(ctx context.Context, _ []string) int {
	// Only srun sets the last variable. Later releases give the batch script a step ID too.
	tasks := proc.StartedWith("SLURM_JOB_ID="+os.Getenv("SLURM_JOB_ID"), "SLURMD_NODENAME="+os.Getenv("SLURMD_NODENAME"), "SLURM_STEP_NUM_TASKS="+proc.AnyValue)
	saves := func(p proc.Info) bool { return p.CatchesTerm && p.Name != supervise.DataLoader }
	var shells, savers []proc.ID
	for _, p := range tasks {
		// A step ends when its first process does, and a shell would go on to its next command.
		if strings.HasSuffix(p.Name, "sh") && slices.ContainsFunc(proc.Descendants(p.PID), saves) {
			shells = append(shells, p.ID())
		} else if saves(p) {
			savers = append(savers, p.ID())
		}
	}
	send := func(ids []proc.ID, sig syscall.Signal) {
		for _, id := range ids {
			_ = id.Signal(sig) // it may have ended
		}
	}
	send(shells, syscall.SIGSTOP)
	send(savers, syscall.SIGTERM)
	for _, id := range savers {
		_ = id.Wait(ctx) // the agent ends this step when the grace period is over
	}
	// drainTime lets a tee pass on the last lines.
	const drainTime = 250 * time.Millisecond
	_ = backoff.Sleep(ctx, drainTime)
	send(shells, syscall.SIGTERM)
	send(shells, syscall.SIGCONT)
	return 0
}
