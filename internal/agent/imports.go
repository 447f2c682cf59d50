package agent

import (
	_ "embed"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/runtimes"
)

//go:embed import_from_copy.py
var importFromCopyHook []byte

// importFromCopy makes the job find programs and modules in its copy of the
// folder, where PATH, PYTHONPATH or `pip install -e` would lead it to the user's.
func (at *attempt) importFromCopy(env map[string]string) error {
	if at.agent.plan.Code.Digest == "" {
		return nil
	}
	at.redirectSearchPaths(env)
	if !at.seesUsersFiles() || !holdsPython(at.replica.WorkDir, 2) {
		return nil
	}
	env["STINT_SOURCE_DIR"] = at.agent.plan.Code.Folder
	env["STINT_WORK_DIR"] = at.replica.WorkDir
	return at.replica.HookPython(env, "import_from_copy", importFromCopyHook)
}

// seesUsersFiles reports whether the command can reach the folder that the job was submitted from. A
// container sees only what is mounted in it.
func (at *attempt) seesUsersFiles() bool {
	return (at.agent.private.Environ != nil || at.agent.platform.SharesHome) && !runtimes.InContainer(at.replica)
}

func (at *attempt) redirectSearchPaths(env map[string]string) {
	// The user's folder stays on PATH, behind the copy, for the built programs that the snapshot ignores.
	path := filepath.SplitList(env["PATH"])
	for _, dir := range path {
		if own, ok := at.inCopy(dir); ok && !slices.Contains(path, own) && holdsFile(own) {
			insertBefore(env, "PATH", filepath.Clean(dir), own)
		}
	}
	modules := filepath.SplitList(env["PYTHONPATH"])
	for i, dir := range modules {
		if own, ok := at.inCopy(dir); ok && holdsFile(own) && !strings.Contains(dir, "/site-packages") {
			modules[i] = own
			env["PYTHONPATH"] = strings.Join(modules, string(os.PathListSeparator))
		}
	}
}

// inCopy maps an absolute path in the folder that the job was submitted from to its place in the job's copy.
func (at *attempt) inCopy(path string) (string, bool) {
	a := at.agent
	if at.folderNames == nil && a.plan.Code.Folder != "" {
		at.folderNames = []string{a.plan.Code.Folder}
		if resolved, err := filepath.EvalSymlinks(a.plan.Code.Folder); err == nil {
			at.folderNames = append(at.folderNames, resolved)
		}
	}
	// stint's own state, and so the copy, may lie inside the folder.
	path = filepath.Clean(path) + "/"
	if strings.HasPrefix(path, a.local(at.dir)+"/") || strings.HasPrefix(path, at.replica.WorkDir+"/") {
		return "", false
	}
	for _, folder := range at.folderNames {
		if name, ok := strings.CutPrefix(path, folder+"/"); ok {
			return filepath.Join(at.replica.WorkDir, name), true
		}
	}
	return "", false
}

// holdsFile is false for a folder whose files are all ignored, which the snapshot holds empty.
func holdsFile(path string) (found bool) {
	_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
		found = err == nil && !entry.IsDir()
		if found {
			return fs.SkipAll
		}
		return nil
	})
	return found
}

func holdsPython(dir string, depth int) bool {
	entries, _ := os.ReadDir(dir)
	isPython := func(e fs.DirEntry) bool { return e.Name() == "pyproject.toml" || filepath.Ext(e.Name()) == ".py" }
	leadsToPython := func(e fs.DirEntry) bool {
		return depth > 0 && e.IsDir() && holdsPython(filepath.Join(dir, e.Name()), depth-1)
	}
	return slices.ContainsFunc(entries, isPython) || slices.ContainsFunc(entries, leadsToPython)
}
