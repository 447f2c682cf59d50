package slurmbatch

import (
	"context"
	"os"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// stopMargin is how long, beyond the grace period, stopped agents have to save their results.
const stopMargin = 5 * time.Minute

// resumeAfter is long enough for the agents to end if their job has nothing to save.
const resumeAfter = 2 * time.Second

var (
	limitIsNear  = jobdir.Stop{Reason: job.ReasonTimedOut, Message: "Slurm's time limit was about to end the job"}
	limitReached = jobdir.Stop{Reason: job.ReasonTimedOut, Message: "Slurm ended the job at its time limit"}
)

// stopOf returns why an allocation that is about to end does so.
func stopOf(a slurmjob.Allocation) jobdir.Stop {
	if a.Preempted {
		return preempted
	}
	return limitIsNear
}

// awaitStop returns why the attempt must stop, or nil if it has ended by itself.
func (b *batch) awaitStop(ctx, running context.Context, attempt int) *jobdir.Stop {
	watching, cancel := context.WithCancel(running)
	defer cancel()
	var limit <-chan jobdir.Stop
	if b.stopsAhead() {
		limit = b.watchLimit(watching)
	}
	var stop jobdir.Stop
	select {
	case <-running.Done():
		return nil
	case stop = <-limit:
	case <-b.signals:
	}
	// stint's cancel leaves a file before it sends SIGTERM. Any other SIGTERM is Slurm's own.
	requested, err := jobdir.ReadStop(ctx, b.tree, b.id, attempt)
	warn(err)
	if requested != nil {
		return requested
	}
	if stop.Reason == "" {
		stop = b.whySlurmStopped(ctx)
	}
	return &stop
}

// whySlurmStopped tells the time limit from a preemption and the like, since Slurm sends SIGTERM for all.
func (b *batch) whySlurmStopped(ctx context.Context) jobdir.Stop {
	// Slurm may kill this step before a slow controller answers, and the answer would add nothing.
	if b.causeInLog() == nodeDown {
		return nodeDown
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	a, err := b.allocation(ctx)
	warn(err)
	switch {
	case a.TimedOut:
		return limitReached
	case a.Preempted:
		return preempted
	}
	return b.causeInLog()
}

// stopAgents tells rank 0, which is on this node, to stop, as soon as it accepts a connection.
func (b *batch) stopAgents(running context.Context, stop jobdir.Stop, srun *os.Process) {
	ctx, cancel := context.WithTimeout(running, b.stopAhead()+b.plan.Spec.GracePeriod()+stopMargin)
	defer cancel()
	// To the agents it is a preemption, in which they save. correctPreemption gives it its name afterwards.
	if stop == nodeDown {
		stop.Reason = job.ReasonPreempted
	}
	// Agents that are still there by then may have been suspended. Slurm reaches them on every node.
	resume := time.AfterFunc(resumeAfter, func() {
		// A script's agent is in no step, and has itself suspended the shells of tasks that are saving.
		if b.plan.Spec.Sbatch != nil {
			warn(srun.Signal(syscall.SIGCONT))
			return
		}
		_, _ = b.command(ctx, "scancel", "--signal=CONT", b.slurmID) // it fails if they have just ended
	})
	defer resume.Stop()
	for ctx.Err() == nil {
		conn, err := control.Dial(ctx, control.Address{Root: b.plan.Site.Root, Job: b.id})
		if err == nil && control.Stop(ctx, conn, stop.Reason, stop.Message) == nil {
			<-ctx.Done()
		}
		_ = backoff.Sleep(ctx, 100*time.Millisecond) // the loop ends with ctx
	}
	if running.Err() == nil {
		warn(srun.Signal(syscall.SIGTERM))
	}
}

// leaveSilentNodes kills an srun that outlasts the attempt. It would wait for a task on a
// dead node until Slurm gave that node up, and the job would hold all its other nodes until then.
func (b *batch) leaveSilentNodes(running context.Context, attempt int, srun *os.Process) {
	const interval, lastWait = 5 * time.Second, 10 * time.Second
	for backoff.Sleep(running, interval) == nil {
		// Rank 0 is on this node, so the storage is read only once it has gone.
		if conn, err := control.Dial(running, control.Address{Root: b.plan.Site.Root, Job: b.id}); err == nil {
			conn.Close()
			continue
		}
		records, _ := (jobdir.Reader{Store: b.tree}).Records(running, b.id, attempt)
		// The other ranks have saved their files before rank 0 writes the verdict.
		if jobdir.VerdictOf(records) != nil && backoff.Sleep(running, lastWait) == nil {
			warn(srun.Kill())
			return
		}
	}
}

// nodeWentDown reports whether Slurm is taking the job away because of one of its nodes.
func (b *batch) nodeWentDown(ctx context.Context) bool {
	if b.causeInLog() == nodeDown {
		return true
	}
	asking, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	// The controller knows first. The line in the log comes with the signal.
	if a, err := b.allocation(asking); err == nil && a.State != "RUNNING" && b.causeInLog() == stopped {
		select {
		case <-b.signals:
		case <-time.After(time.Second):
		}
	}
	return b.causeInLog() == nodeDown
}

// awaitVerdict waits for rank 0, which is on this node, to record the attempt's end or to go away.
func (b *batch) awaitVerdict(ctx context.Context, attempt int) {
	ctx, cancel := context.WithTimeout(ctx, b.plan.Spec.GracePeriod()+stopMargin)
	defer cancel()
	for backoff.Sleep(ctx, 250*time.Millisecond) == nil {
		if records, _ := (jobdir.Reader{Store: b.tree}).Records(ctx, b.id, attempt); jobdir.VerdictOf(records) != nil {
			return
		}
		conn, err := control.Dial(ctx, control.Address{Root: b.plan.Site.Root, Job: b.id})
		if err != nil {
			return
		}
		conn.Close()
	}
}

// killStrays ends what a killed agent left running on this node, which would otherwise write to the folder
// beside the next attempt. Slurm finds such processes itself only where it tracks jobs with cgroups.
func (b *batch) killStrays(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// Another Slurm job that this one submitted inherits the first variable, and not the second.
	warn(proc.KillStartedWith(ctx, "STINT_JOB_ID="+b.id, "SLURM_JOB_ID="+os.Getenv("SLURM_JOB_ID")))
}
