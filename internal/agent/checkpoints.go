package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
)

// copiesCheckpoints reports whether the agent keeps a copy of the checkpoint folder in a bucket.
func (a *agent) copiesCheckpoints() bool { return a.plan.Site.CheckpointDir == "" && a.usesBucket() }

// restoreCheckpoints brings the checkpoint folder up to date, before each attempt.
func (at *attempt) restoreCheckpoints(ctx context.Context) error {
	a := at.agent
	if err := os.MkdirAll(a.checkpointDir, 0o777); err != nil {
		return fmt.Errorf("making the checkpoint folder: %w", err)
	}
	var saved *mirror.Copy
	var err error
	switch {
	case a.copiesCheckpoints():
		saved, err = a.restoreCheckpointCopy(ctx, at.number)
	case a.syncsCheckpoints():
		saved, err = at.listSyncedCheckpoints(ctx)
	}
	if err != nil {
		return fmt.Errorf("restoring the checkpoints: %w", err)
	}
	at.copies.checkpoints.Store(saved)
	return nil
}

func (a *agent) scanCheckpoints(ctx context.Context) (jobdir.Files, error) {
	return mirror.List(ctx, storage.NewOwnDir(a.checkpointDir))
}

// countCheckpoints returns how many checkpoint files there are to pull. An unreadable folder counts as at least one.
func (a *agent) countCheckpoints(ctx context.Context) int {
	files, err := a.scanCheckpoints(ctx)
	if err != nil {
		return max(len(files), 1)
	}
	return len(files)
}

// restoredFile, on this machine, lists the checkpoints that came from elsewhere. It is there once the folder has been restored in full.
func (a *agent) restoredFile() string {
	return jobdir.CheckpointCopyDir(a.jobID, a.slot.Name()) + ".restored"
}

func (a *agent) readRestored(ctx context.Context) (foreign jobdir.Files, restored bool, err error) {
	data, err := storage.ReadFile(ctx, a.root, a.restoredFile())
	if err != nil {
		return nil, false, ignore.Missing(err)
	}
	err = json.Unmarshal(data, &foreign)
	return foreign, true, err
}

// readCheckpointCopies returns all the replicas' lists, and this one's own.
func (a *agent) readCheckpointCopies(ctx context.Context) (all []*jobdir.CheckpointCopy, own *jobdir.CheckpointCopy, err error) {
	all, err = jobdir.Reader{Store: a.mirror}.CheckpointCopies(ctx, a.jobID)
	own = &jobdir.CheckpointCopy{}
	if i := slices.IndexFunc(all, func(c *jobdir.CheckpointCopy) bool { return c.Replica == a.slot.Name() }); i >= 0 {
		own = all[i]
	}
	return all, own, err
}

// restoreCheckpointCopy fills the checkpoint folder with what all the replicas have saved, and returns what keeps the bucket up to date with it.
func (a *agent) restoreCheckpointCopy(ctx context.Context, attempt int) (*mirror.Copy, error) {
	all, own, err := a.readCheckpointCopies(ctx)
	if err != nil {
		return nil, err
	}
	foreign, _, err := a.readRestored(ctx)
	if err != nil {
		return nil, err
	}
	wanted := slices.DeleteFunc(jobdir.MergeCheckpoints(all), func(file jobdir.File) bool { return file.Incomplete })
	ownFiles := own.Files.ByPath()
	if err := a.updateCheckpoints(ctx, wanted, foreign.ByPath(), ownFiles); err != nil {
		return nil, err
	}
	foreign = slices.DeleteFunc(wanted, func(file jobdir.File) bool { return ownFiles[file.Path] == file })
	return a.newCheckpointCopy(attempt, all, own, foreign), jobdir.WriteJSON(ctx, a.root, a.restoredFile(), foreign)
}

// updateCheckpoints makes the checkpoint folder match wanted. It keeps a file that is in none of the
// saved lists, because that is newer than the bucket's copy.
func (a *agent) updateCheckpoints(ctx context.Context, wanted jobdir.Files, saved ...map[string]jobdir.File) error {
	local, err := a.scanCheckpoints(ctx)
	if err != nil {
		return err
	}
	toFetch := wanted.ByPath()
	for _, file := range local {
		isSaved := slices.ContainsFunc(saved, func(list map[string]jobdir.File) bool { return isIn(list, file) })
		if !isSaved || isIn(toFetch, file) {
			delete(toFetch, file.Path)
		} else if err := removeWithEmptyParents(a.checkpointDir, file.Path, "."); err != nil {
			return err
		}
	}
	return mirror.Fetch(ctx, a.mirror, slices.Collect(maps.Values(toFetch)), a.checkpointDir)
}

func isIn(list map[string]jobdir.File, file jobdir.File) bool {
	other, ok := list[file.Path]
	return ok && other.Resembles(file)
}

// newCheckpointCopy returns a Copy that uploads the checkpoints that this replica writes. foreign
// lists those that came from other replicas.
func (a *agent) newCheckpointCopy(attempt int, all []*jobdir.CheckpointCopy, own *jobdir.CheckpointCopy, foreign jobdir.Files) *mirror.Copy {
	// What this replica deleted stays on its list until the file's owner has taken it off its own.
	stillListed := map[jobdir.File]bool{}
	for _, other := range all {
		for _, file := range other.Files {
			stillListed[file] = true
		}
	}
	droppedBefore := slices.DeleteFunc(slices.Clone(own.Dropped), func(file jobdir.File) bool { return !stillListed[file] })
	given := foreign.ByPath()
	c := &mirror.Copy{
		Dir: a.checkpointDir, Store: a.mirror, Prefix: jobdir.CheckpointCopyDir(a.jobID, a.slot.Name()), Attempt: attempt,
		Scan: func(ctx context.Context) (files, dropped jobdir.Files, err error) {
			files, err = a.scanCheckpoints(ctx)
			present := files.ByPath()
			dropped = slices.DeleteFunc(slices.Clone(foreign), func(file jobdir.File) bool { return isIn(present, file) })
			return slices.DeleteFunc(files, func(file jobdir.File) bool { return isIn(given, file) }), append(dropped, droppedBefore...), err
		},
		List: func(files, dropped jobdir.Files) any {
			return jobdir.CheckpointCopy{Version: jobdir.Version, Replica: a.slot.Name(), Writer: attempt, Files: files, Dropped: dropped}
		},
	}
	c.Adopt(own.Files, own.Dropped)
	return c
}

// reopenCheckpointCopy is for an agent that takes over from a killed one on the same machine. It returns nil if the killed
// agent had not finished restoring the folder, because uploading a partial folder would delete checkpoints from the bucket.
func (a *agent) reopenCheckpointCopy(ctx context.Context, attempt int) (*mirror.Copy, error) {
	foreign, restored, err := a.readRestored(ctx)
	if !restored || err != nil {
		return nil, err
	}
	if !a.copiesCheckpoints() {
		return a.newCheckpointList(attempt), nil
	}
	all, own, err := a.readCheckpointCopies(ctx)
	if err != nil {
		return nil, err
	}
	return a.newCheckpointCopy(attempt, all, own, foreign), nil
}
