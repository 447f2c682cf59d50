package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/agent/hardware"
	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/job"
)

// This file decides whether the hardware failed a replica. Package hardware reads the evidence.

const (
	// gpuCheckVariable, set to "off" in a job's environment, keeps the agent from asking the driver about faults.
	gpuCheckVariable = "STINT_GPU_CHECK"
	// gpuCheckTime is how long nvidia-smi may take to answer.
	gpuCheckTime = 5 * time.Second
	// gpuCheckInterval is how often a running job's GPUs are checked, since a job may hang on one that is lost.
	gpuCheckInterval = 30 * time.Second
	// stuckAfter is how long a job must print nothing to be taken as stuck on a fault.
	stuckAfter = 5 * time.Minute
)

// faultFinder holds an attempt's evidence of faults.
type faultFinder struct {
	// driver is nil if the replica has no GPUs.
	driver *hardware.Driver
	// others is nil unless the replica is a script that has further nodes.
	others *hardware.Nodes
	hung   bool
	log    hardware.Log
	held   []string
	// silence is how long the replica had printed nothing when its outcome was decided.
	silence time.Duration
}

// checkGPUs runs before the setup steps and the command. It ends the replica if one of its GPUs is broken.
func (at *attempt) checkGPUs(ctx context.Context, env map[string]string) error {
	f := &at.faults
	held, hasGPUs := at.heldGPUs(env)
	f.held = held
	if !at.agent.logsOtherNodes() {
		f.log.Uptime = hardware.Uptime()
	}
	if !hasGPUs || at.agent.gpuVendor() == gpu.AMD || env[gpuCheckVariable] == "off" {
		return nil
	}
	env = maps.Clone(env)
	f.driver = &hardware.Driver{Held: held, Run: func(ctx context.Context, argv []string) hardware.Answer { return at.askDriver(ctx, argv, env) }}
	finding := f.driver.Check(ctx, hardware.KernelLogDevice)
	if !at.agent.logsOtherNodes() {
		f.log.Identify = f.driver.Identify
	} else if finding == nil && at.runsScriptOnSlurm() {
		f.others = &hardware.Nodes{Own: at.agent.id.Node, Run: at.runOnEachNode}
		finding = f.others.Check(ctx)
	}
	if f.hung && ctx.Err() == nil {
		at.warn(fmt.Errorf("nvidia-smi did not answer within %s, so the GPUs were not checked before the command started", gpuCheckTime))
	}
	if finding == nil {
		return nil
	}
	fault := at.faultOf(*finding, job.FaultInCheck)
	at.setOutcome(gang.FaultOutcome(fault, nil))
	return errors.New(fault.String())
}

// askDriver runs nvidia-smi. It does not wait for one that hangs, which may be stuck in the kernel where no signal reaches it.
func (at *attempt) askDriver(ctx context.Context, argv []string, env map[string]string) hardware.Answer {
	ctx, cancel := context.WithTimeout(ctx, gpuCheckTime)
	defer cancel()
	answered := make(chan hardware.Answer, 1)
	query := at.smiCommand(argv, env)
	go func() {
		var output bytes.Buffer
		// Without nvidia-smi there is no answer, and so no fault.
		code, _ := at.supervisor.RunCombined(ctx, query, &output)
		answered <- hardware.Answer{Output: output.String(), Code: code}
	}()
	select {
	case answer := <-answered:
		return answer
	case <-ctx.Done():
		at.faults.hung = at.faults.hung || errors.Is(ctx.Err(), context.DeadlineExceeded)
		return hardware.Answer{}
	}
}

// watchGPUs ends a replica that is stuck on a fault, or whose GPU is lost. For a loss it takes two answers
// in a row, since a job is worth more than one odd answer.
func (at *attempt) watchGPUs(ctx context.Context) {
	f := &at.faults
	for f.driver != nil && !f.hung && sleep(ctx, gpuCheckInterval) {
		if fault := at.stuckOn(ctx); fault != nil {
			at.setOutcome(gang.FaultOutcome(fault, nil))
			return
		}
		if f.driver.Lost(ctx) == nil || !sleep(ctx, sampleInterval) {
			continue
		}
		if finding := f.driver.Lost(ctx); finding != nil {
			at.setOutcome(gang.FaultOutcome(at.faultOf(*finding, job.FaultInDriver), nil))
		}
	}
}

// stuckOn returns the fault that a running job raised before it fell silent, if the GPUs bear that out.
func (at *attempt) stuckOn(ctx context.Context) *job.Fault {
	logged := at.faults.log.Raised()
	if logged == nil || at.terminal != nil || at.output.silence() < stuckAfter {
		return nil
	}
	if finding := at.askDrivers(ctx); finding != nil {
		return at.faultOf(*finding, job.FaultInDriver)
	}
	at.mu.Lock()
	idle := hardware.AllIdle(at.usage, stuckAfter/2)
	at.mu.Unlock()
	if !idle {
		return nil
	}
	return at.loggedFault(ctx, *logged)
}

