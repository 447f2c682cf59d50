package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/job"
)

// conclude saves what the replica leaves, writes its last record, and returns how the attempt ended.
func (at *attempt) conclude(ctx context.Context) gang.Ending {
	a := at.agent
	outcome := at.finalOutcome()
	finished := time.Now()
	results, err := at.save(ctx)
	if err != nil && outcome.State == job.Succeeded {
		outcome.State, outcome.Reason, outcome.Message = job.Failed, job.ReasonSaveFailed, "the command succeeded, but "+err.Error()
	} else if err != nil {
		at.warn(err.Error())
	}
	record := at.snapshot()
	record.State, record.Reason, record.Message, record.ExitCode = outcome.State, outcome.Reason, outcome.Message, outcome.ExitCode
	record.FinishedAt, record.ResultFiles, record.Ports = &finished, len(results), nil
	if at.output != nil {
		record.LogSize = at.output.log.Size()
	}
	if at.leader == nil {
		a.publishFinal(ctx, record)
		at.seat.Done(outcome, len(results) > 0)
		return at.awaitVerdict(ctx, outcome)
	}

	at.seat.Done(outcome, len(results) > 0)
	summary, _ := at.seat.Summary(context.WithoutCancel(ctx)) // a leader in this process always answers
	if a.inGang() {
		finished = time.Now()
	}
	verdict := a.judge(job.Attempt{
		Number: at.number, State: summary.State, Reason: summary.Reason, Message: summary.Message, ExitCode: summary.ExitCode,
		StartedAt: record.StartedAt, FinishedAt: new(finished), FirstFailure: summary.FirstFailure,
	})
	if a.slot.Rank == 0 {
		record.Verdict = &verdict
		if err := at.registerModel(ctx, record, results); err != nil {
			record.Warnings = append(record.Warnings, "the model was not registered: "+err.Error())
		}
		a.finishJob(ctx, record)
	}
	a.publishFinal(ctx, record)
	ending := gang.Ending{Verdict: verdict, Results: summary.Results}
	at.leader.Announce(ending)
	return ending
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

// save makes the results final and copies all that must be kept, the most precious first.
func (at *attempt) save(ctx context.Context) ([]job.File, error) {
	a := at.agent
	if at.curves != nil {
		curves, _ := at.saveTelemetry(ctx)
		at.mu.Lock()
		at.record.Metrics, at.record.MetricRanges = curves.Latest, curves.Ranges
		at.mu.Unlock()
	}
	var unsaved error
	// A checkpoint folder that was not restored in full says nothing of what the mirror should hold.
	if at.env != nil {
		unsaved = at.copies.sendCheckpoints(ctx, 0)
	}
	if err := errors.Join(unsaved, at.copies.sendLog(ctx)); err != nil {
		at.warn(err.Error())
	}
	results, unmatched, err := jobdir.FinishResults(ctx, a.root.Root(), at.dir)
	if err != nil {
		// On a full disk they cannot be listed in a file, but they are there to be found.
		at.warn("the list of results could not be written: " + err.Error())
		if results, err = jobdir.ListResults(ctx, a.root, at.dir); err != nil {
			return nil, fmt.Errorf("its results could not be read: %w", err)
		}
	}
	// The other replicas of a job often make nothing.
	if a.slot.Rank == 0 && at.command != nil {
		for _, glob := range unmatched {
			at.warn(fmt.Sprintf("keep %q matched no file that the job made or changed", glob))
		}
	}
	return results, errors.Join(at.copies.sendResults(ctx), at.copyToOutput(ctx, results))
}

func (at *attempt) copyToOutput(ctx context.Context, results []job.File) error {
	a := at.agent
	output := a.plan.Spec.Output
	if output == "" || len(results) == 0 {
		return nil
	}
	if (job.Input{Source: output}).Scheme() == "" && !filepath.IsAbs(output) && a.private.Environ != nil {
		output = filepath.Join(cmp.Or(a.plan.Code.Folder, a.plan.Spec.Workdir), output)
	}
	if a.slot.Rank != 0 {
		output = joinURI(output, jobdir.OtherReplicas, a.slot.Name())
	}
	names := make([]string, len(results))
	for i, result := range results {
		names[i] = result.Path
	}
	return describe("the results could not be copied to "+output, a.copyFiles(ctx, at.workDir(), names, output))
}

// copyFiles copies files of a folder to another, or to a URI.
func (a *agent) copyFiles(ctx context.Context, dir string, names []string, destination string) error {
	store, err := a.openJobStore(destination)
	if err != nil {
		return err
	}
	if !isS3(destination) {
		// A store would make it for its owner alone.
		if err := os.MkdirAll(destination, 0o777); err != nil {
			return err
		}
	}
	return mirror.New(dir, store, ".").Send(ctx, names...)
}

// awaitVerdict, in any replica but rank 0, waits to be told how the attempt ended.
func (at *attempt) awaitVerdict(ctx context.Context, own gang.Outcome) gang.Ending {
	a := at.agent
	// One whose machine is being taken away must not wait for the others.
	waiting, leave := context.WithCancel(ctx)
	defer leave()
	defer context.AfterFunc(a.interrupted, func() {
		if a.cancellation() == nil {
			leave()
		}
	})()
	at.mu.Lock()
	dismissed := at.dismissed
	at.mu.Unlock()
	if dismissed && own.Reason == job.ReasonStopped {
		return *endingOf(gang.Outcome{State: job.Succeeded})
	}
	ending, err := at.seat.Ending(waiting)
	switch why := a.interruption(); {
	case err == nil:
		a.history = append(a.history, ending.Attempt)
		return ending
	case why != nil && why.Reason != job.ReasonLost:
		return *endingOf(*why)
	}
	lost := job.Attempt{Number: at.number, State: job.Failed, Reason: job.ReasonLost, Message: "an agent or its machine went away"}
	return gang.Ending{Verdict: a.judge(lost)}
}
