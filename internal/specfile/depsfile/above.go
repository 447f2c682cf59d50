package depsfile

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/stintml/stint/job"
)

// findAbove returns the first of the locks that a folder above dir has, if dir is a part of that
// project, as uv and pixi would find it. It stays inside the repository, and below the home folder.
func findAbove(dir string, locks []string) *job.Dependencies {
	hasOwnList := findUnlocked(dir) != nil
	for root, up := dir, ".."; ; up += "/.." {
		_, err := os.Lstat(filepath.Join(root, ".git"))
		root = filepath.Dir(root)
		if err == nil || root == filepath.Dir(root) || root == os.Getenv("HOME") {
			return nil
		}
		at := slices.IndexFunc(locks, func(lock string) bool { return isFile(root, lock) })
		if at < 0 {
			continue
		}
		deps, belongs := lockAbove(dir, up, locks[at])
		if !belongs || hasOwnList && len(deps.Selection) == 0 {
			return nil
		}
		return deps
	}
}

// lockAbove describes the lock that lies some steps up from dir. It selects the workspace's
// member that dir is in, and reports false if dir is in a project of its own.
func lockAbove(dir, up, lock string) (deps *job.Dependencies, belongs bool) {
	deps = &job.Dependencies{Kind: job.DepsKind(lock), File: lock, Root: up}
	root := filepath.Join(dir, up)
	members := readProject(root).Tool.UV.Workspace.Members
	for ; dir != root && lock == uvLock; dir = filepath.Dir(dir) {
		project := readProject(dir).Project
		if project == nil {
			continue
		}
		name, _ := relative(root, dir)
		if !slices.ContainsFunc(members, func(pattern string) bool { return doublestar.MatchUnvalidated(path.Clean(pattern), name) }) {
			return deps, false
		}
		deps.Selection = []string{packageFlag + "=" + project.Name}
		break
	}
	return deps, true
}

// isLockAbove reports whether a relative path leads straight up to a lock file.
func isLockAbove(file string) bool {
	folder, name := path.Split(file)
	return folder != "" && strings.ReplaceAll(folder, "../", "") == "" && (name == uvLock || name == pixiLock)
}
