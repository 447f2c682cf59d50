package framework

import (
	_ "embed"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
)

var (
	//go:embed on_import.py
	onImport []byte
	//go:embed adapters.py
	adapters []byte
)

// adaptLibraries gives each Python of the job the defaults that some libraries read from no variable.
func adaptLibraries(r *replica) error {
	words := r.words()
	leftUnset := r.env["PYTHONPATH"] == "" && slices.ContainsFunc(words, defaultsPythonPath)
	losesHook := leftUnset || slices.ContainsFunc(words, replacesPythonPath)
	if losesHook && len(r.members) > 1 && r.calls("accelerate", "fabric") {
		fmt.Fprintln(r.Log, "stint: the command replaces PYTHONPATH, so its launcher will not find the other nodes by itself: "+
			"add to the variable, as in PYTHONPATH=src:$PYTHONPATH")
	}
	if leftUnset {
		return nil
	}
	if _, err := r.WriteTemp(filepath.Join(launch.PythonHooksDir, "adapters.py"), adapters, 0o600); err != nil {
		return err
	}
	return r.HookPython(r.env, "on_import", onImport)
}

func hasPythonHooks(env map[string]string) bool {
	return strings.Contains(env["PYTHONPATH"], launch.PythonHooksDir)
}

// defaultsPythonPath reports whether a word such as ${PYTHONPATH:-src} would mean something else if the variable were set.
func defaultsPythonPath(word string) bool {
	_, rest, found := strings.Cut(word, "${PYTHONPATH")
	rest = strings.TrimPrefix(rest, ":")
	return found && len(rest) > 1 && strings.ContainsRune("-=", rune(rest[0])) && rest[1] != '}'
}

func replacesPythonPath(word string) bool {
	value, assigns := strings.CutPrefix(word, "PYTHONPATH=")
	// The words of $(pwd):$PYTHONPATH are split at its brackets.
	return assigns && !strings.Contains(value, "PYTHONPATH") && !strings.HasSuffix(value, "$")
}
