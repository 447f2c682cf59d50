package deps

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/internal/specfile/depsfile"
	"github.com/stintml/stint/job"
)

// ShimCommand is the agent's subcommand that runs [RunShim].
const ShimCommand = "__tool"

// shim stands for uv or pixi on the job's PATH. A call that the built environment satisfies gets that as it is. Any
// other goes to the tool unchanged, since a Makefile or a script may ask for what could not be seen at submit.
type shim struct {
	Tool, Program string
	Deps          *job.Dependencies
	// Root is the project's folder in the job's copy, with its links resolved.
	Root string
	// Prefix is the attempt's own virtual environment, and Sites hold the packages that it imports from elsewhere.
	Prefix string
	Sites  []string
	// Variables are those that stint set to keep the tool from installing.
	Variables []string
	// Changed is a file that exists once the tool itself has changed the environment or the lock.
	Changed string
	InPlace bool
}

// install puts the shim in bin.
func (s shim) install(b *builder, bin string) (err error) {
	s.Deps = b.deps
	s.InPlace = b.replica.Plan.Spec.InPlace
	s.Root, err = filepath.EvalSymlinks(b.root())
	if err != nil {
		return err
	}
	s.Changed = filepath.Join(filepath.Dir(bin), "stint-changed")
	text, _ := json.Marshal(s) // plain data
	file, err := b.replica.WriteTemp("deps/shim.json", text, 0o600)
	if err != nil {
		return err
	}
	script := "#!/bin/sh\nexec " + shell.Join([]string{b.replica.Agent, ShimCommand, file}) + ` "$@"` + "\n"
	return launch.WriteFile(filepath.Join(bin, s.Tool), []byte(script), 0o777)
}

// RunShim takes the file of a shim, and then the tool's arguments.
func RunShim(ctx context.Context, args []string) int {
	var s shim
	err := errors.New("this subcommand is for the agent's own use")
	if len(args) > 0 && launch.ReadJSON(args[0], &s) == nil {
		err = s.run(ctx, args[1:])
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return shell.ExitCode(exit.ProcessState)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "stint:", err)
		return job.ExitStint
	}
	return 0
}

func (s shim) run(ctx context.Context, args []string) error {
	cwd, err := syscall.Getwd()
	if err != nil {
		return err
	}
	for _, name := range s.Variables {
		os.Unsetenv(name)
	}
	call := depsfile.ReadCall(s.Tool, args)
	lacking, inProject := call.Lacks(cwd, s.project(), s.Deps)
	switch {
	case s.Tool == depsfile.Pixi:
		return s.runPixi(call, args, lacking, inProject)
	case call.Subcommand == "pip":
		return s.runPip(ctx, args)
	case s.Deps.Kind == job.InlineScript:
		return s.runScript(call, args, cwd)
	case call.HasOwnBlock(cwd):
	case !inProject && !call.Apart && call.Subcommand != "":
		os.Unsetenv("VIRTUAL_ENV") // uv would warn that it is not this project's
	case inProject:
		return s.runInProject(call, args, lacking)
	}
	return s.exec(args)
}

func (s shim) project() string { return filepath.Join(s.Root, depsfile.Dir(s.Deps)) }

// runScript is for a job whose environment is that of a script's block. uv would build another for the same script.
func (s shim) runScript(call depsfile.Call, args []string, cwd string) error {
	at := slices.IndexFunc(call.Rest, func(word string) bool { return filepath.Join(cwd, word) == filepath.Join(s.Root, s.Deps.File) })
	if call.Subcommand != "run" || at < 0 || !s.hasPython(call.Python) {
		return s.exec(args)
	}
	command := call.Rest
	if at == 0 {
		command = append([]string{"python"}, command...)
	}
	flags := slices.DeleteFunc(slices.Clone(args[:len(args)-len(call.Rest)]), func(word string) bool {
		return slices.Contains([]string{"--script", "-s", "--locked", "--frozen", "--no-sync", "--no-project", "--"}, word)
	})
	return s.exec(slices.Concat(flags, []string{"--no-project"}, command))
}

