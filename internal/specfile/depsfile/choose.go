// Package depsfile finds the file that lists a Python project's dependencies, and identifies what it asks for. It reads
// only enough to know which other files matter. uv and pixi do all resolving.
package depsfile

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/job"
)

const (
	uvLock    = string(job.UVLock)
	pixiLock  = string(job.PixiLock)
	pyproject = string(job.PyProject)
	pixiToml  = "pixi.toml"
	// pythonVersion names the project's Python.
	pythonVersion = ".python-version"
)

// Default returns what a job that does not ask for an environment would get, or nil: the script's
// block, a lock file, or what the command's own `uv run` would use.
func Default(dir string, spec *job.Spec) *job.Dependencies {
	call := findCall(dir, spec)
	deps := findLocked(dir, spec, call)
	if deps == nil && call.Tool == UV && readProject(filepath.Join(dir, call.dir)).Project != nil {
		deps = &job.Dependencies{Kind: job.PyProject, File: path.Join(call.dir, pyproject)}
	}
	if deps != nil {
		deps.Implied = true
		call.applyTo(dir, deps)
	}
	return deps
}

// Choose returns what the spec's Deps asks for. It is nil if that is auto, or empty, and there is no such file.
func Choose(dir string, spec *job.Spec) (deps *job.Dependencies, err error) {
	call := findCall(dir, spec)
	if spec.Deps == "" || spec.Deps == job.DepsAuto {
		deps = cmp.Or(findLocked(dir, spec, call), findUnlocked(dir))
	} else {
		deps, err = named(dir, spec.Deps)
	}
	if deps == nil || err != nil {
		return nil, err
	}
	call.applyTo(dir, deps)
	return deps, addSelection(deps, spec)
}

// Missing is the error for a spec that asks for an environment in a folder that has no file to build it from.
func Missing(dir string) error {
	return job.Errorf(job.ErrInvalid, "--deps finds no uv.lock, pixi.lock, pyproject.toml, requirements.txt or PEP 723 block in %s: "+
		"name the file, or start one with `uv init --bare` and `uv add PACKAGE`", dir)
}

func findLocked(dir string, spec *job.Spec, call Call) *job.Dependencies {
	// As under `uv run`, a script's block wins over the project around it.
	if script := scriptOf(spec); script != "" && call.Tool != Pixi && hasBlock(filepath.Join(dir, script)) {
		return &job.Dependencies{Kind: job.InlineScript, File: script}
	}
	locks := []string{uvLock, pixiLock}
	switch {
	case call.Tool == Pixi:
		locks = []string{pixiLock}
	case spec.DepsEnv != "":
		slices.Reverse(locks)
	case call.Tool == UV:
		locks = []string{uvLock}
	}
	for _, lock := range locks {
		if file := path.Join(call.dir, lock); isFile(dir, file) {
			return &job.Dependencies{Kind: job.DepsKind(lock), File: file}
		}
	}
	if call.dir != "." {
		return nil
	}
	return findAbove(dir, locks)
}

func findUnlocked(dir string) *job.Dependencies {
	const requirements = "requirements.txt"
	manifest := readProject(dir)
	project := manifest.Project
	// Many projects keep a pyproject.toml only for their tools' settings.
	listsPackages := project != nil && len(project.Dependencies) > 0
	switch {
	case !listsPackages && isFile(dir, requirements):
		return &job.Dependencies{Kind: job.Requirements, File: requirements}
	case project != nil, manifest.isDamaged:
		return &job.Dependencies{Kind: job.PyProject, File: pyproject}
	}
	return nil
}

