package agent

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/batchscript"
	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/specfile/sbatch"
	"github.com/stintml/stint/job"
)

// On Slurm, the tasks of an sbatch script are Slurm's processes and not the agent's. This file deals with Slurm about them.

func (at *attempt) runsScriptOnSlurm() bool {
	return at.agent.plan.Spec.Sbatch != nil && at.agent.platform.HasSlurm
}

// srunOnEachNode returns the start of a command that runs once on each node of a script's allocation, beside any steps that are there.
func (at *attempt) srunOnEachNode(name string) []string {
	count := strconv.Itoa(at.agent.id.Allocated)
	return []string{"srun", "--jobid=" + os.Getenv("SLURM_JOB_ID"), "--job-name=" + name, "--overlap", "--immediate=5", "--quiet",
		"--nodes=" + count, "--ntasks=" + count, "--ntasks-per-node=1", "--mpi=none", "--cpu-bind=none", "--input=none"}
}

// warnScript sends the signal that a script asked to get before its time limit, and gives it the time that it asked for.
// Slurm does not send it under --until-done, because stint could not tell a script that then saves and exits from one that is done.
func (at *attempt) warnScript(ctx context.Context, reason job.Reason) {
	warning, warns := sbatch.OwnWarning(&at.agent.plan.Spec)
	at.mu.Lock()
	command := at.command
	at.mu.Unlock()
	if !warns || !at.runsScriptOnSlurm() || reason != job.ReasonTimedOut || command == nil {
		return
	}
	if warning.ToScript {
		at.signalCommand(at.agent.scriptSignal(syscall.SIGUSR1))
	} else {
		at.askSlurm(ctx, "scancel", "--signal="+warning.Name, slurmID())
	}
	select {
	case <-command.Done:
	case <-at.agent.signalled:
	case <-time.After(warning.Ahead):
	}
}

// stopSteps begins to stop the tasks of a script's steps. A SIGTERM to srun itself would kill them, with no time to save.
func (at *attempt) stopSteps() {
	select {
	case <-at.agent.signalled:
		return // Slurm has signalled every process of the job
	default:
	}
	isSrun := func(p proc.Info) bool { return p.Name == supervise.Srun }
	if !at.runsScriptOnSlurm() || !slices.ContainsFunc(at.supervisor.Processes(), isSrun) {
		return
	}
	// Slurm then signals what had nothing to save, and everything if that step could not run.
	argv := slices.Concat([]string{"sh", "-c", `trap "" TERM; "$@"; exec scancel --signal=TERM "$0"`, slurmID()},
		at.srunOnEachNode("stint-save"), []string{executable(), batchscript.SaveCommand})
	command := slurmCommand(argv)
	// It gets a moment to end by itself. A step whose srun was killed lingers, and Slurm then delays the requeue.
	command.Class = supervise.Service
	_, err := at.supervisor.Start(command)
	at.warn(describe("telling the script's tasks to stop", err))
}

// noticeSlurmsStop interrupts the agent if a script has exited while Slurm is taking its job away, and reports whether it did.
// A script may exit with 0 when it has requeued itself, or when its tasks have saved for a preemption. It is then not done.
func (at *attempt) noticeSlurmsStop(ctx context.Context) bool {
	if !at.runsScriptOnSlurm() {
		return false
	}
	allocation, err := slurmjob.ParseAllocation(at.askSlurm(ctx, slurmjob.AllocationQuery(slurmID())...))
	isOver := slices.Contains([]string{"COMPLETING", "PENDING", "REQUEUED", "REQUEUE_HOLD"}, allocation.State)
	if err != nil || !isOver && !allocation.Preempted {
		return false
	}
	if a := at.agent; !a.checkStopRequest(ctx, a.stores()...) {
		a.interrupt(job.ReasonPreempted, "")
	}
	return true
}

// noticeFollowers looks for jobs that a script has submitted and that are still to work in its folder.
// They need all of that, and the attempt's environment too, so the agent then tidies nothing away.
func (at *attempt) noticeFollowers(ctx context.Context) {
	a := at.agent
	if !at.runsScriptOnSlurm() || at.command == nil {
		return
	}
	var numbers []string
	at.supervisor.RunAfterStop(func() {
		numbers = slurmjob.ParseFollowers(at.askSlurm(ctx, slurmjob.FollowersQuery(strconv.Itoa(os.Getuid()))...), a.jobID)
	})
	if len(numbers) == 0 {
		return
	}
	at.followed = true
	at.warn(a.root.Put(ctx, slurmjob.File(a.plan.Spec.ID, slurmjob.FollowedFile), strings.NewReader("")))
	at.warn(fmt.Errorf("the script submitted jobs to Slurm (%s) that go on in its folder: when they have ended, `stint pull %s` fetches their files; prune spares this job",
		strings.Join(numbers, ", "), a.jobID))
}

// slurmID names the agent's own job to Slurm. The plain number of one task of an array is also that of the whole array.
func slurmID() string {
	if array := os.Getenv("SLURM_ARRAY_JOB_ID"); array != "" {
		return array + "_" + os.Getenv("SLURM_ARRAY_TASK_ID")
	}
	return os.Getenv("SLURM_JOB_ID")
}

// askSlurm runs one of Slurm's commands, and returns what it has printed when it ends or takes too long.
func (at *attempt) askSlurm(ctx context.Context, argv ...string) string {
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var out strings.Builder
	_, _, _ = at.supervisor.Run(ctx, slurmCommand(argv), &out, 0) // the caller judges the output
	return out.String()
}

func slurmCommand(argv []string) supervise.Command {
	env := envvars.Parse([]string{slurmjob.TimeFormat})
	for _, name := range slurmjob.CommandEnvironment() {
		if value, set := os.LookupEnv(name); set {
			env[name] = value
		}
	}
	return supervise.Command{Argv: argv, Env: env, Dir: "/", Class: supervise.Auxiliary}
}
