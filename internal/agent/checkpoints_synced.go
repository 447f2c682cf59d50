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

// A backend that keeps the checkpoint folder itself, as SageMaker does, copies it file by file and
// forgets the files' times. So the agent keeps a list of the folder as it was whenever the job was
// not saving, and by that list mends what the backend brings to another machine.

// halfCopiedDir, in the checkpoint folder, takes the saves that came back in part.
const halfCopiedDir = ".incomplete"

// listSyncedCheckpoints mends the folder if this machine is new to the job, and returns what keeps the list current.
func (at *attempt) listSyncedCheckpoints(ctx context.Context) (*mirror.Copy, error) {
	a := at.agent
	_, mended, err := a.readRestored(ctx)
	if err == nil && !mended {
		err = at.mendSyncedCheckpoints(ctx)
	}
	if err == nil && !mended {
		err = a.writeRestored(ctx, nil)
	}
	return a.newCheckpointList(at.number), err
}

func (a *agent) newCheckpointList(attempt int) *mirror.Copy {
	return &mirror.Copy{
		Store: a.mirror, Prefix: jobdir.CheckpointListDir(a.jobID, a.slot.Name()), Attempt: attempt, ListOnly: true,
		Scan: func(ctx context.Context) (files, _ jobdir.Files, err error) {
			files, err = a.scanCheckpoints(ctx)
			return files, nil, err
		},
		List: func(files, _ jobdir.Files) any {
			return jobdir.CheckpointCopy{Version: jobdir.Version, Replica: a.slot.Name(), Writer: attempt, Files: files}
		},
	}
}

func (at *attempt) mendSyncedCheckpoints(ctx context.Context) error {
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
		at.warn(fmt.Sprintf("the checkpoint %s came back in part, and was moved to %s", dir, halfCopiedDir))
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
