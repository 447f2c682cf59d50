package agent

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/storage"
)

// copiesCheckpoints reports whether the mirror is a bucket, or one mounted as a
// folder. In a true folder the job writes its checkpoints directly.
func (a *agent) copiesCheckpoints() bool {
	site := a.plan.Site
	return site.CheckpointDir == "" && site.Mirror != "" && (isS3(site.Mirror) || a.mountsBucket())
}

func (a *agent) chooseCheckpointDir() string {
	switch site := a.plan.Site; {
	case site.CheckpointDir != "":
		return site.CheckpointDir
	case site.Mirror != "" && !a.copiesCheckpoints():
		return filepath.Join(site.Mirror, jobdir.Checkpoints(a.jobID))
	default:
		return filepath.Join(site.Root, jobdir.Checkpoints(a.jobID))
	}
}

func checkpointsOf(jobID, local string, store storage.Store) *mirror.Pair {
	return mirror.NewTwoWay(local, store, jobdir.Checkpoints(jobID), path.Join(jobdir.Job(jobID), jobdir.CheckpointLinksFile))
}

// seedCheckpoints, in rank 0, starts the job's checkpoints from those of the job that it resumes.
func (a *agent) seedCheckpoints(ctx context.Context) error {
	if a.plan.Spec.Resume == "" || a.plan.Site.CheckpointDir != "" || a.slot.Rank != 0 {
		return nil
	}
	marker := path.Join(jobdir.Job(a.jobID), jobdir.ResumedFile)
	if done, err := storage.Exists(ctx, a.lasting(), marker); done || err != nil {
		return err
	}
	if err := a.copyResumed(ctx); err != nil {
		return err
	}
	if a.checkpoints != nil {
		if err := a.checkpoints.Push(ctx, 0); err != nil {
			return fmt.Errorf("saving the checkpoints to resume from: %w", err)
		}
	}
	return a.lasting().Put(ctx, marker, strings.NewReader(""))
}

func (a *agent) copyResumed(ctx context.Context) error {
	from := a.plan.Spec.Resume
	switch count, err := checkpointsOf(from, a.checkpointDir, a.lasting()).Pull(ctx); {
	case err != nil:
		return fmt.Errorf("copying the checkpoints of job %s: %w", from, err)
	case count == 0:
		return fmt.Errorf("cannot resume from job %s: it has no checkpoints on this target. A job keeps them by writing to $STINT_CHECKPOINT_DIR", from)
	}
	return nil
}

// restoreCheckpoints brings the checkpoint folder up to date, before each attempt.
func (a *agent) restoreCheckpoints(ctx context.Context) error {
	if err := os.MkdirAll(a.checkpointDir, 0o777); err != nil {
		return fmt.Errorf("making the checkpoint folder: %w", err)
	}
	if a.checkpoints != nil {
		if _, err := a.checkpoints.Pull(ctx); err != nil {
			return fmt.Errorf("restoring the checkpoints: %w", err)
		}
	}
	// A backend's own folder belongs to one node, and is empty until the job has checkpoints of its own.
	if a.plan.Spec.Resume != "" && a.plan.Site.CheckpointDir != "" {
		if entries, _ := os.ReadDir(a.checkpointDir); len(entries) == 0 {
			return a.copyResumed(ctx)
		}
	}
	return nil
}
