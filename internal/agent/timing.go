package agent

import (
	"context"
	"maps"
	"path"
	"slices"
	"time"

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
	consider := func(name string, file jobdir.File) {
		// A link's time is when it was restored.
		if file.Link == "" && !jobdir.IsLog(name) {
			found = jobdir.BetterSave(found, job.Save{Path: name, Time: time.Unix(0, file.ModTime)})
		}
	}
	checkpoints, err := at.agent.scanCheckpoints(ctx)
	if err != nil {
		return
	}
	for _, file := range checkpoints {
		consider(path.Join("$STINT_CHECKPOINT_DIR", file.Path), file)
	}
	if work := at.copies.work.Load(); work != nil {
		files, _, err := work.toCopy(ctx)
		if err != nil {
			return
		}
		for _, file := range files {
			consider(work.workspace.FromWorkDir(file.Path), file)
		}
	}
	at.mu.Lock()
	defer at.mu.Unlock()
	at.record.Timing.Found = &found
}

// firstStep returns the step at which the longest curve begins, or 0.
func firstStep(curves map[string][]job.Point) float64 {
	var longest []job.Point
	for _, name := range slices.Sorted(maps.Keys(curves)) {
		if len(curves[name]) > len(longest) {
			longest = curves[name]
		}
	}
	if len(longest) == 0 {
		return 0
	}
	return longest[0].Step
}