// named takes the file that the user gave.
func named(dir, given string) (*job.Dependencies, error) {
	invalid := func(format string, args ...any) (*job.Dependencies, error) {
		return nil, job.Errorf(job.ErrInvalid, "--deps %s"+format, append([]any{given}, args...)...)
	}
	file, inside := relative(dir, given)
	folder, name := path.Split(file)
	switch {
	case isLockAbove(file) && isFile(dir, file):
		deps, _ := lockAbove(dir, path.Dir(file), name)
		return deps, nil
	case !inside:
		return invalid(" is outside the job's folder, %s: submit from a folder that holds it, or name that with --workdir", dir)
	case !isFile(dir, file):
		return invalid(": there is no such file in %s; give a file's path from there, auto or none", dir)
	case name == uvLock, name == pixiLock:
		return &job.Dependencies{Kind: job.DepsKind(name), File: file}, nil
	case name == pyproject && isFile(dir, folder+uvLock):
		return &job.Dependencies{Kind: job.UVLock, File: folder + uvLock}, nil
	case (name == pyproject || name == pixiToml) && isFile(dir, folder+pixiLock):
		return &job.Dependencies{Kind: job.PixiLock, File: folder + pixiLock}, nil
	case name == pixiToml:
		return invalid(" has no pixi.lock beside it: run `pixi lock`")
	case name == pyproject:
		return &job.Dependencies{Kind: job.PyProject, File: file}, nil
	}
	switch path.Ext(name) {
	case ".py":
		if !hasBlock(filepath.Join(dir, file)) {
			return invalid(" has no `# /// script` block: write one with `uv add --script %[1]s PACKAGE`")
		}
		return &job.Dependencies{Kind: job.InlineScript, File: file}, nil
	case ".yml", ".yaml":
		return invalid(" looks like a conda environment file: give it to --conda")
	case ".lock", ".toml", ".cfg", ".json":
		if !strings.HasPrefix(name, "requirements") {
			return invalid(" is not a file that uv or pixi installs from: give uv.lock, pixi.lock, pyproject.toml or a requirements file")
		}
	}
	return &job.Dependencies{Kind: job.Requirements, File: file}, nil
}

func addSelection(deps *job.Dependencies, spec *job.Spec) error {
	isUVProject := deps.Kind == job.UVLock || deps.Kind == job.PyProject
	selectsForUV := len(spec.DepsGroups)+len(spec.DepsExtras) > 0 || spec.DepsPackage != ""
	switch {
	case selectsForUV && !isUVProject:
		return job.Errorf(job.ErrInvalid, "--deps-group, --deps-extra and --deps-package select from a uv project, and the job uses %s: leave them out, or name another file with --deps", deps.File)
	case spec.DepsEnv != "" && deps.Kind != job.PixiLock:
		return job.Errorf(job.ErrInvalid, "--deps-env names a pixi environment, and the job uses %s: leave it out, or give --deps pixi.lock", deps.File)
	}
	var flags []string
	add := func(flag string, names ...string) {
		for _, name := range names {
			if name != "" {
				flags = append(flags, flag+"="+name)
			}
		}
	}
	add("--group", spec.DepsGroups...)
	add("--extra", spec.DepsExtras...)
	add(packageFlag, spec.DepsPackage)
	add(environmentFlag, spec.DepsEnv)
	selectMore(deps, flags)
	return nil
}

// selectMore adds to the selection. A workspace member or an environment replaces the one that was selected before.
func selectMore(deps *job.Dependencies, flags []string) {
	for _, flag := range flags {
		name, _, _ := strings.Cut(flag, "=")
		if name == "--all-packages" {
			name = packageFlag
		}
		if name == packageFlag || name == environmentFlag {
			deps.Selection = slices.DeleteFunc(deps.Selection, func(old string) bool { return strings.HasPrefix(old, name+"=") })
		}
	}
	deps.Selection = slices.Compact(slices.Sorted(slices.Values(append(deps.Selection, flags...))))
}

// Name returns the file's path from the working directory, for messages.
func Name(deps *job.Dependencies) string { return path.Join(deps.Root, deps.File) }

// Required returns the files that the job needs even if git ignores them, as it often does a lock and .python-version.
func Required(deps *job.Dependencies) []string {
	files := []string{deps.File, path.Join(Dir(deps), pythonVersion)}
	if deps.Kind == job.InlineScript {
		files = append(files, ScriptLock(deps))
	}
	return files
}

// Dir returns the folder, from the Root, in which uv or pixi must run.
func Dir(deps *job.Dependencies) string {
	if deps.Kind == job.Requirements || deps.Kind == job.InlineScript {
		return "."
	}
	return path.Dir(deps.File)
}

// ScriptLock returns the file that `uv lock --script` writes.
func ScriptLock(deps *job.Dependencies) string { return deps.File + ".lock" }

// relative returns a path from dir, and whether it is inside.
func relative(dir, name string) (string, bool) {
	if filepath.IsAbs(name) {
		name, _ = filepath.Rel(dir, name) // both are absolute
	}
	name = filepath.Clean(name)
	return name, filepath.IsLocal(name)
}

func isFile(dir, name string) bool {
	info, err := os.Stat(filepath.Join(dir, name))
	return err == nil && info.Mode().IsRegular()
}