// askDrivers returns the evidence that a GPU of the replica's has failed since the check.
func (at *attempt) askDrivers(ctx context.Context) *hardware.Finding {
	f := &at.faults
	finding := f.driver.Since(ctx)
	if finding == nil && f.others != nil {
		finding = f.others.Since(ctx)
	}
	return finding
}

// examineDriver runs once the processes have ended, and blames a failure on the hardware if the driver does.
func (at *attempt) examineDriver(ctx context.Context) {
	f := &at.faults
	if f.driver == nil {
		return
	}
	defer f.driver.Close()
	outcome := at.decidedOutcome()
	// A job that works until its limit has got over whatever the driver has counted.
	stuck := at.ranOutOfTime(outcome) && (f.log.Stall() != nil || f.silence >= stuckAfter)
	if !outcome.MayBeFault() && !stuck {
		return
	}
	at.supervisor.RunAfterStop(func() {
		if finding := at.askDrivers(ctx); finding != nil {
			at.blame(at.faultOf(*finding, job.FaultInDriver))
		}
	})
}

// examineLog runs once the log is complete, and blames a failure on the hardware if the log does.
func (at *attempt) examineLog(ctx context.Context) {
	log := &at.faults.log
	outcome := at.decidedOutcome()
	var finding *hardware.Finding
	switch {
	case at.terminal != nil:
		// The user may only have been reading an old log.
	case outcome.State == job.Succeeded:
		at.warnOfHiddenFailure()
	case outcome.Suspect, outcome.Reason == job.ReasonHung, at.ranOutOfTime(outcome):
		finding = log.Stall()
	case outcome.MayBeFault():
		finding = log.Fault()
	}
	if finding != nil {
		at.supervisor.RunAfterStop(func() { at.blame(at.loggedFault(ctx, *finding)) })
	}
}

// ranOutOfTime reports whether a time limit may have stopped the replica. Slurm's own looks like a preemption.
func (at *attempt) ranOutOfTime(o gang.Outcome) bool {
	return o.OutOfTime() || o.Reason == job.ReasonPreempted && at.agent.platform.HasSlurm
}

// warnOfHiddenFailure points out what a shell's exit code of 0 hides, since that is only the code of its last command.
func (at *attempt) warnOfHiddenFailure() {
	var failures []string
	if step := at.faults.log.FailedStep(); step != "" && at.agent.plan.Spec.Sbatch != nil {
		failures = append(failures, "a step of its srun failed ("+step+")")
	}
	if finding := at.faults.log.Raised(); finding != nil {
		failures = append(failures, "its log shows a GPU fault ("+finding.Evidence+")")
	}
	if len(failures) > 0 {
		at.warn(fmt.Errorf("the command exited with 0, but %s, so its work may be unfinished: "+
			"with `set -e`, a script fails when one of its commands does, and stint can run it again", strings.Join(failures, " and ")))
	}
}

// loggedFault places a fault that the log shows.
func (at *attempt) loggedFault(ctx context.Context, finding hardware.Finding) *job.Fault {
	a := at.agent
	node, suspects := finding.Node, finding.Suspects
	finding.Node = ""
	fault := at.faultOf(finding, job.FaultInLog)
	if !a.logsOtherNodes() {
		return fault
	}
	fault.GPUs = nil
	switch {
	case a.platform.OneMachine:
	case at.runsScriptOnSlurm():
		fault.Node = hardware.NodeNamed(node, at.allocatedNodes(ctx))
		if fault.Node == "" {
			fault.Suspects = suspects
		}
	default:
		fault.Node = ""
	}
	return fault
}

// logsOtherNodes reports whether this replica's log also has the output of processes on other nodes.
func (a *agent) logsOtherNodes() bool {
	spec := &a.plan.Spec
	if spec.Sbatch != nil {
		return a.id.Allocated > 1
	}
	traits := spec.Framework.Traits()
	launchesAll := traits.ChiefDrives || (traits.RemoteShell && a.plan.Site.Operator)
	return launchesAll && a.slot.Rank == 0 && a.hasPeers()
}

func (at *attempt) decidedOutcome() gang.Outcome {
	at.mu.Lock()
	defer at.mu.Unlock()
	return *at.outcome
}

func (at *attempt) blame(fault *job.Fault) {
	at.mu.Lock()
	defer at.mu.Unlock()
	at.outcome = new(gang.FaultOutcome(fault, at.outcome.ExitCode))
}

func (at *attempt) faultOf(finding hardware.Finding, source job.FaultSource) *job.Fault {
	fault := &job.Fault{Node: cmp.Or(finding.Node, at.agent.id.Node), GPUs: slices.Clone(at.faults.held), Source: source, Evidence: finding.Evidence}
	if finding.Device != "" {
		fault.GPUs = []string{finding.Device}
	}
	return fault
}

func (at *attempt) runOnEachNode(ctx context.Context, argv []string) string {
	return at.askSlurm(ctx, append(at.srunOnEachNode("stint-gpu-check"), argv...)...)
}

// allocatedNodes returns Slurm's names for the nodes of a script.
func (at *attempt) allocatedNodes(ctx context.Context) []string {
	return strings.Fields(at.askSlurm(ctx, "scontrol", "show", "hostnames", os.Getenv("SLURM_JOB_NODELIST")))
}
