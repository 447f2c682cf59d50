// Package slurmbatch is the batch step of a job on Slurm. It runs one attempt through srun,
// stops it ahead of the time limit, and requeues the job when its policy asks for another.
// All of that happens on the cluster, with no client connected.
package slurmbatch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/specfile/sbatch"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

type batch struct {
	plan *plan.Plan
	tree remote.Local
	// In a sweep, id is the trial's and slurmID names one task of the array.
	id, slurmID string
	trial       int
	// signals gets SIGTERM, and userSignals those that are meant for a user's script.
	signals, userSignals chan os.Signal
	// private is read at the start, since the secrets are erased before the end is announced.
	private plan.Private
	// suspects are nodes that may have failed the job. They are avoided only as far as it fits without them.
	suspects []string
	// logStart is where this attempt begins in Slurm's log of the job.
	logStart int64
}

// Run runs the next attempt of the job with the command srun, and returns the code that Slurm is to
// record. Only a job that succeeded gives 0, which is what Slurm's dependencies go by.
func Run(ctx context.Context, planFile string, srun []string) (int, error) {
	b := &batch{signals: make(chan os.Signal, 2), userSignals: make(chan os.Signal, 2), slurmID: os.Getenv("SLURM_JOB_ID"), logStart: logSize()}
	signal.Notify(b.signals, syscall.SIGTERM)
	defer signal.Stop(b.signals)
	signal.Notify(b.userSignals, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(b.userSignals)
	if b.slurmID == "" {
		return 0, errors.New("SLURM_JOB_ID is not set: this command is started by sbatch")
	}
	if err := logIn(ctx); err != nil {
		return 0, err
	}
	data, err := os.ReadFile(planFile)
	if err != nil {
		return 0, err
	}
	b.plan, err = plan.Decode(data)
	if err != nil {
		return 0, err
	}
	b.tree = remote.NewLocal(b.plan.Site.Root)
	b.id = b.plan.Spec.ID

	mine := cmp.Or(os.Getenv("SLURM_ARRAY_JOB_ID"), b.slurmID)
	bound, err := slurmjob.Claim(ctx, b.tree, b.id, mine)
	if err != nil {
		return 0, err
	}
	if bound != mine {
		return 0, fmt.Errorf("job %s runs as Slurm's job %s, so this second copy does nothing", b.id, bound)
	}
	if b.plan.Spec.Sweep != nil {
		index, err := strconv.Atoi(os.Getenv("SLURM_ARRAY_TASK_ID"))
		b.trial = index
		if indexes := sbatch.TaskIndexes(&b.plan.Spec); indexes != nil {
			b.trial = slices.Index(indexes, index)
		}
		if err != nil || b.trial < 0 {
			return 0, errors.New("SLURM_ARRAY_TASK_ID names no trial: a sweep must be a job array")
		}
		b.id = job.TrialID(b.id, b.trial)
		b.slurmID = mine + "_" + strconv.Itoa(index)
	}
	if b.plan.Spec.Notify != nil && b.plan.Site.PrivateFile != "" {
		// Rank 0 reports a file that is missing or damaged.
		secrets, _ := os.ReadFile(b.plan.Site.PrivateFile)
		_ = json.Unmarshal(secrets, &b.private)
	}
	return b.run(ctx, srun)
}

func (b *batch) run(ctx context.Context, srun []string) (int, error) {
	folder, err := b.read(ctx)
	if err != nil {
		return 0, err
	}
	// Someone may requeue a job that has ended, and whose secrets are gone.
	if folder.Ended() {
		return b.status(folder).ExitStatus(), nil
	}
	// Slurm requeues a job by itself when its node fails, whatever the job's policy says.
	if folder.AttemptOpen() {
		if err := b.writeVerdict(ctx, folder, nil); err != nil {
			return 0, err
		}
		if folder.Decided() {
			return b.finish(ctx, folder, nil, true)
		}
	}
	if folder.Stop != nil {
		return b.finish(ctx, folder, cancelled(folder.Stop), true)
	}

	code, cause := b.attempt(ctx, folder.Latest()+1, srun)
	folder, err = b.read(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return code, nil // it was deleted as soon as it ended
	} else if err != nil {
		return 0, err
	}
	noVerdict := folder.Verdict() == nil
	if noVerdict {
		b.killStrays(ctx)
		if err := b.writeVerdict(ctx, folder, cause); err != nil {
			return 0, err
		}
	}
	corrected, err := b.correctPreemption(ctx, folder)
	if err != nil {
		return 0, err
	}
	switch {
	case folder.Decided():
		return b.finish(ctx, folder, nil, noVerdict || corrected)
	case folder.Stop != nil:
		return b.finish(ctx, folder, cancelled(folder.Stop), true)
	}
	last := folder.Verdict()
	attempts := jobdir.Attempts(&b.plan.Spec, folder.Records, true)
	faulty := retry.FaultyNodes(attempts)
	b.suspects = retry.SuspectedNodes(attempts)
	if last.Reason == job.ReasonNodeFault && !b.fitsWithout(ctx, faulty) {
		return b.finish(ctx, folder, &slurmjob.Ending{Version: jobdir.Version, Time: time.Now(), State: job.Failed, Reason: last.Reason,
			Message: last.Message + "; the job cannot run without " + strings.Join(faulty, ", ")}, true)
	}
	if err := b.requeue(ctx, b.decide(folder).After, b.withSuspects(ctx, faulty)); err != nil {
		return b.finish(ctx, folder, &slurmjob.Ending{Version: jobdir.Version, Time: time.Now(), State: job.Failed, Reason: last.Reason,
			Message: "the job was to run again, but could not be requeued: " + err.Error()}, true)
	}
	return plan.ExitDisrupted, nil
}

// read returns the folder of the job or trial.
func (b *batch) read(ctx context.Context) (*slurmjob.Folder, error) {
	folders, err := slurmjob.Read(ctx, b.tree, slurmjob.Patterns(b.id, b.plan.Spec.ID)...)
	if err != nil {
		return nil, err
	}
	// Looked for last, since deleting a job removes it first.
	if _, err := b.tree.Stat(ctx, slurmjob.File(b.plan.Spec.ID, slurmjob.EntryFile)); err != nil {
		return nil, err
	}
	folder := folders.WithSweep(b.id)
	return folder, folder.Err
}

// cancelled returns the ending of a job that stint cancelled.
func cancelled(stop *jobdir.Stop) *slurmjob.Ending {
	return &slurmjob.Ending{Version: jobdir.Version, Time: stop.Time, State: job.Cancelled, Reason: job.ReasonCancelled, Message: stop.Message}
}

func (b *batch) decide(folder *slurmjob.Folder) retry.Decision {
	spec := b.plan.Spec
	// Slurm stops the job of a node that is down as it stops a preempted one, so it is as safe to run again.
	if wasStoppedForANode(folder.Verdict()) && spec.Retry.Disruptions == nil && !spec.UntilDone {
		spec.Retry.Disruptions = new(retry.DefaultDisruptions)
	}
	return retry.Decide(&spec, jobdir.Attempts(&spec, folder.Records, true))
}

// applyPolicy completes the latest verdict, which is among the folder's records.
func (b *batch) applyPolicy(folder *slurmjob.Folder, verdict *jobdir.Verdict) {
	verdict.Again = b.decide(folder).Again
	verdict.Message = retry.DescribeProgress(&b.plan.Spec, jobdir.Attempts(&b.plan.Spec, folder.Records, true))
}

// writeVerdict does what rank 0 could not, because it was killed or never started: it counts the files and records how the
// attempt ended. cause is what is known from outside, if anything. It counts where no replica recorded a failure of its own.
func (b *batch) writeVerdict(ctx context.Context, folder *slurmjob.Folder, cause *slurmjob.Ending) error {
	number := folder.Latest()
	launch := cmp.Or(folder.Launches[number], &slurmjob.Launch{})
	if folder.Stop != nil {
		cause = cancelled(folder.Stop)
	} else if cause == nil && launch.Stopping == nodeDown.Reason {
		// Rank 0 waits for a node that does not answer, and Slurm does not wait for rank 0.
		cause = &slurmjob.Ending{State: job.Failed, Reason: nodeDown.Reason, Message: nodeDown.Message}
	} else if cause == nil && launch.Stopping != "" {
		cause = &slurmjob.Ending{State: job.Failed, Reason: launch.Stopping, Message: "the job was killed before it had finished stopping"}
	}
	attempt := jobdir.Fold(&b.plan.Spec, number, folder.LatestRecords(), true)
	attempt.Replicas = nil
	attempt.FinishedAt = cmp.Or(attempt.FinishedAt, new(time.Now()))
	if attempt.StartedAt == nil && !launch.Time.IsZero() {
		attempt.StartedAt = &launch.Time
	}
	interrupted := attempt.Reason == job.ReasonLost || attempt.Reason == job.ReasonPreempted
	if interrupted && cause != nil {
		attempt.State = cause.State
		attempt.Reason = cause.Reason
		attempt.Message = cause.Message
	}

	i := slices.IndexFunc(folder.Records, func(r jobdir.Record) bool { return r.Attempt == number && r.Rank == 0 })
	if i < 0 {
		i = len(folder.Records)
		folder.Records = append(folder.Records, jobdir.Record{Job: b.id, Attempt: number, Replica: launch.Rank0})
	}
	record := &folder.Records[i]
	if !record.State.Final() {
		record.State = attempt.State
		record.Reason = attempt.Reason
		record.FinishedAt = attempt.FinishedAt
	}
	tree := jobdir.Reader{Store: b.tree}
	results, resultsErr := tree.Results(ctx, b.id)
	checkpoints, checkpointsErr := tree.CheckpointFiles(ctx, b.id)
	warn(errors.Join(resultsErr, checkpointsErr))
	record.ResultFiles = len(results)
	record.CheckpointFiles = len(checkpoints)
	record.NoResults = b.plan.Spec.NoResults
	record.Verdict = &jobdir.Verdict{Attempt: attempt}
	b.applyPolicy(folder, record.Verdict)
	if !record.Verdict.Again && b.plan.Spec.Sweep == nil {
		warn(b.tree.Remove(ctx, slurmjob.File(b.id, slurmjob.PrivateFile)))
	}
	return jobdir.WriteRecord(ctx, b.tree, record)
}

// correctPreemption rewrites the verdict of agents that got Slurm's SIGTERM, and could not know why.
// It reports whether the reason has changed, which may change what becomes of the job.
func (b *batch) correctPreemption(ctx context.Context, folder *slurmjob.Folder) (changed bool, err error) {
	number := folder.Latest()
	verdict := folder.Verdict()
	if verdict.Reason != job.ReasonPreempted {
		return false, nil
	}
	// The agents may have ended before the signal reached this step.
	cause := limitReached
	if cmp.Or(folder.Launches[number], &slurmjob.Launch{}).Stopping != job.ReasonTimedOut {
		cause = b.whySlurmStopped(ctx)
	}
	if wasStoppedForANode(verdict) {
		cause = nodeDown
	}
	changed = cause.Reason != job.ReasonPreempted && verdict.Again
	switch {
	case changed:
		verdict.State = job.Failed
		verdict.Reason = cause.Reason
		verdict.Message = cause.Message
		b.applyPolicy(folder, verdict)
	case cause != limitReached && strings.Contains(verdict.Message, stopped.Message) && cause != stopped:
		verdict.Message = strings.Replace(verdict.Message, stopped.Message, cause.Message, 1)
	default:
		return false, nil
	}
	for i := range folder.Records {
		record := &folder.Records[i]
		if record.Attempt != number {
			continue
		}
		if record.Reason == job.ReasonPreempted {
			record.State = verdict.State
			record.Reason = verdict.Reason
			record.Message = verdict.Message
		}
		err = errors.Join(err, jobdir.WriteRecord(ctx, b.tree, record))
	}
	return changed, err
}

// warn writes to Slurm's log of the job.
func warn(err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "stint-agent: %v\n", err)
	}
}
