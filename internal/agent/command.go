package agent

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/agent/framework"
	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/agent/pyreport"
	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/agent/watch"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

const (
	// briefRun delays the "running" record, so that a command that exits at once does not pay for writing it.
	briefRun = 10 * time.Millisecond

	terminatedCode = 128 + int(syscall.SIGTERM)
)

// work prepares and runs the command, and returns once the outcome is decided.
func (at *attempt) work() error {
	ctx := at.running
	if at.refuseFaultyNode() {
		return nil
	}
	main, err := at.prepare(ctx)
	if err != nil {
		return err
	}
	members, err := at.session.Ready(ctx)
	if err != nil {
		<-ctx.Done() // whatever ended the wait also sets the outcome
		return err
	}
	if err := errors.Join(at.linkLargeFiles(ctx), at.endCheckpointExchange(ctx)); err != nil {
		return err
	}
	defer at.reserveTensorBoard()()
	l, err := framework.NewLaunch(ctx, at.replica, members, main)
	at.cleanUp = l.Close
	if err != nil {
		return err
	}
	if l.Helper {
		at.session.Helper()
	}
	at.protectSaving()
	at.watchProgress(ctx)
	at.watchLoads()
	at.output.observe(newLogObserver(at))
	oomKills := watch.CountOOMKills()
	serviceEnded, err := at.start(l)
	if exit, ok := errors.AsType[*launch.ExitError](err); ok {
		at.setOutcome(gang.Outcome{State: job.Failed, Reason: job.ReasonCannotStart, Message: exit.Message, ExitCode: &exit.Code})
	}
	if err != nil {
		return err
	}
	at.mu.Lock()
	at.record.State = job.Running
	at.record.StartedAt = new(time.Now())
	at.mu.Unlock()
	at.background.Go(func() {
		if sleep(ctx, briefRun) {
			at.publishRecord()
		}
	})
	at.startMonitors(main)
	at.recordEnvironment(main)
	at.await(l, serviceEnded, oomKills)
	return nil
}

// prepare makes the working directory and the environment, and returns the command.
func (at *attempt) prepare(ctx context.Context) (main launch.Process, err error) {
	a := at.agent
	workspace, found, err := a.chooseWorkspace(ctx, at.number)
	if err != nil {
		return main, err
	}
	at.replica = &launch.Replica{
		Plan: a.plan, Slot: a.slot, JobID: a.jobID, Attempt: at.number, WorkDir: a.workDirOf(workspace), CheckpointDir: a.checkpointDir,
		Agent: executable(), Secrets: a.private.Secrets, Log: at.output.pipe, Run: at.runStep, Limits: a.plan.Site.Limits,
		TempDir: sync.OnceValues(at.makeTempDir), CacheDir: filepath.Join(a.disk().Root(), jobdir.CacheDir), GPUVendor: a.gpuVendor(),
	}
	if workspace != nil {
		at.replica.Workspace = a.workspacePath(workspace)
	}
	if a.usesBucket() {
		at.replica.CacheBucket = a.mirror
	}
	env := at.commandEnv()
	if err := errors.Join(at.restoreCheckpoints(ctx), at.openWorkspace(ctx, workspace, found, env)); err != nil {
		return main, err
	}
	at.recordSaveFound(ctx)
	gitEnv(at.replica, env)
	runtimes.ActivateProjectVenv(at.replica, env)
	if err := at.isolate(ctx, env); err != nil {
		return main, err
	}
	if err := at.checkGPUs(ctx, env); err != nil {
		return main, err
	}
	at.startedOver = at.number > 1 && a.startsFresh() && a.countCheckpoints(ctx) == 0
	if err := at.placeScript(ctx, env); err != nil {
		return main, err
	}
	at.setEnv(env)
	at.keepModelCaches(env)
	at.leaveOutModelCaches(ctx, env)
	if main, err = runtimes.Prepare(ctx, at.replica, env); err != nil {
		return main, err
	}
	at.leaveOutModelCaches(ctx, main.Env)
	// A setup step may have set PYTHONPATH anew.
	if len(a.plan.Spec.Setup) > 0 {
		if err := at.importFromCopy(main.Env); err != nil {
			return main, err
		}
	}
	at.setEnv(main.Env)
	if !runtimes.InContainer(at.replica) {
		main = pyreport.Hook(at.replica, main)
	}
	_, err = at.modelRegistry()
	return main, err
}

func (at *attempt) setEnv(env map[string]string) {
	at.mu.Lock()
	defer at.mu.Unlock()
	at.env = env
}

// logged returns a process as a command whose output goes to the log.
func (at *attempt) logged(p launch.Process, class supervise.Class) supervise.Command {
	return supervise.Command{
		Argv: p.Argv, Env: p.Env, Dir: at.replica.WorkDir, Class: class, Stdout: at.output.pipe, Stderr: at.output.pipe,
		Forwards: p.PassesOnSIGTERM(), Limits: at.replica.Limits,
	}
}

