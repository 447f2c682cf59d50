package runtimes

import (
	"bufio"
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
func command(node *launch.Node, env map[string]string) ([]string, error) {
	spec := &node.Plan.Spec
	argv := givenArgs(node)
	var python job.Python
	if spec.Python != nil {
		python = *spec.Python
	}
	for _, dir := range slices.Backward(python.Path) {
		launch.PrependPath(env, "PYTHONPATH", node.Abs(dir))
	}
	switch {
	case hasOwnCommand(node):
	case spec.Notebook != nil:
		return notebook(node, env, *spec.Notebook, argv)
	case python.Module != "":
		return slices.Concat([]string{node.Python(env), "-m", python.Module}, argv), nil
	case python.Function != "":
		return function(node, env, python.Function, argv)
	}
	switch {
	case len(argv) == 0 && len(spec.Entrypoint) == 0:
		return nil, errors.New("the job has no command, and the image's own cannot be read from inside it: give the command after --")
	case len(argv) == 0 || runsScripts(spec.Entrypoint):
		return argv, nil
	case strings.HasSuffix(argv[0], ".ipynb"):
		return notebook(node, env, job.Notebook{Path: argv[0]}, argv[1:])
	case strings.Contains(argv[0], ".py:"):
		return function(node, env, argv[0], argv[1:])
	}
	return slices.Concat(interpreter(node, env, argv[0]), argv), nil
}

// givenArgs returns the role's command. A role that needs none, since the chief
// hands it its work, takes the chief's.
func givenArgs(node *launch.Node) []string {
	spec := &node.Plan.Spec
	command := node.Slot.Role.Command
	if command.IsZero() && node.Slot.Role.Name == job.RoleWorker && spec.Framework.Traits().ChiefDrives {
		command = spec.ResolvedRoles()[0].Command
	}
	return command.Argv()
}

// hasOwnCommand reports whether the replica's role replaces what the job runs.
func hasOwnCommand(node *launch.Node) bool {
	return slices.ContainsFunc(node.Plan.Spec.Roles, func(r job.Role) bool {
		return r.Name == node.Slot.Role.Name && !r.Command.IsZero()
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
func interpreter(node *launch.Node, env map[string]string, script string) []string {
	extension := filepath.Ext(script)
	if extension != ".py" && extension != ".sh" {
		return nil
	}
	file, err := os.Open(node.Abs(script))
	if err != nil {
		return nil // It may be on PATH; if not, starting it says so.
	}
	defer file.Close()
	named := shebang(file)
	switch {
	case len(named) == 0 || node.LookPath(env, named[0]) == "":
	case node.Plan.Spec.Conda != "" && plan.IsPython(named[0]):
	default:
		return named
	}
	if extension == ".py" {
		return []string{node.Python(env)}
	}
	return []string{preferredShell(node, env)}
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

func function(node *launch.Node, env map[string]string, target string, args []string) ([]string, error) {
	runner, err := node.WriteTemp("python/run_function.py", functionRunner, 0o600)
	return slices.Concat([]string{node.Python(env), runner, target}, args), err
}

func notebook(node *launch.Node, env map[string]string, book job.Notebook, args []string) ([]string, error) {
	runner, err := node.WriteTemp("python/run_notebook.py", notebookRunner, 0o600)
	argv := slices.Concat([]string{node.Python(env), runner, book.Path}, book.ExcludeTags, []string{"--"})
	for _, name := range slices.Sorted(maps.Keys(book.Parameters)) {
		argv = append(argv, "--"+name+"="+book.Parameters[name])
	}
	return append(argv, args...), err
}

// Keep returns the globs that select the replica's results. An executed notebook is always among them.
func Keep(node *launch.Node) []string {
	spec := &node.Plan.Spec
	argv := givenArgs(node)
	inSpec := spec.Notebook != nil && !hasOwnCommand(node)
	inCommand := len(argv) > 0 && filepath.Ext(argv[0]) == ".ipynb"
	runsNotebook := inSpec || inCommand
	if len(spec.Keep) == 0 || !runsNotebook {
		return spec.Keep
	}
	return append(slices.Clone(spec.Keep), "**/*.out.ipynb")
}
