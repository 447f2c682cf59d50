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
	"github.com/stintml/stint/job"
)

// progressWatch gathers what shows whether a replica got further, in a job that runs until it is done.
type progressWatch struct {
	watch.Counters
	mark *progress.Mark
	// left are the files that the job last wrote, and reads tells which it loads.
	left  []progress.File
	reads *progress.Reads
	// working delivers once the attempt is told to stop.
	working chan bool
}

// watchProgress comes just before the command starts. Its context ends when the command is told to stop.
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
	w := &progressWatch{mark: mark, left: mark.Latest(at.writtenFiles(ctx, mark, made)), working: make(chan bool, 1)}
	w.reads = progress.WatchReads(w.left)
	go func() { w.working <- progress.Working(ctx, w.Moves, w.reads) }()
	at.progress = w
}

// endProgressWatch comes before the agent itself reads the job's files. It returns what judges the attempt once they are listed.
func (at *attempt) endProgressWatch() (judge func(context.Context) job.Progress) {
	w := at.progress
	if w == nil {
		return func(context.Context) job.Progress { return job.Progress{} }
	}
	evidence := progress.Evidence{Left: w.left, Working: <-w.working}
	evidence.Read, evidence.AllReadsSeen = w.reads.Close()
	at.mu.Lock()
	evidence.Busy = progress.Busy(at.usage)
	at.mu.Unlock()
	return func(ctx context.Context) job.Progress {
		a := at.agent
		var made jobdir.Files
		if work := at.copies.work.Load(); work != nil {
			made = work.made
		}
		evidence.Counters = w.Snapshot()
		evidence.Files = at.writtenFiles(ctx, w.mark, made)
		judged := w.mark.Advance(evidence)
		if err := jobdir.WriteJSON(ctx, a.durableStore(), a.progressFile(), w.mark); err != nil {
			at.warn(describe("recording the job's progress", err))
			return job.Progress{Signs: "its progress could not be recorded"}
		}
		return judged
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
	add := func(dir string, listed jobdir.Files, name func(string) string, checkpoints bool) {
		for _, file := range listed {
			if file.Link == "" && file.Mode.IsRegular() {
				files = append(files, progress.File{Name: name(file.Path), Path: filepath.Join(dir, file.Path), ModTime: file.ModTime, Checkpoint: checkpoints})
			}
		}
	}
	checkpoints, _ := a.scanCheckpoints(ctx) // what cannot be listed shows no progress
	add(a.checkpointDir, checkpoints, path.Clean, true)
	if a.plan.Spec.InPlace {
		return append(files, progress.WrittenSince(ctx, a.plan.Spec.Workdir, mark.Started)...)
	}
	if work := at.copies.work.Load(); work != nil && !a.startsFresh() {
		// The folders above the project say nothing of its files, even if one is named logs.
		add(at.replica.Workspace, made, work.workspace.FromWorkDir, false)
	}
	return files
}
