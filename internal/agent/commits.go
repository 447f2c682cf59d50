package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/stintml/stint/internal/protocol/gitdir"
)

// bundleCommits writes the commits that the job made to a git bundle in its working directory.
// The repository that stint made is no result, and a job that stashes or switches branch has its work nowhere else.
func (w *replicaWork) bundleCommits(ctx context.Context) error {
	name := w.workspace.GitDir
	if w.workspace.Checkout {
		name = gitdir.Name
	}
	if name == "" || w.workspace.NoResults {
		return nil
	}
	workDir := w.agent.workDirOf(w.workspace)
	gitDir := filepath.Join(workDir, name)
	// git logs each move of a branch here, so most jobs need not start git at all.
	if _, err := os.Stat(filepath.Join(gitDir, "logs")); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	commits := []string{"--ignore-missing", "HEAD", "--branches", "--glob=refs/stash*", "--not", "--remotes"}
	if submitted := w.agent.plan.Code.Commit; submitted != "" {
		commits = append(commits, submitted)
	} else if w.workspace.Checkout {
		commits = append(commits, w.workspace.Code)
	}
	git := func(args ...string) ([]byte, error) {
		var stderr bytes.Buffer
		cmd := exec.CommandContext(ctx, "git", slices.Concat(args, commits)...)
		cmd.Env = []string{"GIT_DIR=" + gitDir, "GIT_NO_LAZY_FETCH=1", "PATH=" + os.Getenv("PATH")}
		cmd.Stderr = &stderr
		out, err := cmd.Output()
		if err != nil {
			return nil, fmt.Errorf("the job's git commits could not be saved: %w: %s", err, bytes.TrimSpace(stderr.Bytes()))
		}
		return out, nil
	}
	newest, err := git("rev-list", "--max-count=1")
	if len(newest) == 0 {
		return err
	}
	// The commit in the name keeps it from replacing the bundle of another attempt or replica.
	_, err = git("bundle", "create", filepath.Join(workDir, fmt.Sprintf("commits-%.12s.bundle", newest)))
	return err
}
