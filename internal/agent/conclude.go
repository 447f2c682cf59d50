package agent

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// conclude saves the replica's files, writes its last record, and returns how the attempt ended.
func (at *attempt) conclude(ctx context.Context) gang.Conclusion {
	a := at.agent
	outcome := at.finalOutcome()
	finished := time.Now()
	work := at.copies.work.Load()
	judgeProgress := at.endProgressWatch()
	at.endLoadWatch()
	err := errors.Join(at.save(ctx, work, outcome), a.copyCheckpointsToOutput(ctx))
	at.warn(a.id.Buckets.AwaitJobFiles(ctx))
	a.lingering.unsaved = err != nil
	if err != nil && outcome.State == job.Succeeded {
		outcome.State = job.Failed
		outcome.Reason = job.ReasonSaveFailed
		outcome.Message = "the command succeeded, but " + err.Error()
	} else {
		at.warn(err)
	}
	progress := judgeProgress(ctx)
	record := at.snapshot()
	record.State = outcome.State
	record.Reason = outcome.Reason
	record.Message = outcome.Message
	record.ExitCode = outcome.ExitCode
	record.Fault = outcome.Fault
	record.FinishedAt = &finished
	record.Ports = nil
	record.ResultFiles = work.count()
	record.CheckpointFiles = a.countCheckpoints(ctx)
	record.Fresh = at.startedOver
	record.Counted = (work == nil || work.finished) && !at.followed
	a.leftFiles = a.leftFiles || record.LeftFiles()
	if at.output != nil {
		record.LogSize = at.output.log.Size()
	}
	if at.leader == nil {
		a.publishFinal(ctx, record)
		at.session.Done(outcome, a.leftFiles, progress)
		return at.awaitVerdict(ctx, outcome)
	}

	at.session.Done(outcome, a.leftFiles, progress)
	summary, _ := at.session.Summary(context.WithoutCancel(ctx)) // a leader in this process always answers
	if a.inGang() {
		finished = time.Now()
	}
	verdict := a.decide(job.Attempt{
		Number: at.number, State: summary.State, Reason: summary.Reason, Message: summary.Message, ExitCode: summary.ExitCode,
		StartedAt: record.StartedAt, FinishedAt: new(finished), FirstFailure: summary.FirstFailure, Progress: summary.Progress, Fault: summary.Fault,
	})
	a.planMove(&verdict, summary.Results)
	if a.slot.Rank == 0 {
		record.Verdict = &verdict
		record.NoneLeft = a.inGang() && !summary.Results && verdict.Reason != job.ReasonLost && !a.plan.Spec.NoResults
		record.Warn(describe("the model was not registered", at.registerModel(ctx, record, work)))
		a.finishJob(ctx, record)
	}
	a.passResultsToPlatform(record, work)
	// An operator starts a failed replica again, whatever the agent decides.
	mayRunAgain := verdict.Again || (a.plan.Site.Operator && verdict.State != job.Succeeded)
	if (a.startsFresh() || !mayRunAgain) && !at.followed {
		work.trimCopy(ctx, verdict.State)
		work.trim(ctx, verdict.State)
	}
	a.publishFinal(ctx, record)
	conclusion := gang.Conclusion{Verdict: verdict, Results: summary.Results}
	at.leader.Announce(conclusion)
	return conclusion
}

// finalOutcome adds the exit code of a command that was stopped.
func (at *attempt) finalOutcome() gang.Outcome {
	at.mu.Lock()
	defer at.mu.Unlock()
	outcome := *at.outcome
	if at.command == nil || outcome.ExitCode != nil || outcome.Reason == job.ReasonLost {
		return outcome
	}
	select {
	case <-at.command.Done:
		outcome.ExitCode = &at.command.Code
	default:
	}
	return outcome
}

// save finds the results and copies out all that must be kept, checkpoints first.
func (at *attempt) save(ctx context.Context, work *replicaWork, outcome gang.Outcome) error {
	a := at.agent
	if at.curves != nil {
		curves, _ := at.saveTelemetry(ctx)
		at.mu.Lock()
		at.record.Metrics = curves.Latest
		at.record.MetricRanges = curves.Ranges
		at.mu.Unlock()
	}
	unsaved := at.copies.sendCheckpoints(ctx)
	at.warn(at.copies.sendLog(ctx))
	if work == nil {
		return unsaved
	}
	at.leaveOutModelCaches(ctx, at.modelCaches)
	at.warn(work.bundleCommits(ctx))
	if err := work.finish(ctx); err != nil {
		return errors.Join(unsaved, fmt.Errorf("its results could not be read: %w", err))
	}
	// The other replicas of a job often make nothing.
	if a.slot.Rank == 0 && at.command != nil {
		for _, glob := range work.unmatched {
			at.warn(fmt.Errorf("keep %q matched no file that the job made or changed, so all are kept", glob))
		}
	}
	work.resultsOnly.Store(outcome.State == job.Succeeded && !a.hasPeers())
	return errors.Join(unsaved, work.push(ctx), a.copyToOutput(ctx, work))
}

