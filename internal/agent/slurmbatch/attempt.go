package slurmbatch

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/stintml/stint/internal/agent/platform"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

// forwardSignals passes on to a script's agent what Slurm or the user sends to the script.
func (b *batch) forwardSignals(running context.Context, agent *os.Process) {
	for {
		select {
		case sig := <-b.userSignals:
			_ = agent.Signal(sig) // it may have ended
		case <-running.Done():
			return
		}
	}
}

// attempt runs srun, or the one agent of a user's script, to its end. The cause is for an attempt that turns out to have no verdict.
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
	args := slices.Concat(srun[1:], []string{"--attempt", strconv.Itoa(number), "--trial", strconv.Itoa(b.trial), "--sentry", "SLURM_JOB_ID"})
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
	if b.plan.Spec.Sbatch != nil {
		go b.forwardSignals(running, cmd.Process)
	}
	if len(slots) > 1 {
		go b.leaveSilentNodes(running, number, cmd.Process)
	}
	if stop := b.awaitStop(ctx, running, number); stop != nil {
		go b.stopAgents(running, *stop, cmd.Process)
		launch.Stopping = stop.Reason
		warn(writeLaunch())
	}
	<-running.Done()
	exitCode = cmd.ProcessState.ExitCode()
	records, _ := (jobdir.Reader{Store: b.tree}).Records(ctx, b.id, number)
	if len(records) == 0 && launch.Stopping == "" {
		return exitCode, setupFailed(fmt.Sprintf("srun could not start the job (exit code %d): %s", exitCode, stderr.String()))
	}
	// When a node is set down, srun may exit before Slurm's signal, while the agents go on to save.
	if jobdir.VerdictOf(records) == nil && b.nodeWentDown(ctx) {
		launch.Stopping = cmp.Or(launch.Stopping, nodeDown.Reason)
		warn(writeLaunch())
		b.awaitVerdict(ctx, number)
		return exitCode, &slurmjob.Ending{State: job.Failed, Reason: launch.Stopping, Message: nodeDown.Message}
	}
	return exitCode, nil
}
