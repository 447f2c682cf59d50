package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/internal/protocol/gitdir"
	"github.com/stintml/stint/job"
)

// This file makes git, inside a job, speak of the commit that was submitted and of no other.

// placeRepository gives the snapshot in workDir a repository, and returns the .git folder that it made, if any.
// That lies above workDir if the job was submitted from a subfolder of its repository, but never above workspace.
func (a *agent) placeRepository(ctx context.Context, workspace, workDir string, forJob bool) (gitDir string, err error) {
	code := &a.plan.Code
	top, found := strings.CutSuffix(workDir+"/", "/"+code.Prefix)
	if code.Repository == "" || !found || len(top) < len(workspace) {
		if a.plan.Spec.Git != nil || !isBelowRepository(workspace) {
			return "", nil
		}
		// Libraries such as GitPython search upwards past GIT_CEILING_DIRECTORIES. This stops them, and shows them no commit.
		return filepath.Join(workspace, gitdir.Name), gitdir.WriteEmpty(workspace)
	}
	gitDir = filepath.Join(top, gitdir.Name)
	untracked := slices.Clone(code.Linked)
	for _, input := range a.plan.Spec.Inputs {
		untracked = append(untracked, input.Destination())
	}
	// An image that the agent has yet to start may lack git too.
	needsArchival := !hasGit() || a.plan.Site.Container != "" && a.slot.Role.Image != ""
	stack := archive.Stack{Digests: code.Stack(job.RepositoryPlace, code.Repository).Bundles, Open: a.openBundle}
	write := func() error { return a.writeRepository(ctx, stack, top, untracked, needsArchival) }
	// Any edit gives another repository, so it is worth keeping only for the next trial. The archival file lies outside it.
	if !forJob || a.plan.Spec.Sweep == nil || needsArchival || !a.reusesCopies(job.RepositoryPlace) {
		return gitDir, write()
	}
	variant := fmt.Sprintf("%q", []any{code.Digests(), code.Commit, code.Prefix, untracked})
	return gitDir, a.track(a.shelf().Make(ctx, stack.Digests[0], variant, gitDir, write))
}

func (a *agent) writeRepository(ctx context.Context, stack archive.Stack, top string, untracked []string, needsArchival bool) error {
	files, err := stack.ReadFiles(ctx)
	if err != nil {
		return err
	}
	bundle, err := gitdir.Decode(files)
	if err == nil && needsArchival {
		err = bundle.WriteArchival(top)
	}
	if err != nil {
		return err
	}
	const manyFiles = 100
	if len(bundle.Objects) >= largeBundle || len(bundle.Index) >= manyFiles {
		defer debug.FreeOSMemory()
	}
	return bundle.Write(ctx, top, a.plan.Code.Prefix, a.plan.Code.Commit, untracked)
}

func hasGit() bool {
	_, err := exec.LookPath("git")
	return err == nil
}

// warnOfArchival says so if the project's version cannot show that it has uncommitted changes.
func (at *attempt) warnOfArchival(gitDir string) {
	if _, err := os.Stat(filepath.Join(gitDir, gitdir.ArchivalName)); err == nil && gitDir != "" && at.agent.plan.Code.Dirty && !hasGit() {
		at.warn(errors.New("git is not installed here, so setuptools_scm gives the commit's version, with no mark for your uncommitted changes"))
	}
}

func isBelowRepository(dir string) bool {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	for dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		if _, err := os.Lstat(filepath.Join(dir, gitdir.Name)); err == nil {
			return true
		}
	}
	return false
}

// gitEnv sets STINT_GIT_COMMIT, and keeps git from finding a repository outside the workspace. The job's own variables win.
func gitEnv(replica *launch.Replica, env map[string]string) {
	code := &replica.Plan.Code
	delete(env, "STINT_GIT_COMMIT")
	if code.Commit != "" {
		env["STINT_GIT_COMMIT"] = code.Commit
	}
	if replica.Workspace == "" {
		return
	}
	// A job that is submitted from a git hook inherits these, and they lead to the user's own repository.
	for _, name := range []string{"GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"} {
		if _, own := replica.Slot.Role.Env[name]; !own {
			delete(env, name)
		}
	}
	ceiling := replica.Workspace
	if code.Repository != "" {
		// The repository's top may be the workspace itself.
		ceiling = filepath.Dir(ceiling)
		trustRepository(env, strings.TrimSuffix(replica.WorkDir+"/", "/"+code.Prefix))
	}
	if isBelowRepository(replica.Workspace) {
		launch.PrependPath(env, "GIT_CEILING_DIRECTORIES", ceiling)
	}
}

// trustRepository lets git use a repository that seems to be another user's. Some volumes give all files one owner.
func trustRepository(env map[string]string, top string) {
	var st syscall.Stat_t
	if syscall.Stat(top, &st) != nil || int(st.Uid) == os.Geteuid() {
		return
	}
	if resolved, err := filepath.EvalSymlinks(top); err == nil {
		top = resolved
	}
	count, _ := strconv.Atoi(env["GIT_CONFIG_COUNT"]) // it is rarely set
	env[fmt.Sprint("GIT_CONFIG_KEY_", count)] = "safe.directory"
	env[fmt.Sprint("GIT_CONFIG_VALUE_", count)] = top
	env["GIT_CONFIG_COUNT"] = strconv.Itoa(count + 1)
}
