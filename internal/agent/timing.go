package agent

import (
	"cmp"
	"context"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/stintml/stint/internal/agent/progress"
	"github.com/stintml/stint/internal/agent/watch"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// heartbeatInterval bounds how much of its time is unknown if the agent is killed.
const heartbeatInterval = 5 * time.Minute

// heartbeat publishes the record now and then, since each copy is a sign of life.
func (at *attempt) heartbeat() {
	for sleep(at.running, heartbeatInterval) {
		at.publishRecord()
	}
}

// recordSaveFound notes the newest save that earlier attempts left to this one. What they did after it is lost.
// It is this attempt that looks, because the last may have been killed, and its files may not all have arrived.
func (at *attempt) recordSaveFound(ctx context.Context) {
	if at.number == 1 {
		return
	}
	var found job.Save
	var saves []progress.File
	consider := func(name, dir string, file jobdir.File) {
		// A link's time is when it was restored.
		if file.Link == "" && !jobdir.IsLog(name) {
			found = jobdir.BetterSave(found, job.Save{Path: name, Time: time.Unix(0, file.ModTime)})
			saves = append(saves, progress.File{Name: name, Path: filepath.Join(dir, file.Path), ModTime: file.ModTime})
		}
	}
	checkpoints, err := at.agent.scanCheckpoints(ctx)
	if err != nil {
		return
	}
	for _, file := range checkpoints {
		consider(path.Join("$STINT_CHECKPOINT_DIR", file.Path), at.agent.checkpointDir, file)
	}
	if work := at.copies.work.Load(); work != nil {
		files, _, err := work.toCopy(ctx)
		if err != nil {
			return
		}
		for _, file := range files {
			consider(work.workspace.FromWorkDir(file.Path), at.replica.Workspace, file)
		}
	}
	at.mu.Lock()
	defer at.mu.Unlock()
	at.record.Timing.Found = &found
	at.loads.saves = saves
}

// loadWatch tells which of the saves that an attempt found it reads.
type loadWatch struct {
	saves []progress.File
	reads *progress.Reads
}

// watchLoads comes just before the command starts.
func (at *attempt) watchLoads() {
	at.loads.reads = progress.WatchReads(at.loads.saves)
	at.loads.saves = nil
}

// endLoadWatch comes before the agent itself reads the job's files.
func (at *attempt) endLoadWatch() {
	if at.loads.reads != nil {
		at.loads.reads.Close()
	}
}

// recordResumption notes what shows where the attempt went on from. The caller holds at.mu.
func (at *attempt) recordResumption(curves watch.Snapshot) {
	timing := &at.record.Timing
	longest := ""
	for _, name := range slices.Sorted(maps.Keys(curves.Points)) {
		if len(curves.Points[name]) > len(curves.Points[longest]) {
			longest = name
		}
	}
	if points := curves.Points[longest]; len(points) > 0 {
		timing.FirstStep = points[0].Step
		timing.LastStep = 0
		if curves.Stepped[longest] {
			timing.LastStep = points[len(points)-1].Step
		}
	}
	if at.loads.reads == nil {
		return
	}
	for _, file := range at.loads.reads.Files() {
		save := job.Save{Path: file.Name, Time: time.Unix(0, file.ModTime)}
		timing.Loaded = new(jobdir.BetterSave(*cmp.Or(timing.Loaded, &save), save))
	}
}
