package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// attemptNumbers returns, in order, the attempts that the job's tree has a folder for.
func (a *agent) attemptNumbers(ctx context.Context) (all []int, err error) {
	for _, store := range a.stores() {
		numbers, err := jobdir.Reader{Store: store}.AttemptNumbers(ctx, a.jobID)
		if err != nil {
			return nil, err
		}
		all = append(all, numbers...)
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// longestLog returns the size of the longest copy of this replica's log in an attempt, and the store that holds it, if any.
func (a *agent) longestLog(ctx context.Context, number int) (size int64, holder storage.Store, err error) {
	for _, store := range a.stores() {
		log, err := store.Stat(ctx, path.Join(a.replicaDir(number), jobdir.LogFile))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return size, holder, err
		}
		if log.Size > size {
			size = log.Size
			holder = store
		}
	}
	return size, holder, nil
}

// deciderRecord returns the record of the replica that decides this agent's attempts, or nil.
func (a *agent) deciderRecord(ctx context.Context, number int) (*jobdir.Record, error) {
	decider := a.slot
	if !a.leads() {
		decider, _ = a.plan.Spec.Slot(0)
	}
	for _, store := range a.stores() {
		if record, err := jobdir.ReadRecord(ctx, store, a.jobID, number, decider.Name()); record != nil || err != nil {
			return record, err
		}
	}
	return nil, nil
}

// readHistory returns the attempts before the given one, or all if that is 0, and the record of the last of them.
func (a *agent) readHistory(ctx context.Context, before int) (history []job.Attempt, last *jobdir.Record, err error) {
	if before == 1 {
		return nil, nil, nil
	}
	numbers, err := a.attemptNumbers(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, number := range numbers {
		if before != 0 && number >= before {
			break
		}
		record, err := a.deciderRecord(ctx, number)
		switch {
		case err != nil:
			return nil, nil, err
		case record == nil:
		case record.Verdict != nil:
			history = append(history, record.Verdict.Attempt)
		default:
			history = append(history, attemptOf(abandoned(*record)))
		}
		last = cmp.Or(record, last)
	}
	return history, last, nil
}

// abandoned returns the final record that an agent would have written if it had not been killed.
func abandoned(record jobdir.Record) *jobdir.Record {
	if record.State.Final() {
		return &record
	}
	record.State = job.Failed
	record.FinishedAt = new(time.Now())
	if record.Reason != job.ReasonPreempted {
		record.Reason = job.ReasonLost
		record.Message = "the job's agent was killed, or its machine went away"
	}
	return &record
}

func attemptOf(r *jobdir.Record) job.Attempt {
	return job.Attempt{
		Number: r.Attempt, State: r.State, Reason: r.Reason, Message: r.Message, ExitCode: r.ExitCode,
		StartedAt: r.StartedAt, FinishedAt: r.FinishedAt, Fault: r.Fault,
	}
}

// loadHistory reads the earlier attempts. A backend may restart the agent of a job that has ended or
// may not be retried. In that case it returns how the job ended.
func (a *agent) loadHistory(ctx context.Context) *gang.Conclusion {
	history, last, err := a.readHistory(ctx, a.id.Attempt)
	if err != nil && a.id.Attempt == 0 {
		// The attempt's number is unknown, so writing to the mirror could overwrite another attempt.
		a.setupErr = errors.Join(a.setupErr, fmt.Errorf("reading the job's storage: %w", err))
		a.mirror = nil
	}
	a.history = history
	if last == nil || a.id.Attempt != 0 || a.plan.Site.Operator {
		return nil
	}
	if last.Verdict == nil {
		a.history = history[:len(history)-1]
		if conclusion := a.closeAbandoned(ctx, last); !conclusion.Again {
			return &conclusion
		}
	} else if !last.Verdict.Again {
		a.writeTerminationLog(last)
		if a.framed != nil {
			_ = errors.Join(a.framed.Begin(last.Attempt, last.Name), a.framed.Record(last)) // storage has it too
		}
		return &gang.Conclusion{Verdict: *last.Verdict}
	}
	return nil
}

// closeAbandoned ends an attempt whose agent was killed.
func (a *agent) closeAbandoned(ctx context.Context, record *jobdir.Record) gang.Conclusion {
	record = abandoned(*record)
	// Readers stop at LogSize, so without it they would see an empty log.
	size, _, _ := a.longestLog(ctx, record.Attempt)
	record.LogSize = max(record.LogSize, size)
	attempt := attemptOf(record)
	attempt.FirstFailure = record.Name
	verdict := a.decide(attempt)
	if a.slot.Rank == 0 {
		record.Verdict = &verdict
		a.finishJob(ctx, record)
	}
	if a.framed != nil {
		_ = a.framed.Begin(record.Attempt, record.Name)
	}
	a.publishFinal(ctx, record)
	return gang.Conclusion{Verdict: verdict}
}

// decide adds an attempt to the history, and decides whether another follows.
func (a *agent) decide(attempt job.Attempt) jobdir.Verdict {
	attempt = retry.Blame(a.knownAttempts(), attempt)
	attempt.Message = retry.DescribeProgress(&a.plan.Spec, append(slices.Clip(a.history), attempt))
	a.history = append(a.history, attempt)
	again := !a.plan.Site.Operator && retry.Decide(&a.plan.Spec, a.knownAttempts()).Again
	if cancel := a.cancellation(); again && cancel != nil {
		attempt.State = cancel.State
		attempt.Reason = cancel.Reason
		attempt.Message = cancel.Message
		again = false
		a.history[len(a.history)-1] = attempt
	}
	return jobdir.Verdict{Attempt: attempt, Again: again}
}

// cancellation returns nil unless the job was cancelled, at this replica or through another.
func (a *agent) cancellation() *gang.Outcome {
	if why := a.interruption(); why != nil && why.Reason == job.ReasonCancelled {
		return why
	}
	if leader := a.leader.Load(); leader != nil {
		return leader.Cancelled()
	}
	return nil
}

// awaitRestart waits until the next attempt is due, and reports whether this agent should run it. A
// cancelled job also gets one more attempt, which only records the cancellation.
func (a *agent) awaitRestart() bool {
	if a.leads() {
		next := time.Now().Add(retry.Decide(&a.plan.Spec, a.history).After)
		for time.Now().Before(next) && a.cancellation() == nil && sleep(a.interrupted, min(time.Until(next), 5*time.Second)) {
			a.checkStopRequest(a.interrupted, a.stores()...)
		}
	}
	return a.interruption() == nil || a.cancellation() != nil
}
