package gang

import "github.com/stintml/stint/job"

// FaultOutcome returns the outcome of a replica that its hardware failed.
func FaultOutcome(fault *job.Fault, exitCode *int) Outcome {
	return Outcome{State: job.Failed, Reason: job.ReasonNodeFault, Message: fault.String(), ExitCode: exitCode, Fault: fault}
}

// MayBeFault reports whether broken hardware could be behind an outcome that does not say so.
func (o Outcome) MayBeFault() bool {
	return o.Suspect || o.Reason == job.ReasonError || o.Reason == job.ReasonHung || o.Reason == job.ReasonSetupFailed
}

// OutOfTime reports whether a replica was stopped at the job's time limit, which it may have reached by hanging on a fault.
func (o Outcome) OutOfTime() bool { return o.Overdue || o.Reason == job.ReasonTimedOut }

// blame makes a peer's fault the cause of the attempt's failure, if it explains more than the cause so far. Peers
// die of a broken collective, often before the replica with the fault does.
func (a *attempt) blame(p *peer, o Outcome) {
	if o.Fault == nil || a.cause == nil || a.summarized || p.leaving {
		return
	}
	// Slurm's time limit reaches every replica as a preemption would.
	stoppedAlike := p.outcome != nil && p.outcome.Reason == job.ReasonPreempted && a.cause.Reason == job.ReasonPreempted
	if a.cause.MayBeFault() || a.cause.OutOfTime() || stoppedAlike || (a.cause.Fault != nil && weight(o.Fault) > weight(a.cause.Fault)) {
		a.cause = &o
		a.firstFailed = p
	}
}

// weight ranks evidence. An error on a link between GPUs is printed at both of its ends.
func weight(fault *job.Fault) int {
	switch {
	case fault.Node == "":
		return 0
	case fault.Source == job.FaultInLog:
		return 1
	}
	return 2
}
