package runtimes

import (
	"bufio"
	"cmp"
	_ "embed"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

var (
	//go:embed run_function.py
	functionRunner []byte
	//go:embed run_notebook.py
	notebookRunner []byte
)

// command returns the replica's arguments, and adds the python path to env.
func command(replica *launch.Replica, env map[string]string) ([]string, error) {
	spec := &replica.Plan.Spec
	argv := givenArgs(replica)
	python := cmp.Or(spec.Python, &job.Python{})
	for _, dir := range slices.Backward(python.Path) {
		launch.PrependPath(env, "PYTHONPATH", replica.Abs(dir))
	}
	switch {
	case spec.Sbatch != nil:
		return sbatchScript(replica, env, argv)
	case hasOwnCommand(replica):
	case spec.Notebook != nil:
		return notebook(replica, env, *spec.Notebook, argv)
	case python.Module != "":
		return slices.Concat([]string{replica.Python(env), "-m", python.Module}, argv), nil
	case python.Function != "":
		return function(replica, env, python.Function, argv)
	}
	switch {
	case len(argv) == 0 && len(spec.Entrypoint) == 0:
		return nil, errors.New("the job has no command, and the image's own cannot be read from inside it: give the command after --")
	case len(argv) == 0 || runsScripts(spec.Entrypoint):
		return argv, nil
	case strings.HasSuffix(argv[0], ".ipynb"):
		return notebook(replica, env, job.Notebook{Path: argv[0]}, argv[1:])
	case strings.Contains(argv[0], ".py:"):
		return function(replica, env, argv[0], argv[1:])
	}
	return slices.Concat(interpreter(replica, env, argv[0]), argv), nil
}

// givenArgs returns the role's command. A worker without one, in a framework where the chief hands out
// the work, takes the chief's.
func givenArgs(replica *launch.Replica) []string {
	spec := &replica.Plan.Spec
	command := replica.Slot.Role.Command
	if command.IsZero() && replica.Slot.Role.Name == job.RoleWorker && spec.Framework.Traits().ChiefDrives {
		command = spec.ResolvedRoles()[0].Command
	}
	return command.Argv()
}

// hasOwnCommand reports whether the replica's role replaces what the job runs.
func hasOwnCommand(replica *launch.Replica) bool {
	return slices.ContainsFunc(replica.Plan.Spec.Roles, func(r job.Role) bool {
		return r.Name == replica.Slot.Role.Name && !r.Command.IsZero()
	})
}

// runsScripts reports whether an entrypoint takes a script's name, and not a command.
func runsScripts(entrypoint []string) bool {
	if len(entrypoint) == 0 {
		return false
	}
	last := filepath.Base(entrypoint[len(entrypoint)-1])
	return last == "sh" || last == "bash" || slices.ContainsFunc(entrypoint, func(word string) bool {
		takesCommand := strings.HasPrefix(filepath.Base(word), "mpi") || filepath.Base(word) == "horovodrun"
		launchesScripts := plan.IsLauncher(word) && !takesCommand
		return plan.IsPython(word) || launchesScripts
	})
}

// interpreter returns what runs a .py or .sh file, executable or not: the
// program on its #! line if that is here, or else the job's Python or shell.
func interpreter(replica *launch.Replica, env map[string]string, script string) []string {
	extension := filepath.Ext(script)
	if extension != ".py" && extension != ".sh" {
		return nil
	}
	file, err := os.Open(replica.Abs(script))
	if err != nil {
		return nil // It may be on PATH; if not, starting it says so.
	}
	defer file.Close()
	named := shebang(file)
	switch {
	case len(named) == 0 || replica.LookPath(env, named[0]) == "":
	case replica.Plan.Spec.Conda != "" && plan.IsPython(named[0]):
	case replica.Deps != nil && extension == ".py":
	default:
		return named
	}
	if extension == ".py" {
		return []string{replica.Python(env)}
	}
	return []string{preferredShell(replica, env)}
}

// shebang returns the words of a #! line, without a leading env.
func shebang(script io.Reader) []string {
	line, _ := bufio.NewReader(io.LimitReader(script, 512)).ReadString('\n')
	line, ok := strings.CutPrefix(strings.TrimPrefix(line, "\ufeff"), "#!")
	if !ok {
		return nil
	}
	words := strings.Fields(line)
	if len(words) > 1 && filepath.Base(words[0]) == "env" {
		words = words[1:]
		if words[0] == "-S" {
			words = words[1:]
		}
	}
	return words
}

func function(replica *launch.Replica, env map[string]string, target string, args []string) ([]string, error) {
	runner, err := replica.WriteTemp("python/run_function.py", functionRunner, 0o600)
	return slices.Concat([]string{replica.Python(env), runner, target}, args), err
}

func notebook(replica *launch.Replica, env map[string]string, book job.Notebook, args []string) ([]string, error) {
	runner, err := replica.WriteTemp("python/run_notebook.py", notebookRunner, 0o600)
	argv := slices.Concat([]string{replica.Python(env), runner, book.Path}, book.ExcludeTags, []string{"--"})
	for _, name := range slices.Sorted(maps.Keys(book.Parameters)) {
		argv = append(argv, "--"+name+"="+book.Parameters[name])
	}
	return append(argv, args...), err
}

// Keep returns the globs that select the replica's results. An executed notebook is always among them.
func Keep(replica *launch.Replica) []string {
	spec := &replica.Plan.Spec
	argv := givenArgs(replica)
	inSpec := spec.Notebook != nil && !hasOwnCommand(replica)
	inCommand := len(argv) > 0 && filepath.Ext(argv[0]) == ".ipynb"
	runsNotebook := inSpec || inCommand
	if len(spec.Keep) == 0 || !runsNotebook {
		return spec.Keep
	}
	return append(slices.Clone(spec.Keep), "**/*.out.ipynb")
}
