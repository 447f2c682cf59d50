// Package pyreport learns which Python a job runs, and with which packages. The job's own Pythons write a report
// as they start, so the answer is right whatever started them: a shell script, a #! line, `uv run` or a launcher.
package pyreport

import (
	_ "embed"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/protocol/plan"
)

// hookName sorts last, because other hooks may add to Python's path.
const hookName = "zz_record"

//go:embed report.py
var hook []byte

// kinds lists the kinds of report, starting with the one most likely to be of the job's own code.
// Among reports of one kind, the latest replaces the others. A probed one comes from [Watch].
var kinds = []string{"script", "probed-script", "module", "probed-module", "tool", "probed-tool"}

// Report is what one Python said of itself.
type Report struct {
	Version, Path string
	// Packages maps normalised names to versions.
	Packages map[string]string
	// Caches maps the variables that place download caches to absolute paths.
	Caches map[string]string
}

// Hook returns the command with an environment in which each Python writes a report. It leaves a command that
// shows no sign of starting Python as it is, so that such a job starts no slower. [Watch] covers that one.
func Hook(replica *launch.Replica, main launch.Process) launch.Process {
	if replica.Plan.Spec.Framework == "" && !mayStartPython(replica, main) {
		return main
	}
	var scripts string
	if main.Env["PYTHONPATH"] == "" {
		scripts = shellText(replica, main)
	}
	// A line such as PYTHONPATH=${PYTHONPATH:-src} would do something else if the variable were set.
	if strings.Contains(scripts, "PYTHONPATH") && regexp.MustCompile(testsPythonPath).MatchString(scripts) {
		return main
	}
	hooked := main
	hooked.Env = maps.Clone(main.Env)
	if replica.HookPython(hooked.Env, hookName, hook) != nil {
		return main // the job matters more than its record
	}
	// With the variable unset, PYTHONPATH=$PYTHONPATH:src has an empty entry, which is the working directory.
	if strings.Contains(scripts, "$PYTHONPATH") || strings.Contains(scripts, "${PYTHONPATH}") {
		hooked.Env["PYTHONPATH"] += string(os.PathListSeparator)
	}
	return hooked
}

func mayStartPython(replica *launch.Replica, main launch.Process) bool {
	starters := []string{"sh", "bash", "zsh", "srun", "uv", "uvx", "pixi", "conda", "mamba", "micromamba"}
	startsPython := func(word string) bool {
		return plan.IsPython(word) || plan.IsLauncher(word) || filepath.Ext(word) == ".py" || slices.Contains(starters, filepath.Base(word))
	}
	if slices.ContainsFunc(main.Argv, startsPython) {
		return true
	}
	return len(main.Argv) > 0 && readStart(replica.LookPath(main.Env, main.Argv[0]), len("#!")) == "#!"
}

// testsPythonPath matches a default for the variable that is not empty, and a test of whether it is set.
const testsPythonPath = `\$\{PYTHONPATH:?[-=][^}]|-[znv] +"?\$?\{?PYTHONPATH`

// shellText returns the command, and the shell scripts that it names.
func shellText(replica *launch.Replica, main launch.Process) string {
	const longestScript = 64 << 10
	command := strings.Join(main.Argv, " ")
	texts := []string{command}
	if replica.Plan.Spec.Sbatch != nil {
		texts = append(texts, readStart(replica.Slot.Role.Command.Args[0], longestScript))
	}
	for word := range strings.FieldsSeq(command) {
		if name := strings.Trim(word, `"';`); filepath.Ext(name) == ".sh" {
			texts = append(texts, readStart(replica.Abs(name), longestScript))
		}
	}
	return strings.Join(texts, "\n")
}

// readStart returns the first bytes of a regular file, or "".
func readStart(name string, size int) string {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, int64(size))) // a part is as useful
	return string(start)
}

// Read returns the best report so far in a replica's temporary folder. Its Version is empty if there is none.
func Read(tempDir string) Report {
	read := func(kind string) Report {
		data, _ := os.ReadFile(filepath.Join(tempDir, launch.PythonHooksDir, kind+".report")) // most kinds have none
		return parse(string(data))
	}
	for _, kind := range kinds {
		if report := read(kind); report.Version != "" {
			maps.Copy(report.Caches, read("exit").Caches)
			return report
		}
	}
	return Report{}
}

func parse(text string) Report {
	report := Report{Packages: map[string]string{}, Caches: map[string]string{}}
	for line := range strings.Lines(text) {
		kind, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		name, value, _ := strings.Cut(rest, "\t")
		switch {
		case name == "" || value == "":
		case kind == "python" && name == "version":
			report.Version = value
		case kind == "python" && name == "path":
			report.Path = value
		case kind == "cache":
			report.Caches[name] = value
		// pip gives a package that it is removing a name that starts with ~.
		case kind == "package" && !strings.HasPrefix(name, "~"):
			name = normalise(name)
			// Python imports the first one on its path.
			if report.Packages[name] == "" {
				report.Packages[name] = value
			}
		}
	}
	return report
}

// normalise spells a package's name as pip does, following PEP 503.
func normalise(name string) string {
	isSeparator := func(r rune) bool { return strings.ContainsRune("-_.", r) }
	return strings.Join(strings.FieldsFunc(strings.ToLower(name), isSeparator), "-")
}
