package depsfile

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/job"
)

// The tools.
const (
	UV   = "uv"
	Pixi = "pixi"
)

const (
	environmentFlag = "--environment"
	packageFlag     = "--package"
)

// The flags of `uv run` that choose what is installed. `uv sync` and `uv export` take them too.
var (
	addingFlags   = []string{"--extra", "--group", "--only-group", "--all-extras", "--all-groups", "--all-packages"}
	removingFlags = []string{"--no-extra", "--no-group", "--only-group", "--no-dev", "--only-dev", "--no-default-groups"}
)

// takeValues are the common flags of uv and pixi whose next word is a value, and so not the command.
var takeValues = []string{
	"--extra", "--no-extra", "--group", "--no-group", "--only-group", packageFlag, environmentFlag, "-e", "--manifest-path",
	"--with", "-w", "--with-editable", "--with-requirements", "--env-file", "--python", "-p", "--project", "--directory",
	"--index", "--default-index", "--index-url", "-i", "--extra-index-url", "--find-links", "-f", "--cache-dir", "--color",
	"--config-file", "--link-mode", "--upgrade-package", "-P",
}

// Call is one command line of uv or pixi.
type Call struct {
	Tool, Subcommand string
	// Rest holds what follows the subcommand's flags, such as the command to run.
	Rest []string
	// Python is the version that it asks for, if any.
	Python string
	// NoSync means that the environment is to be used as it is, and Upgrades that the lock is to change.
	NoSync, Upgrades bool
	// Apart means that it does not use the project's environment.
	Apart bool

	// dir is where the search for the project starts, from the caller's folder.
	dir       string
	selection []string
	// frozen means that the lock is to be used even if it is out of date.
	frozen bool
}

// ReadCall reads a tool's arguments.
func ReadCall(tool string, args []string) Call {
	c := Call{Tool: tool, dir: "."}
	args = c.readFlags(args)
	if len(args) > 0 {
		c.Subcommand = args[0]
		c.Rest = c.readFlags(args[1:])
	}
	return c
}

// UsesEnvironment reports whether the call would bring the project's environment up to date.
func (c Call) UsesEnvironment() bool {
	subcommands := map[string][]string{UV: {"run", "sync"}, Pixi: {"run", "install", "shell", "shell-hook"}}
	return !c.Apart && slices.Contains(subcommands[c.Tool], c.Subcommand)
}

// readFlags returns the words that follow the flags.
func (c *Call) readFlags(words []string) []string {
	for len(words) > 0 && strings.HasPrefix(words[0], "-") {
		flag, value, hasValue := strings.Cut(words[0], "=")
		words = words[1:]
		if flag == "--" {
			break
		}
		if slices.Contains(takeValues, flag) && !hasValue && len(words) > 0 {
			value = words[0]
			words = words[1:]
		}
		// What a shell or a sweep fills in is known only when the job runs.
		if !strings.ContainsAny(value, "${`") {
			c.readFlag(flag, value)
		}
	}
	return words
}

func (c *Call) readFlag(flag, value string) {
	switch flag {
	case "--no-sync", "--as-is":
		c.NoSync = true
		c.frozen = true
	case "--frozen":
		c.frozen = true
	case "--python", "-p":
		c.Python = value
	case "--upgrade", "-U", "--upgrade-package", "-P":
		c.Upgrades = true
	case "--no-project", "--isolated":
		c.Apart = true
	case "--project", "--directory", "--manifest-path":
		c.dir = path.Clean(strings.TrimSuffix(strings.TrimSuffix(value, pixiToml), pyproject))
	case "-e", environmentFlag:
		c.selection = append(c.selection, environmentFlag+"="+value)
	}
	if flag == packageFlag || slices.Contains(addingFlags, flag) || slices.Contains(removingFlags, flag) {
		c.selection = append(c.selection, strings.TrimSuffix(flag+"="+value, "="))
	}
}

// among returns the flags of a selection that have one of the names.
func among(selection []string, names ...string) []string {
	return slices.DeleteFunc(slices.Sorted(slices.Values(selection)), func(flag string) bool {
		name, _, _ := strings.Cut(flag, "=")
		return !slices.Contains(names, name)
	})
}

// HasOwnBlock reports whether the call runs a script with a PEP 723 block, to which uv gives an environment of its own.
func (c Call) HasOwnBlock(cwd string) bool {
	runsScript := c.Tool == UV && c.Subcommand == "run" && len(c.Rest) > 0 && path.Ext(c.Rest[0]) == ".py"
	return runsScript && hasBlock(from(cwd, c.Rest[0]))
}

// Lacks compares a call in the folder cwd with the environment that was built for the project in a folder. It returns the flags
// for what the call needs beyond that. inProject is false if the call is for another project.
func (c Call) Lacks(cwd, project string, built *job.Dependencies) (lacking []string, inProject bool) {
	dir := from(cwd, c.dir)
	up, err := filepath.Rel(dir, project)
	if err != nil || strings.Trim(up, "./") != "" {
		return nil, false
	}
	lock := map[string]string{UV: uvLock, Pixi: pixiLock}[c.Tool]
	wanted, belongs := lockAbove(dir, up, lock)
	if !belongs {
		return nil, false
	}
	selectMore(wanted, c.selectionIn(project))
	if c.Tool == Pixi {
		if len(wanted.Selection) == 0 {
			wanted.Selection = []string{environmentFlag + "=default"}
		}
		return without(wanted.Selection, []string{environmentFlag + "=" + PixiEnvironment(built)}), true
	}
	for _, flag := range without(among(wanted.Selection, append(addingFlags, packageFlag)...), built.Selection) {
		name, _, _ := strings.Cut(flag, "=")
		if !slices.Contains(built.Selection, "--all-"+strings.TrimPrefix(name, "--")+"s") {
			lacking = append(lacking, flag)
		}
	}
	if len(without(among(built.Selection, removingFlags...), wanted.Selection)) > 0 {
		lacking = append(lacking, "the default groups")
	}
	return lacking, true
}

// NeedsEnvironment reports whether a call of pixi would install the environment of that name.
func (c Call) NeedsEnvironment(project, name string) bool {
	selection := c.selectionIn(project)
	return slices.Contains(selection, environmentFlag+"="+name) || len(selection) == 0 && name == "default"
}

// selectionIn adds to a call of pixi the environments that its task runs in.
func (c Call) selectionIn(project string) []string {
	if c.Tool != Pixi || c.Subcommand != "run" || len(c.Rest) == 0 {
		return c.selection
	}
	var flags []string
	given := PixiEnvironment(&job.Dependencies{Selection: c.selection})
	for _, name := range readPixiManifest(project).environmentsOf(c.Rest[0], given) {
		flags = append(flags, environmentFlag+"="+name)
	}
	if slices.Equal(flags, []string{environmentFlag + "=default"}) {
		return nil
	}
	return flags
}

func without(flags, others []string) []string {
	return slices.DeleteFunc(slices.Clone(flags), func(flag string) bool { return slices.Contains(others, flag) })
}

func from(dir, name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(dir, name)
}

// PixiEnvironment returns the name of the pixi environment that was selected.
func PixiEnvironment(deps *job.Dependencies) string {
	for _, flag := range deps.Selection {
		if name, ok := strings.CutPrefix(flag, environmentFlag+"="); ok {
			return name
		}
	}
	return "default"
}
