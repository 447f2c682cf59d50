package runtimes

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/job"
)

// ActivateProjectVenv activates the .venv or venv of the user's folder, unless the user has chosen an environment in some other way.
// Like any active environment, it has yet to be isolated.
func ActivateProjectVenv(replica *launch.Replica, env map[string]string) {
	spec := &replica.Plan.Spec
	code := &replica.Plan.Code
	_, setsPath := replica.Slot.Role.Env["PATH"]
	buildsDeps := code.Deps != nil || spec.Deps != "" && spec.Deps != job.DepsNone
	if code.Folder == "" || setsPath || buildsDeps || spec.Conda != "" || replica.Slot.Role.Image != "" {
		return
	}
	for _, name := range []string{".venv", "venv"} {
		if !spec.InPlace && !replica.Plan.Site.SharesFolder && !slices.Contains(code.Linked, name) {
			continue
		}
		venv := filepath.Join(code.Folder, name)
		bin := map[string]string{"PATH": filepath.Join(venv, "bin")}
		// The interpreter that an old environment links to may be gone.
		if !isolate.IsVenv(venv) || replica.LookPath(bin, "python3", "python") == "" {
			continue
		}
		if isolate.ActiveEnvironment(env) == "" && needsVenv(replica, env, venv) {
			env["VIRTUAL_ENV"] = venv
			launch.PrependPath(env, "PATH", bin["PATH"])
		}
		return
	}
}

// needsVenv reports whether stint is to choose the job's Python, or only venv has the job's program.
// Any other command runs as it would in the user's shell.
func needsVenv(replica *launch.Replica, env map[string]string, venv string) bool {
	spec := &replica.Plan.Spec
	onlyInVenv := func(argv []string) bool {
		return len(argv) > 0 && replica.LookPath(env, argv[0]) == "" && replica.LookPath(env, filepath.Join(venv, "bin", argv[0])) != ""
	}
	argv := givenArgs(replica)
	first := ""
	if len(argv) > 0 {
		first = argv[0]
	}
	python := cmp.Or(spec.Python, &job.Python{})
	runsSpec := !hasOwnCommand(replica)
	switch {
	case onlyInVenv(spec.Entrypoint):
		return true
	case runsScripts(spec.Entrypoint):
		return false
	case runsSpec && spec.Notebook != nil, strings.HasSuffix(first, ".ipynb"):
		// Many users keep Jupyter outside the project's environment, and register that as a kernel.
		return hasPackage(venv, "nbclient")
	case runsSpec && python.Module+python.Function != "", strings.HasSuffix(first, ".py"), strings.Contains(first, ".py:"):
		return true
	}
	return onlyInVenv(argv)
}

func hasPackage(venv, name string) bool {
	found, _ := fs.Glob(os.DirFS(venv), "lib/*/site-packages/"+name) // the pattern is valid
	return len(found) > 0
}
