package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// seedCheckpoints, in rank 0, starts the job's checkpoints from those of the job that it resumes.
// Where a backend keeps the checkpoint folder itself, its driver has done that.
func (a *agent) seedCheckpoints(ctx context.Context) error {
	from := a.plan.Spec.Resume
	if from == "" || a.plan.Site.CheckpointDir != "" || a.slot.Rank != 0 {
		return nil
	}
	marker := path.Join(jobdir.Job(a.jobID), jobdir.ResumedFile)
	if done, err := storage.Exists(ctx, a.durableStore(), marker); done || err != nil {
		return err
	}
	if err := a.copyResumedCheckpoints(ctx, from); err != nil {
		return fmt.Errorf("resuming from job %s: %w", from, err)
	}
	return a.durableStore().Put(ctx, marker, strings.NewReader(""))
}

func (a *agent) copyResumedCheckpoints(ctx context.Context, from string) error {
	tree := jobdir.Reader{Store: a.durableStore()}
	files, err := tree.CheckpointFiles(ctx, from)
	if err != nil {
		return err
	}
	if len(files) == 0 {
		results, err := tree.Results(ctx, from)
		usable := len(results) > 0 && !a.plan.Spec.Retry.Fresh && !a.plan.Spec.InPlace
		if err == nil && !usable {
			return errors.New("it left nothing on this target to resume from")
		}
		return err
	}
	workspaces, err := tree.AllWorkspaces(ctx, from)
	if err != nil {
		return err
	}
	files = slices.DeleteFunc(files, func(file jobdir.File) bool { return file.Incomplete })
	first := &jobdir.Workspace{Job: a.jobID, Replica: a.slot.Name(), WorkDir: jobdir.WorkDirOf(a.plan.Code)}
	if a.plan.Spec.InPlace {
		first = nil
	}
	files = a.moveLinks(files, from, workspaces, a.workDirOf(first))
	if err := mirror.Fetch(ctx, tree.Store, files, a.checkpointDir); err != nil || !a.copiesCheckpoints() {
		return err
	}
	saved, err := a.restoreCheckpointCopy(ctx, max(a.id.Attempt, len(a.history)+1))
	if err != nil {
		return err
	}
	return saved.Push(ctx)
}

// moveLinks points the links that lead into an earlier job's workspaces at this job's. Otherwise writing through them would change that job.
func (a *agent) moveLinks(files jobdir.Files, from string, workspaces []*jobdir.Workspace, workDir string) jobdir.Files {
	files = slices.Clone(files)
	for i, file := range files {
		if !path.IsAbs(file.Link) {
			continue
		}
		if target, ok := jobdir.CheckpointLinkTarget(from, file); ok {
			files[i].Link = filepath.Join(a.checkpointDir, target)
		}
		for _, workspace := range workspaces {
			if target, ok := workspace.LinkTarget(file); ok {
				files[i].Link = filepath.Join(workDir, workspace.FromWorkDir(target))
			}
		}
	}
	return files
}

// resumeWorkspace gives a new workspace the results of the same rank in the job that this one resumes.
// Rank 0 also takes those of the ranks that this job does not have.
func (at *attempt) resumeWorkspace(ctx context.Context, workspace *jobdir.Workspace) error {
	a := at.agent
	all, err := jobdir.Reader{Store: a.durableStore()}.AllWorkspaces(ctx, a.plan.Spec.Resume)
	if err != nil {
		return err
	}
	var others []*jobdir.Workspace
	for _, from := range jobdir.Latest(all) {
		if a.successorRank(from.Rank) != a.slot.Rank {
			others = append(others, from)
		} else if err := at.takeOver(ctx, workspace, a.durableStore(), from, all); err != nil {
			return err
		}
	}
	for _, from := range others {
		work, _, err := from.Changes(ctx, a.durableStore())
		if err != nil {
			return err
		}
		work = a.moveLinks(work, from.Job, all, at.replica.WorkDir)
		if err := at.borrow(ctx, workspace, from, work); err != nil {
			return err
		}
	}
	return nil
}

