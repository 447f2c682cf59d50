package agent

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"time"

	"github.com/stintml/stint/internal/agent/progress"
	"github.com/stintml/stint/internal/agent/watch"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
)

// progressWatch gathers what shows whether a replica got further, in a job that runs until it is done.
type progressWatch struct {
	watch.Counters
	mark   *progress.Mark
	unread func() bool
}

// watchProgress comes just before the command starts.
func (at *attempt) watchProgress(ctx context.Context) {
	a := at.agent
	if !a.plan.Spec.UntilDone {
		return
	}
	mark, err := a.readProgress(ctx)
	if err != nil {
		// Judged against nothing, each attempt would seem to make progress.
		at.warn(describe("reading the job's progress", err))
		return
	}
	var made jobdir.Files
	if work := at.copies.work.Load(); work != nil && at.number > 1 {
		made, _, _ = work.workspace.Changes(ctx, a.disk()) // with no files to watch, reads are not judged
	}
	at.progress = &progressWatch{mark: mark, unread: progress.WatchReads(mark.Latest(at.writtenFiles(ctx, mark, made)))}
}

// endProgressWatch comes before the agent itself reads the job's files. It returns what judges the attempt once they are listed.
func (at *attempt) endProgressWatch() (judge func(context.Context) bool) {
	w := at.progress
	if w == nil {
		return func(context.Context) bool { return false }
	}
	unread := w.unread()
	return func(ctx context.Context) bool {
		a := at.agent
		var made jobdir.Files
		if work := at.copies.work.Load(); work != nil {
			made = work.made
		}
		advanced := w.mark.Advance(progress.Evidence{Counters: w.Snapshot(), Files: at.writtenFiles(ctx, w.mark, made), Unread: unread})
		err := jobdir.WriteJSON(ctx, a.durableStore(), a.progressFile(), w.mark)
		at.warn(describe("recording the job's progress", err))
		return advanced && err == nil
	}
}

func (a *agent) progressFile() string {
	return path.Join(jobdir.Job(a.jobID), jobdir.ProgressDir, a.slot.Name()+".json")
}

func (a *agent) readProgress(ctx context.Context) (*progress.Mark, error) {
	data, err := storage.ReadFile(ctx, a.durableStore(), a.progressFile())
	if errors.Is(err, fs.ErrNotExist) {
		return &progress.Mark{Version: jobdir.Version, Started: time.Now()}, nil
	} else if err != nil {
		return nil, err
	}
	return jobdir.Decode[progress.Mark](a.progressFile(), data)
}

// writtenFiles returns the job's files that the next attempt will find. made lists those in the workspace.
func (at *attempt) writtenFiles(ctx context.Context, mark *progress.Mark, made jobdir.Files) []progress.File {
	a := at.agent
	var files []progress.File
	add := func(dir string, listed jobdir.Files, checkpoints bool) {
		for _, file := range listed {
			if file.Link == "" && file.Mode.IsRegular() {
				files = append(files, progress.File{Name: file.Path, Path: filepath.Join(dir, file.Path), ModTime: file.ModTime, Checkpoint: checkpoints})
			}
		}
	}
	checkpoints, _ := a.scanCheckpoints(ctx) // what cannot be listed shows no progress
	add(a.checkpointDir, checkpoints, true)
	if a.plan.Spec.InPlace {
		return append(files, progress.WrittenSince(ctx, a.plan.Spec.Workdir, mark.Started)...)
	}
	if !a.startsFresh() {
		add(at.replica.Workspace, made, false)
	}
	return files
}
