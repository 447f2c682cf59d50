// Package slurmbatch is the batch step of a job on Slurm. It runs one attempt through srun,
// stops it ahead of the time limit, and requeues the job when its policy asks for another.
// All of that happens on the cluster, with no client connected.
package slurmbatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

type batch struct {
	plan *plan.Plan
	tree remote.Local
	// id is the trial's, in a sweep, and slurmID then names one task of the array.
	id, slurmID string
	trial       int
	signals     chan os.Signal
	// private is read at the start, since the secrets are erased before the end is announced.
	private plan.Private
}

// Run runs the next attempt of the job with the command srun, and returns the code that Slurm is to
// record. Only a job that succeeded gives 0, which is what Slurm's dependencies go by.
func Run(ctx context.Context, planFile string, srun []string) (int, error) {
	b := &batch{signals: make(chan os.Signal, 2), slurmID: os.Getenv("SLURM_JOB_ID")}
	signal.Notify(b.signals, syscall.SIGTERM, syscall.SIGUSR1)
	defer signal.Stop(b.signals)
	if b.slurmID == "" {
		return 0, errors.New("SLURM_JOB_ID is not set: this command is started by sbatch")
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
	if bound, err := slurmjob.Claim(ctx, b.tree, b.id, mine); err != nil {
		return 0, err
	} else if bound != mine {
		return 0, fmt.Errorf("job %s runs as Slurm's job %s, so this second copy does nothing", b.id, bound)
	}
	if b.plan.Spec.Sweep != nil {
		b.trial, err = strconv.Atoi(os.Getenv("SLURM_ARRAY_TASK_ID"))
		if err != nil {
			return 0, errors.New("SLURM_ARRAY_TASK_ID is not set: a sweep must be a job array")
		}
		b.id = job.TrialID(b.id, b.trial)
		b.slurmID = mine + "_" + strconv.Itoa(b.trial)
	}
	b.readPrivate()
	return b.run(ctx, srun)
}

func (b *batch) run(ctx context.Context, srun []string) (int, error) {
	folder, err := b.read(ctx)
	if err != nil {
		return 0, err
	}
	// Someone may requeue a job that has ended, and whose secrets are gone.
	if folder.Decided() || folder.Ending != nil {
		return b.status(folder).ExitStatus(), nil
	}
	// Slurm requeues a job by itself when its node fails, whatever the job's policy says.
	if folder.Latest() > 0 && folder.Verdict() == nil {
		if err := b.conclude(ctx, folder, nil); err != nil {
			return 0, err
		}
		if folder.Decided() {
			return b.finish(ctx, folder, nil, true)
		}
	}
	if folder.Cancellation != nil {
		return b.finish(ctx, folder, folder.Cancellation.Ending(), true)
	}

	code, cause := b.attempt(ctx, folder.Latest()+1, srun)
	if folder, err = b.read(ctx); errors.Is(err, fs.ErrNotExist) {
		return code, nil // it was deleted as soon as it ended
	} else if err != nil {
		return 0, err
	}
	silent := folder.Verdict() == nil
	if silent {
		b.killStrays(ctx)
		if err := b.conclude(ctx, folder, cause); err != nil {
			return 0, err
		}
	}
	switch {
	case folder.Decided():
		return b.finish(ctx, folder, nil, silent)
	case folder.Cancellation != nil:
		return b.finish(ctx, folder, folder.Cancellation.Ending(), true)
	}
	if err := b.requeue(ctx, b.decide(folder).After); err != nil {
		last := folder.Verdict()
		return b.finish(ctx, folder, &slurmjob.Ending{Version: jobdir.Version, Time: time.Now(), State: job.Failed, Reason: last.Reason,
			Message: "the job was to run again, but could not be requeued: " + err.Error()}, true)
	}
	return plan.ExitDisrupted, nil
}

// read returns the job's folder, with its sweep's entry, cancellation and ending.
func (b *batch) read(ctx context.Context) (*slurmjob.Folder, error) {
	ids := []string{b.id}
	if b.id != b.plan.Spec.ID {
		ids = append(ids, b.plan.Spec.ID)
	}
	folders, err := slurmjob.Read(ctx, b.tree, ids...)
	if err != nil {
		return nil, err
	}
	// Looked for last, since deleting a job removes it first.
	if _, err := b.tree.Stat(ctx, slurmjob.File(b.plan.Spec.ID, slurmjob.EntryFile)); err != nil {
		return nil, err
	}
	folder := folders.Of(b.id)
	top := folders.Of(b.plan.Spec.ID)
	folder.Entry = top.Entry
	folder.Cancellation = cmp.Or(folder.Cancellation, top.Cancellation)
	folder.Ending = cmp.Or(folder.Ending, top.Ending)
	return folder, cmp.Or(folder.Err, top.Err)
}

func (b *batch) decide(folder *slurmjob.Folder) retry.Decision {
	return retry.Decide(&b.plan.Spec, jobdir.Attempts(&b.plan.Spec, folder.Records, true))
}

// conclude does what rank 0 could not: it counts the files and writes the attempt's verdict.
func (b *batch) conclude(ctx context.Context, folder *slurmjob.Folder, cause *slurmjob.Ending) error {
	if folder.Cancellation != nil {
		cause = folder.Cancellation.Ending()
	}
	tree := jobdir.Reader{Store: b.tree}
	results, resultsErr := tree.Results(ctx, b.id)
	checkpoints, checkpointsErr := tree.CheckpointFiles(ctx, b.id)
	warn(errors.Join(resultsErr, checkpointsErr))
	chief := folder.Conclude(b.id, &b.plan.Spec, cause)
	chief.ResultFiles = len(results)
	chief.CheckpointFiles = len(checkpoints)
	chief.NoResults = b.plan.Spec.NoResults
	chief.Verdict.FinishedAt = cmp.Or(chief.Verdict.FinishedAt, new(time.Now()))
	chief.Verdict.Again = b.decide(folder).Again
	if !chief.Verdict.Again && b.plan.Spec.Sweep == nil {
		warn(b.tree.Remove(ctx, slurmjob.File(b.id, slurmjob.PrivateFile)))
	}
	return jobdir.WriteRecord(ctx, b.tree, chief)
}

// warn writes to Slurm's log of the job.
func warn(err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "stint-agent: %v\n", err)
	}
}