// successorRank returns the rank that takes over the files of a rank of an earlier job.
func (a *agent) successorRank(rank int) int {
	if rank < a.initialRanks() {
		return rank
	}
	return 0
}

// takeOver copies the files from an earlier workspace into a new one, where they count as this job's
// own. workspaces lists all those of the earlier job.
func (at *attempt) takeOver(ctx context.Context, workspace *jobdir.Workspace, store storage.Store, from *jobdir.Workspace, workspaces []*jobdir.Workspace) error {
	a := at.agent
	work, replaced, err := from.Changes(ctx, store)
	if err != nil {
		return err
	}
	work = a.moveLinks(work, from.Job, append(workspaces, from), at.replica.WorkDir)
	ours := workspace.Baseline.ByPath()
	theirs := replaced.ByPath()
	var files jobdir.Files
	var outdated []string
	for _, file := range work {
		original, wasReplaced := theirs[file.Path]
		name, fits := placeIn(workspace, from, file.Path)
		shipped, isShipped := ours[name]
		// If the user has changed the file since the earlier job was submitted, their version wins: a job runs
		// the code and data as they are now.
		sameCode := from.Code == workspace.Code && from.Code != "" && !a.isInputOrIgnored(from.FromWorkDir(file.Path))
		sameOriginal := wasReplaced && shipped.Resembles(original)
		changed := isShipped && !sameCode && !sameOriginal
		switch {
		case file.Incomplete, from.Rank != a.slot.Rank && !isVacant(a.workspacePath(workspace), name):
		case !fits, changed, a.isNewerInOverlay(from.FromWorkDir(file.Path), file), !isShipped && !isVacant(a.workspacePath(workspace), name):
			outdated = append(outdated, from.FromWorkDir(file.Path))
		default:
			file.Path = name
			files = append(files, file)
		}
	}
	if len(outdated) > 0 {
		at.warn(fmt.Errorf("%d of the files of job %s, such as %s, were not taken over: this job's code or inputs have their own there",
			len(outdated), from.Job, outdated[0]))
	}
	return mirror.Fetch(ctx, store, files, a.workspacePath(workspace))
}

// isInputOrIgnored reports whether a path from the working directory lies in an input or in ignored
// data. The code's digest does not cover those.
func (a *agent) isInputOrIgnored(name string) bool {
	within := func(dir string) bool { return strings.HasPrefix(name+"/", dir+"/") }
	return slices.ContainsFunc(a.plan.Code.Linked, within) ||
		slices.ContainsFunc(a.plan.Spec.Inputs, func(input job.Input) bool { return within(input.Destination()) })
}

// isNewerInOverlay reports whether the user's own version of a file that the job sees through an overlay was written after this one.
func (a *agent) isNewerInOverlay(name string, file jobdir.File) bool {
	if !a.plan.IsLarge(name) {
		return false
	}
	info, err := os.Lstat(filepath.Join(a.plan.Code.Folder, name))
	return err == nil && info.ModTime().UnixNano() > file.ModTime
}

// placeIn maps a path from one workspace to another, so that it is the same relative to the working
// directory. It reports false if that lies outside.
func placeIn(workspace, from *jobdir.Workspace, name string) (string, bool) {
	name = path.Join(workspace.WorkDir, from.FromWorkDir(name))
	return name, filepath.IsLocal(name)
}

// isVacant reports whether a file can be put at name without replacing anything, or passing through a link into the user's data.
func isVacant(dir, name string) bool {
	if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
		return false
	}
	for name = path.Dir(name); name != "." && name != "/" && name != ".."; name = path.Dir(name) {
		if info, err := os.Lstat(filepath.Join(dir, name)); err == nil && !info.IsDir() {
			return false
		}
	}
	return true
}
