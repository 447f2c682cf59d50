package agent

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/protocol/jobdir"
)

// A backend that syncs the checkpoint folder itself, as SageMaker does, copies it file by file and loses the files' times. So
// whenever the job is not saving, the agent stores a list of the folder. On another machine it uses the list to repair what
// the backend restored.

// halfCopiedDir, in the checkpoint folder, receives the checkpoints that were only partly restored.
const halfCopiedDir = ".incomplete"

// syncsCheckpoints reports whether the backend keeps the checkpoint folder in a bucket.
func (a *agent) syncsCheckpoints() bool { return a.plan.Site.CheckpointDir != "" && a.usesBucket() }

// listSyncedCheckpoints repairs the folder if this machine is new to the job, and adds what the other
// replicas have saved. It returns a Copy that keeps the list up to date.
func (at *attempt) listSyncedCheckpoints(ctx context.Context) (*mirror.Copy, error) {
	a := at.agent
	_, repaired, err := a.readRestored(ctx)
	if err == nil && !repaired {
		err = at.repairSyncedCheckpoints(ctx)
	}
	if err == nil && !repaired {
		err = a.rememberCheckpoints(ctx)
	}
	if err == nil && at.exchangesCheckpoints() {
		err = at.exchangeCheckpoints(ctx)
	}
	return a.newCheckpointList(at.number), err
}

// rememberCheckpoints notes what the folder holds, at a time when every replica's holds the same.
func (a *agent) rememberCheckpoints(ctx context.Context) error {
	files, err := a.scanCheckpoints(ctx)
	if err != nil {
		return err
	}
	return jobdir.WriteJSON(ctx, a.root, a.restoredFile(), files)
}

// scanSyncedCheckpoints returns what the folder holds, and what it held at the last [agent.rememberCheckpoints].
func (a *agent) scanSyncedCheckpoints(ctx context.Context) (files, shared jobdir.Files, err error) {
	shared, _, err = a.readRestored(ctx)
	if err != nil {
		return nil, nil, err
	}
	files, err = a.scanCheckpoints(ctx)
	return files, shared, err
}

func (a *agent) newCheckpointList(attempt int) *mirror.Copy {
	return &mirror.Copy{
		Store: a.mirror, Prefix: jobdir.CheckpointListDir(a.jobID, a.slot.Name()), Attempt: attempt, ListOnly: true,
		// The other replicas go on listing a file that this one has deleted, and its folder must not seem to have come back in part.
		Scan: func(ctx context.Context) (files, dropped jobdir.Files, err error) {
			files, shared, err := a.scanSyncedCheckpoints(ctx)
			dropped = absentFrom(files, shared)
			for i := range dropped {
				dropped[i].Key = "" // as in the lists that name it
			}
			return files, dropped, err
		},
		List: func(files, dropped jobdir.Files) any {
			return jobdir.CheckpointCopy{Version: jobdir.Version, Replica: a.slot.Name(), Writer: attempt, Files: files, Dropped: dropped}
		},
	}
}

func (at *attempt) repairSyncedCheckpoints(ctx context.Context) error {
	a := at.agent
	tree := jobdir.Reader{Store: a.mirror}
	lists, err := tree.CheckpointLists(ctx, a.jobID)
	if err == nil && len(lists) == 0 && a.plan.Spec.Resume != "" {
		lists, err = tree.CheckpointLists(ctx, a.plan.Spec.Resume)
	}
	if err != nil || len(lists) == 0 {
		return err
	}
	files, err := a.scanCheckpoints(ctx)
	if err != nil {
		return err
	}
	listed := jobdir.MergeCheckpoints(lists)
	present := files.ByPath()
	var links jobdir.Files
	for _, file := range listed {
		here, ok := present[file.Path]
		if file.Link != "" && !ok {
			links = append(links, file)
		} else if file.Link == "" && ok && here.Size == file.Size {
			_ = os.Chtimes(filepath.Join(a.checkpointDir, file.Path), time.Time{}, time.Unix(0, file.ModTime)) // the content is still good
		}
	}
	for _, dir := range halfCopied(listed, files) {
		aside := filepath.Join(a.checkpointDir, halfCopiedDir, fmt.Sprint(at.number), dir)
		if err := os.MkdirAll(filepath.Dir(aside), 0o777); err != nil {
			return err
		}
		if err := os.Rename(filepath.Join(a.checkpointDir, dir), aside); err != nil {
			return err
		}
		at.warn(fmt.Errorf("the checkpoint %s came back in part, and was moved to %s", dir, halfCopiedDir))
	}
	return mirror.Fetch(ctx, a.mirror, links, a.checkpointDir)
}

// halfCopied returns the checkpoints that are present in part: they lack a file that was listed, or
// they were saved after the last list and have fewer files than those before them.
func halfCopied(listed, present jobdir.Files) (dirs []string) {
	broken := mirror.Lacking(present, listed.ByPath())
	here := present.ByPath()
	for _, file := range listed {
		other, ok := here[file.Path]
		arrived := ok && other.Size == file.Size
		if file.Link == "" && !arrived {
			broken[mirror.CheckpointOf(file.Path)] = nil
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(broken)) {
		holds := func(parent, name string) bool { return strings.HasPrefix(name, parent+"/") }
		isPresent := slices.ContainsFunc(present, func(file jobdir.File) bool { return holds(dir, file.Path) })
		isMoved := holds(halfCopiedDir, dir) || slices.ContainsFunc(dirs, func(moved string) bool { return holds(moved, dir) })
		if isPresent && !isMoved {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}