func (s shim) runInProject(call depsfile.Call, args, lacking []string) error {
	if !s.InPlace && !s.linkAgain() {
		return s.exec(args) // the script has made a .venv of its own
	}
	if !s.hasPython(call.Python) {
		lacking = append(lacking, "Python "+call.Python)
	}
	_, unchanged := os.Stat(s.Changed)
	fits := unchanged != nil && len(lacking) == 0 && !call.Upgrades
	if call.Subcommand == "venv" {
		return s.runVenv(call, args, fits)
	}
	os.Setenv("UV_PROJECT_ENVIRONMENT", s.Prefix)
	switch {
	case slices.Contains([]string{"add", "remove"}, call.Subcommand), call.Upgrades:
		s.markChanged()
	case !call.UsesEnvironment(), call.NoSync:
	case !fits:
		s.explain(lacking, "--deps-extra, --deps-group or --deps-package")
		s.markChanged()
	case call.Subcommand == "sync":
		return nil
	default:
		at := slices.Index(args, call.Subcommand) + 1
		args = slices.Insert(args, at, "--no-sync")
	}
	return s.exec(args)
}

// linkAgain restores .venv if the script has removed it, and reports whether that leads to the attempt's environment.
func (s shim) linkAgain() bool {
	link := filepath.Join(s.project(), venvLink)
	_ = os.Symlink(s.Prefix, link) // most often it exists
	return isLinkTo(link, s.Prefix)
}

// runVenv is for `uv venv`. A script that starts with that goes on to install what the built environment already has.
func (s shim) runVenv(call depsfile.Call, args []string, fits bool) error {
	link := filepath.Join(s.project(), venvLink)
	makesAnother := len(call.Rest) > 0 && filepath.Clean(call.Rest[0]) != venvLink
	switch {
	case s.InPlace, makesAnother:
	case fits:
		return nil
	default:
		if err := os.Remove(link); err != nil {
			return err
		}
	}
	return s.exec(args)
}

func (s shim) runPixi(call depsfile.Call, args, lacking []string, inProject bool) error {
	link := filepath.Join(s.project(), pixiDir, "envs", depsfile.PixiEnvironment(s.Deps))
	isShared := inProject && isLinkTo(link, s.Prefix)
	changes := slices.Contains([]string{"add", "remove", "update", "upgrade", "reinstall"}, call.Subcommand)
	switch {
	case !isShared:
	case changes, call.UsesEnvironment() && len(lacking) > 0 && !call.NoSync:
		s.explain(lacking, "--deps-env")
		if !changes && !call.NeedsEnvironment(s.project(), filepath.Base(link)) {
			break
		}
		// pixi is about to install into this one too, so the job must have its own.
		if err := os.Remove(link); err != nil {
			return err
		}
		os.Unsetenv(projectSite)
	case call.Subcommand == "install":
		return nil
	default:
		os.Setenv("PIXI_FROZEN", "true")
		os.Setenv("PIXI_NO_INSTALL", "true")
	}
	return s.exec(args)
}

func (s shim) explain(lacking []string, flags string) {
	if len(lacking) > 0 {
		fmt.Fprintf(os.Stderr, "stint: the job's environment was built without %s, so %s installs that now, which may need a network; %s builds it beforehand\n",
			strings.Join(lacking, " and "), s.Tool, flags)
	}
}

func (s shim) markChanged() { _ = os.WriteFile(s.Changed, nil, 0o600) }

// hasPython reports whether the environment's Python is the version that a call names, if it names one.
func (s shim) hasPython(wanted string) bool {
	config, _ := os.ReadFile(filepath.Join(s.Prefix, "pyvenv.cfg")) // without it, uv decides
	line := "\nversion_info = " + strings.TrimPrefix(wanted, "python")
	return wanted == "" || strings.Contains(string(config), line+".") || strings.Contains(string(config), line+"\n")
}

func (s shim) exec(args []string) error {
	return syscall.Exec(s.Program, append([]string{s.Program}, args...), os.Environ())
}

func isLinkTo(name, target string) bool {
	found, err := os.Readlink(name)
	return err == nil && found == target
}