// awaitVerdict, in any replica but rank 0, waits to be told how the attempt ended.
func (at *attempt) awaitVerdict(ctx context.Context, own gang.Outcome) gang.Conclusion {
	a := at.agent
	// A replica whose machine is being taken away must not wait for the others.
	waiting, leave := context.WithCancel(ctx)
	defer leave()
	defer context.AfterFunc(a.interrupted, func() {
		if a.cancellation() == nil {
			leave()
		}
	})()
	if at.dismissed.Load() && own.Reason == job.ReasonStopped {
		return *conclusionOf(gang.Outcome{State: job.Succeeded})
	}
	conclusion, err := at.session.Conclusion(waiting)
	why := a.interruption()
	switch {
	case err == nil:
		a.history = append(a.history, conclusion.Attempt)
		if a.startsFresh() || !conclusion.Again {
			at.copies.work.Load().trim(ctx, conclusion.State)
		}
		return conclusion
	case why != nil && why.Reason != job.ReasonLost:
		return *conclusionOf(*why)
	}
	lost := job.Attempt{Number: at.number, State: job.Failed, Reason: job.ReasonLost, Message: "an agent or its machine went away"}
	return gang.Conclusion{Verdict: a.decide(lost)}
}

// killedCode is the exit code of a process that got SIGKILL.
const killedCode = 137

func (a *agent) exitCode(conclusion gang.Conclusion) int {
	status := job.Status{State: conclusion.State, Reason: conclusion.Reason, ExitCode: conclusion.ExitCode}
	code := status.ExitStatus()
	disrupted := conclusion.Reason == job.ReasonPreempted || conclusion.Reason == job.ReasonLost || conclusion.Moves || a.interruption() != nil
	// The backend takes a kill for the agent's own, and Kubeflow's operators replace a worker after any signal.
	looksSignalled := code == killedCode || (code >= 128 && !a.leads())
	switch {
	case conclusion.Again && disrupted:
		return plan.ExitDisrupted
	case conclusion.Again:
		return plan.ExitRetry
	case code == plan.ExitDisrupted, code == plan.ExitRetry, looksSignalled && a.platform.RestartsAfterSignal:
		return 1 // the job's own code would ask the backend for a restart
	default:
		return code
	}
}

// lingering tracks what a client has yet to fetch from an agent whose files disappear when it exits.
type lingering struct {
	// unsaved says that the last attempt could not copy its files to the job's output.
	unsaved bool
	// last is the replica's latest final record.
	last *jobdir.Record
	// logRead is the latest attempt whose log the submitter has read to its end.
	logRead atomic.Int64
}

// linger keeps the agent running while a client may still need its files or log, if those disappear when it exits.
func (a *agent) linger(conclusion gang.Conclusion, session *gang.Session) {
	site := &a.plan.Site
	l := &a.lingering
	if !site.Ephemeral || session == nil || l.last == nil {
		return
	}
	copied := a.plan.Spec.Output != ""
	never := func() bool { return false }
	switch {
	case a.leftFiles && (!copied || l.unsaved):
		a.waitForClient(site.Linger.Std(), nil, never)
	case conclusion.Results && !copied:
		// A backend may remove the replicas that have files when this one exits.
		a.waitForClient(site.Linger.Std(), session.Gone(), never)
	case site.Attached && (a.leftFiles || conclusion.Results):
		a.waitForClient(plan.ClientPatience, nil, never)
	case l.last.AwaitsReader:
		a.waitForClient(plan.ClientPatience, nil, func() bool { return l.logRead.Load() >= int64(l.last.Attempt) })
	}
}

// cancelPatience is how long a job that has stopped waits for its client to cancel it at the backend.
const cancelPatience = 5 * time.Second

// beforeExit waits for what the platform still has to do while the agent runs.
func (a *agent) beforeExit(ctx context.Context) {
	a.id.Buckets.Drain(ctx)
	if a.platform.StopsBeforeCancel && a.cancellation() != nil {
		// The backend would otherwise list the job as failed.
		a.waitForClient(cancelPatience, nil, func() bool { return false })
	}
}

// waitForClient returns when the agent is released or signalled, when done returns true, or after limit unless that is 0.
func (a *agent) waitForClient(limit time.Duration, leaderGone <-chan struct{}, done func() bool) {
	var expired <-chan time.Time
	if limit > 0 {
		expired = time.After(limit)
	}
	pauses := backoff.Pauses{First: tick, Longest: plan.ClientPatience}
	repeat := time.After(pauses.Next())
	for !done() {
		select {
		case <-time.After(tick / 5):
			continue
		case <-repeat:
			// Clients learn of the end from this record, which the node may have rotated out of the log.
			if a.framed != nil && a.framed.MayRotate() {
				_ = a.framed.Record(a.lingering.last) // the tree has it too
			}
			repeat = time.After(pauses.Next())
			continue
		case <-expired:
		case <-a.released:
		case <-a.signalled:
		case <-a.orphaned.Done():
		case <-leaderGone:
		}
		return
	}
}
