package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/agent/hardware"
	"github.com/stintml/stint/internal/agent/supervise"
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
)

// faultFinder holds an attempt's evidence of faults.
type faultFinder struct {
	// driver is nil if the replica has no GPUs.
	driver *hardware.Driver
	hung   bool
	log    hardware.Log
	held   []string
}

// checkGPUs runs before the setup steps and the command. It ends the replica if one of its GPUs is broken.
func (at *attempt) checkGPUs(ctx context.Context, env map[string]string) error {
	f := &at.faults
	held, hasGPUs := at.heldGPUs(env)
	f.held = held
	if !hasGPUs || env[gpuCheckVariable] == "off" {
		return nil
	}
	env = maps.Clone(env)
	f.driver = &hardware.Driver{Held: held, Run: func(ctx context.Context, argv []string) hardware.Answer { return at.askDriver(ctx, argv, env) }}
	f.log.Identify = f.driver.Identify
	finding := f.driver.Check(ctx, hardware.KernelLogDevice)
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
	query := supervise.Command{Argv: argv, Env: env, Dir: at.replica.WorkDir, Class: supervise.Auxiliary}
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

// watchGPUs ends a replica whose GPU is lost. It takes two answers in a row, since a job is worth more than one odd answer.
func (at *attempt) watchGPUs(ctx context.Context) {
	f := &at.faults
	for f.driver != nil && !f.hung && sleep(ctx, gpuCheckInterval) {
		if f.driver.Lost(ctx) == nil || !sleep(ctx, sampleInterval) {
			continue
		}
		if finding := f.driver.Lost(ctx); finding != nil {
			at.setOutcome(gang.FaultOutcome(at.faultOf(*finding, job.FaultInDriver), nil))
		}
	}
}

// examineDriver runs once the processes have ended, and blames a failure on the hardware if the driver does.
func (at *attempt) examineDriver(ctx context.Context) {
	driver := at.faults.driver
	if driver == nil {
		return
	}
	defer driver.Close()
	if !at.mayBeFault() {
		return
	}
	at.supervisor.RunAfterStop(func() {
		if finding := driver.Since(ctx); finding != nil {
			at.blame(at.faultOf(*finding, job.FaultInDriver))
		}
	})
}

// examineLog runs once the log is complete, and blames a failure on the hardware if the log does.
func (at *attempt) examineLog() {
	finding := at.faults.log.Fault()
	// At a terminal, the user may only have been reading an old log.
	if finding == nil || at.terminal != nil || !at.mayBeFault() {
		return
	}
	fault := at.faultOf(*finding, job.FaultInLog)
	if at.agent.logsOtherNodes() {
		fault.GPUs = nil
		if !at.agent.platform.OneMachine {
			fault.Node = finding.Node
		}
	}
	at.blame(fault)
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

func (at *attempt) mayBeFault() bool {
	at.mu.Lock()
	defer at.mu.Unlock()
	return at.outcome.MayBeFault()
}

func (at *attempt) blame(fault *job.Fault) {
	at.mu.Lock()
	defer at.mu.Unlock()
	at.outcome = new(gang.FaultOutcome(fault, at.outcome.ExitCode))
}

func (at *attempt) faultOf(finding hardware.Finding, source job.FaultSource) *job.Fault {
	fault := &job.Fault{Node: at.agent.id.Node, GPUs: slices.Clone(at.faults.held), Source: source, Evidence: finding.Evidence}
	if finding.Device != "" {
		fault.GPUs = []string{finding.Device}
	}
	return fault
}
