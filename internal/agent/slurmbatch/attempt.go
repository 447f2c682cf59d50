package slurmbatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/platform"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

// stopMargin is how long, beyond the grace period, stopped agents have to save their results.
const stopMargin = 5 * time.Minute

// resumeAfter is long enough for the agents to end if their job has nothing to save.
const resumeAfter = 2 * time.Second

// attempt runs srun to its end. The cause is for an attempt that turns out to have no verdict.
func (b *batch) attempt(ctx context.Context, number int, srun []string) (exitCode int, cause *slurmjob.Ending) {
	setupFailed := func(message string) *slurmjob.Ending {
		return &slurmjob.Ending{Time: time.Now(), State: job.Failed, Reason: job.ReasonSetupFailed, Message: message}
	}
	slots := b.plan.Spec.Slots()
	launch := slurmjob.Launch{Version: jobdir.Version, Time: time.Now(),
		Rank0: job.Replica{Name: slots[0].Name(), Role: slots[0].Role.Name, Node: os.Getenv("SLURMD_NODENAME")}}
	launch.Restarts, _ = strconv.Atoi(os.Getenv("SLURM_RESTART_COUNT")) // unset before the first
	writeLaunch := func() error { return jobdir.WriteJSON(ctx, b.tree, slurmjob.LaunchFile(b.id, number), launch) }
	if err := writeLaunch(); err != nil {
		return job.ExitStint, setupFailed(err.Error())
	}

	var stderr remote.Tail
	args := slices.Concat(srun[1:], []string{"--attempt", strconv.Itoa(number), "--trial", strconv.Itoa(b.trial)})
	cmd := exec.CommandContext(ctx, srun[0], args...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = io.MultiWriter(&stderr, os.Stderr)
	cmd.WaitDelay = time.Second
	if len(slots) > 1 {
		cmd.Env = append(cmd.Environ(), platform.SlurmLeaderHost+"="+b.nodeAddress(ctx, launch.Rank0.Node))
	}
	if err := cmd.Start(); err != nil {
		return job.ExitStint, setupFailed(err.Error())
	}
	running, ended := context.WithCancel(ctx)
	go func() {
		defer ended()
		_ = cmd.Wait() // the records tell more than srun's code
	}()
	for running.Err() == nil {
		select {
		case <-running.Done():
		case sig := <-b.signals:
			if launch.Stopping == "" {
				stop := b.stopFor(ctx, sig, number)
				go b.stopAgents(running, stop, cmd.Process)
				launch.Stopping = stop.Reason
				warn(writeLaunch())
			}
		}
	}
	exitCode = cmd.ProcessState.ExitCode()
	if records, _ := (jobdir.Reader{Store: b.tree}).Records(ctx, b.id, number); len(records) == 0 && launch.Stopping == "" {
		return exitCode, setupFailed(fmt.Sprintf("srun could not start the job (exit code %d): %s", exitCode, stderr.String()))
	}
	return exitCode, nil
}

// killStrays ends what a killed agent left running on this node, which would otherwise write to the folder
// beside the next attempt. Slurm finds such processes itself only where it tracks jobs with cgroups.
func (b *batch) killStrays(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// Another Slurm job that this one submitted inherits the first variable, and not the second.
	warn(proc.KillStartedWith(ctx, "STINT_JOB_ID="+b.id, "SLURM_JOB_ID="+os.Getenv("SLURM_JOB_ID")))
}

// stopFor tells the three endings apart: stint's cancel leaves a file and sends SIGTERM, the
// script asks for SIGUSR1 ahead of the time limit, and any other SIGTERM is Slurm's own.
func (b *batch) stopFor(ctx context.Context, sig os.Signal, attempt int) jobdir.Stop {
	stop, err := jobdir.ReadStop(ctx, b.tree, b.id, attempt)
	warn(err)
	if sig == syscall.SIGUSR1 {
		return *cmp.Or(stop, &jobdir.Stop{Reason: job.ReasonTimedOut, Message: "Slurm's time limit was about to end the job"})
	}
	return *cmp.Or(stop, &jobdir.Stop{Reason: job.ReasonPreempted, Message: "Slurm ended the job's allocation"})
}

// stopAgents tells rank 0, which is on this node, to stop, as soon as it accepts a connection.
func (b *batch) stopAgents(running context.Context, stop jobdir.Stop, srun *os.Process) {
	ctx, cancel := context.WithTimeout(running, b.plan.Spec.GracePeriod()+stopMargin)
	defer cancel()
	// Agents that are still there by then may have been suspended. Slurm reaches them on every node.
	resume := time.AfterFunc(resumeAfter, func() {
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

// command runs one of Slurm's commands, and repeats it while the controller is busy.
func (b *batch) command(ctx context.Context, argv ...string) (out string, err error) {
	err = backoff.Retry(ctx, 8, 250*time.Millisecond, func() (bool, error) {
		out, err = slurmjob.Run(ctx, b.tree, argv)
		return errors.Is(err, job.ErrUnavailable), err
	})
	return strings.TrimSpace(out), err
}

// nodeAddress returns the address that Slurm has for a node, whose name need not resolve.
func (b *batch) nodeAddress(ctx context.Context, node string) string {
	description, err := b.command(ctx, "scontrol", "--oneliner", "show", "node", node)
	warn(err)
	for field := range strings.FieldsSeq(description) {
		if address, ok := strings.CutPrefix(field, "NodeAddr="); ok {
			return address
		}
	}
	return node
}

// requeue has Slurm run the job again after a wait.
func (b *batch) requeue(ctx context.Context, after time.Duration) error {
	// Requeueing sends SIGTERM to every process of the job, and the commands below inherit this.
	signal.Ignore(syscall.SIGTERM)
	state, err := b.command(ctx, "squeue", "--noheader", "--states=all", "--jobs="+b.slurmID, "--format=%T")
	if err != nil {
		return err
	}
	// A heterogeneous job has a line for each component.
	state, _, _ = strings.Cut(state, "\n")
	if state != "RUNNING" {
		// Slurm has requeued the job already, or has ended it for good, as scancel does.
		return nil
	}
	if _, err := b.command(ctx, "scontrol", "requeue", b.slurmID); err != nil {
		return err
	}
	// Slurm would make it wait two minutes. A start in the same second as this end would be refused.
	const soonest = 3 * time.Second
	_, err = b.command(ctx, "scontrol", "update", "JobId="+b.slurmID, fmt.Sprintf("StartTime=now+%d", int(max(after, soonest).Seconds())))
	warn(err)
	return nil
}