// runStep is [launch.Replica.Run].
func (at *attempt) runStep(ctx context.Context, p launch.Process) (int, error) {
	child, code, err := at.supervisor.Run(ctx, at.logged(p, supervise.Work), p.Stdout, at.agent.plan.Spec.GracePeriod())
	at.warnOfLimits(child)
	return code, err
}

func (at *attempt) warnOfLimits(child *supervise.Child) {
	if child != nil && len(child.Unmet) > 0 {
		at.warn(fmt.Errorf("the job ran under tighter limits than it was submitted with (%s), "+
			"because a more limited shell started it: `stint retry` runs it with those of your shell", strings.Join(child.Unmet, ", ")))
	}
}

// start starts the services and the command. The channel delivers any service that ends.
func (at *attempt) start(l launch.Launch) (<-chan *supervise.Child, error) {
	ended, err := at.supervisor.StartServices(l.Services, at.logged)
	if err != nil || len(l.Main.Argv) == 0 {
		return ended, err
	}
	c := at.logged(l.Main, supervise.Work)
	if at.terminal != nil {
		at.terminal.connect(&c, at.output.startTerminal())
	} else if err := at.connectScript(&c); err != nil {
		return ended, err
	}
	child, err := at.supervisor.Start(c)
	at.warnOfLimits(child)
	at.mu.Lock()
	defer at.mu.Unlock()
	at.launch = l
	at.command = child
	return ended, err
}

func (at *attempt) signalCommand(sig syscall.Signal) {
	at.mu.Lock()
	defer at.mu.Unlock()
	if at.command != nil {
		at.supervisor.Signal(at.command, sig)
	}
}

// await waits for the first event that ends the replica, and sets the outcome from it.
func (at *attempt) await(l launch.Launch, serviceEnded <-chan *supervise.Child, oomKills int) {
	spec := &at.agent.plan.Spec
	var exited <-chan struct{}
	if at.command != nil {
		exited = at.command.Done
	}
	var timedOut <-chan time.Time
	if spec.Timeout > 0 {
		timedOut = time.After(spec.Timeout.Std())
	}
	for at.running.Err() == nil {
		select {
		case <-exited:
			code := at.command.Code
			if l.ExitCode != nil {
				code = l.ExitCode(code)
			}
			at.setExitOutcome(at.exitOutcome(code, at.command.Signal, oomKills), at.afterCommand)
		case code := <-l.Failed:
			at.setExitOutcome(at.exitOutcome(code, 0, oomKills), at.afterWorker)
		case service := <-serviceEnded:
			message := fmt.Sprintf("a service of %s %s before the job had ended", spec.Framework, launch.DescribeExit(service.Code, service.Signal))
			at.setExitOutcome(gang.Outcome{State: job.Failed, Reason: job.ReasonError, Message: message, ExitCode: &service.Code}, nil)
		case <-timedOut:
			at.setOutcome(gang.OutcomeFor(job.ReasonTimedOut, "the job reached its time limit of "+spec.Timeout.String()))
		case members := <-at.members:
			if l.OnMembers != nil {
				at.warn(describe("telling the framework of the job's new size", l.OnMembers(members)))
			}
		case <-at.running.Done():
		}
	}
}

// setExitOutcome sets the outcome after a process has exited, unless a signal to the whole job caused the exit.
// Slurm, or a machine that shuts down, may signal the job's processes a moment before the agent.
func (at *attempt) setExitOutcome(o gang.Outcome, wait exitWait) {
	if at.noticeSlurmsStop(at.running) {
		<-at.running.Done()
		return
	}
	lag := at.agent.platform.SignalLag
	if *o.ExitCode == terminatedCode {
		lag = 500 * time.Millisecond
	}
	if lag > 0 {
		select {
		case <-at.agent.signalled:
		case <-time.After(lag):
		}
	}
	select {
	case <-at.agent.signalled:
		<-at.running.Done()
	default:
		at.setOutcomeAndWait(o, wait)
	}
}

func (at *attempt) exitOutcome(code int, signal syscall.Signal, oomKills int) gang.Outcome {
	if code == 0 {
		return gang.Outcome{State: job.Succeeded, ExitCode: &code}
	}
	o := gang.Outcome{State: job.Failed, Reason: job.ReasonError, ExitCode: &code, Message: "the command " + launch.DescribeExit(code, signal)}
	// In a shared control group the kernel may have killed another program, so there the command must itself have been killed.
	mayBeOurs := code == killedCode || !at.agent.platform.SharedCgroup
	if mayBeOurs && watch.CountOOMKills() > oomKills {
		o.Reason = job.ReasonOutOfMemory
		o.Message = "the kernel killed a process of the job for want of memory"
	}
	return o
}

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
	at.warn(fmt.Errorf("processes were still running when the command ended, and were stopped (%s), so their work may be unfinished: "+
		"end the script with `wait` to let them finish", strings.Join(names, ", ")))
}
