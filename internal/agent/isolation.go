package agent

import (
	"context"
	_ "embed"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/internal/specfile/depsfile"
)

// This file keeps a job from changing or importing the files in the folder that it was submitted from.

// scratchDir, in an attempt's folder, holds files that are not results but must be on the working directory's file system.
const scratchDir = "scratch"

// placeIgnored gives the job its own version of an ignored path of the user's, such as data or .venv.
func (at *attempt) placeIgnored(ctx context.Context, name, source, dest string) error {
	large := at.agent.plan.IsLarge(name)
	switch {
	case large && runtimes.InContainer(at.replica):
		return makeMountPoint(source, dest)
	case large:
		return nil
	case isolate.IsVenv(source):
		return isolate.Venv(ctx, source, dest, importFromCopyHook)
	}
	return isolate.Copy(ctx, source, dest)
}

func (a *agent) linkedVenvs() (names []string) {
	for _, name := range a.plan.Code.Linked {
		if isolate.IsVenv(a.plan.Links[name]) {
			names = append(names, name)
		}
	}
	return names
}

// makeMountPoint creates the mount point before the baseline is taken. If the container engine created
// it, it would count as a result.
func makeMountPoint(source, dest string) error {
	if info, err := os.Stat(source); err == nil && !info.IsDir() {
		return os.WriteFile(dest, nil, 0o666)
	}
	return os.MkdirAll(dest, 0o777)
}

// prepareLarge creates the mount points for the folders that are too large to copy.
func (at *attempt) prepareLarge(ctx context.Context) error {
	if runtimes.InContainer(at.replica) {
		return nil
	}
	p := at.agent.plan
	for _, name := range p.Large {
		if err := isolate.PrepareOverlay(ctx, filepath.Join(p.Code.Folder, name), at.replica.WorkDir, name); err != nil {
			return fmt.Errorf("preparing %s: %w", name, err)
		}
	}
	return nil
}

// isolate keeps this attempt's processes from changing the user's large folders and active environment.
func (at *attempt) isolate(ctx context.Context, env map[string]string) error {
	if !at.seesUsersFiles() || at.agent.plan.Spec.InPlace {
		return nil
	}
	if err := at.isolateActiveVenv(ctx, env); err != nil {
		return err
	}
	if err := at.isolateActiveConda(env); err != nil {
		return err
	}
	return at.mountLarge(ctx)
}

// isolateActiveVenv points the variables that tell installers where to write at environments of the job's own.
func (at *attempt) isolateActiveVenv(ctx context.Context, env map[string]string) error {
	for _, variable := range []string{"VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"} {
		venv := filepath.Clean(env[variable])
		if !filepath.IsAbs(venv) || !isolate.IsVenv(venv) {
			continue
		}
		own, _ := at.inCopy(venv)
		placed := slices.ContainsFunc(at.agent.plan.Code.Linked, func(name string) bool { return at.replica.Abs(name) == own })
		if !placed {
			own = filepath.Join(at.scratch(), variable)
			if err := isolate.Venv(ctx, venv, own, importFromCopyHook); err != nil {
				return fmt.Errorf("making the job's own version of %s: %w", venv, err)
			}
		}
		env[variable] = own
		insertBefore(env, "PATH", filepath.Join(venv, "bin"), filepath.Join(own, "bin"))
	}
	return nil
}

// isolateActiveConda gives a job that runs pip a virtual environment on top of the active conda environment.
// Other jobs use that directly, because some of its libraries look for their files in sys.prefix.
func (at *attempt) isolateActiveConda(env map[string]string) error {
	prefix := env["CONDA_PREFIX"]
	if prefix == "" || at.agent.plan.Spec.Conda != "" || isolate.FirstPython(env) != filepath.Clean(prefix) || !at.runsPip() {
		return nil
	}
	own := filepath.Join(at.scratch(), "CONDA_PREFIX")
	if err := isolate.VenvOverConda(filepath.Clean(prefix), own); err != nil {
		return fmt.Errorf("making the job's own version of %s: %w", prefix, err)
	}
	env["VIRTUAL_ENV"] = own
	insertBefore(env, "PATH", filepath.Join(prefix, "bin"), filepath.Join(own, "bin"))
	return nil
}

// runsPip reports whether the setup, the command or a shell script that they name has pip change the active environment.
func (at *attempt) runsPip() bool {
	changesActive := func(words []string) bool {
		text := strings.Join(words, "\n")
		// A job that activates another environment would still find stint's first on PATH.
		return pipInstall.MatchString(text) && !strings.Contains(text, "activate")
	}
	typed := slices.Concat(at.replica.Slot.Role.Command.Argv(), at.agent.plan.Spec.Setup)
	return changesActive(typed) || changesActive(depsfile.ShellWords(at.replica.WorkDir, typed))
}

var pipInstall = regexp.MustCompile(`\bpip[0-9.]*\s[^;&|]*\b(install|uninstall|sync)\b`)

// insertBefore adds dir to a list of folders, in front of existing if that is in it.
func insertBefore(env map[string]string, name, existing, dir string) {
	list := filepath.SplitList(env[name])
	if i := slices.IndexFunc(list, func(entry string) bool { return filepath.Clean(entry) == existing }); i >= 0 {
		env[name] = strings.Join(slices.Insert(list, i, dir), string(os.PathListSeparator))
	}
}

func (at *attempt) mountLarge(ctx context.Context) (err error) {
	p := at.agent.plan
	if len(p.Large) == 0 {
		return nil
	}
	at.view, err = isolate.Overlays{
		Source: p.Code.Folder, WorkDir: at.replica.WorkDir, Names: p.Large, Scratch: at.scratch(),
		Agent: at.replica.Agent, Nsenter: at.replica.LookPath(envvars.Parse(at.agent.private.Environ), "nsenter"),
	}.Mount(ctx)
	if err != nil {
		return fmt.Errorf("giving the job %s without a copy: %w; pass it with --input to use the original", p.Large[0], err)
	}
	at.supervisor.StartInside(at.view.Dir, at.view.Enter)
	return nil
}

func (at *attempt) scratch() string {
	at.hasScratch = true
	return at.agent.local(at.dir, scratchDir)
}

// endIsolation runs once the processes have ended. Anything that it cannot remove is deleted with the job.
func (at *attempt) endIsolation(ctx context.Context) {
	if at.view != nil {
		_ = at.view.Close()
	}
	if at.hasScratch && !at.followed {
		_ = at.agent.root.Remove(context.WithoutCancel(ctx), path.Join(at.dir, scratchDir))
	}
}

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
