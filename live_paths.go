package stint

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/specfile/sbatchfile"
	"github.com/stintml/stint/job"
)

// liveFolder is the folder that a job is submitted from, which may be edited while the job waits.
type liveFolder struct {
	// names are the absolute paths that lead to it.
	names []string
	// copied reports whether the job's copy has a relative path.
	copied func(name string) bool
}

func newLiveFolder(folder string, copied func(name string) bool) liveFolder {
	live := liveFolder{names: []string{folder}, copied: copied}
	if resolved, err := filepath.EvalSymlinks(folder); err == nil && resolved != folder {
		live.names = append(live.names, resolved)
	}
	return live
}

// runFromCopy makes a spec run the job's copy of its program or script, where it names that by an absolute path in the folder.
func (l liveFolder) runFromCopy(spec *job.Spec) {
	l.redirectCommand(spec.Entrypoint, spec.Command.Args)
	for _, role := range spec.Roles {
		l.redirectCommand(spec.Entrypoint, role.Command.Args)
	}
	if spec.Notebook != nil {
		l.redirect(&spec.Notebook.Path)
	}
	if spec.Python != nil {
		l.redirect(&spec.Python.Function)
		for i := range spec.Python.Path {
			l.redirect(&spec.Python.Path[i])
		}
	}
}

// redirectCommand follows a command from its program, through any wrappers and
// an interpreter, to its script. What comes after that is the script's own.
func (l liveFolder) redirectCommand(entrypoint, args []string) {
	var words []*string
	for _, list := range [][]string{entrypoint, args} {
		for i := range list {
			words = append(words, &list[i])
		}
	}
	for i, word := range words {
		file, _, _ := strings.Cut(*word, ":")
		isScript := slices.Contains([]string{".py", ".sh", ".ipynb"}, filepath.Ext(file))
		runsLauncher := i+1 < len(words) && plan.IsLauncher(*words[i+1])
		isVariable := strings.Contains(*word, "=") && !filepath.IsAbs(*word)
		inProgramPosition := i == 0 || runsAnother(*words[i-1])
		switch {
		case *word == "-c", *word == "-m" && !runsLauncher:
			return
		case strings.HasPrefix(*word, "-"), isVariable:
		case runsAnother(*word):
			l.redirect(word)
		case isScript, filepath.IsAbs(*word) && inProgramPosition:
			l.redirect(word)
			if i >= len(entrypoint) {
				return
			}
		case i == 0 && len(entrypoint) == 0:
			return
		}
	}
}

// runsAnother reports whether a word names an interpreter, a launcher or a wrapper such as env.
func runsAnother(word string) bool {
	others := []string{
		"sh", "bash", "zsh", "Rscript", "julia", "node", "perl", "ruby",
		"env", "nice", "nohup", "time", "timeout", "srun", "uv", "poetry", "pixi", "conda",
	}
	return plan.IsPython(word) || plan.IsLauncher(word) || slices.Contains(others, filepath.Base(word))
}

// redirect makes relative an absolute path, perhaps with :FUNCTION after it, that the job has a copy of.
func (l liveFolder) redirect(word *string) {
	for _, folder := range l.names {
		rest, ok := strings.CutPrefix(filepath.Clean(*word)+"/", folder+"/")
		name := filepath.Clean(rest)
		if !ok {
			continue
		}
		file, _, _ := strings.Cut(name, ":")
		if name == "." || l.copied(name) || l.copied(file) {
			*word = "./" + name
			return
		}
	}
}

// firstMention returns a path in the folder that the spec's arguments, setup, variables or shell scripts still hold.
// It skips PATH, PYTHONPATH and VIRTUAL_ENV, which the agent rewrites.
func (l liveFolder) firstMention(spec *job.Spec) (path string, found bool) {
	texts := slices.Concat(spec.Entrypoint, spec.Setup)
	if spec.Sweep != nil {
		texts = append(texts, slices.Sorted(maps.Values(spec.Sweep.Params(0)))...)
	}
	for _, role := range spec.ResolvedRoles() {
		texts = append(texts, role.Command.Argv()...)
		texts = append(texts, l.shellScripts(spec, role.Command.Args)...)
		for _, name := range slices.Sorted(maps.Keys(role.Env)) {
			if !slices.Contains([]string{"PATH", "PYTHONPATH", "VIRTUAL_ENV"}, name) {
				texts = append(texts, role.Env[name])
			}
		}
	}
	const delimiters = " \t\n\"'=:;,&|<>()[]"
	for _, text := range texts {
		for _, folder := range l.names {
			before, after, ok := strings.Cut(text, folder)
			midWord := before != "" && !strings.ContainsAny(before[len(before)-1:], delimiters)
			if !ok || midWord {
				continue
			}
			if end := strings.IndexAny(after, delimiters); end >= 0 {
				after = after[:end]
			}
			if after == "" || after[0] == '/' {
				return folder + after, true
			}
		}
	}
	return "", false
}

// shellScripts returns the lines, less comments, of the shell scripts among a command's words. A wrapper often begins with `cd /its/own/folder`.
func (l liveFolder) shellScripts(spec *job.Spec, words []string) (lines []string) {
	if spec.Sbatch != nil {
		// Such a cd has had a notice of its own.
		if sbatchfile.LeavesFolder(spec.Sbatch.Text) {
			return nil
		}
		return sbatchfile.Commands(spec.Sbatch.Text)
	}
	for _, word := range words {
		name := filepath.Clean(word)
		if filepath.Ext(name) != ".sh" || !l.copied(name) {
			continue
		}
		text, _ := os.ReadFile(filepath.Join(l.names[0], name)) // packing it reports the failure
		lines = append(lines, sbatchfile.Commands(string(text))...)
	}
	return lines
}

// editableParent returns the Python project above the folder that one of these environments
// has installed with `pip install -e`. Its modules are outside the job's copy, so edits reach the job.
func (l liveFolder) editableParent(environments ...string) (project string, found bool) {
	for project = l.names[0]; !isPythonProject(project); project = filepath.Dir(project) {
		if project == filepath.Dir(project) {
			return "", false
		}
	}
	if project == l.names[0] {
		return "", false
	}
	for _, environment := range append(environments, filepath.Join(project, ".venv")) {
		// Installers leave the source's path in a .pth file, or in a finder beside one.
		paths, _ := fs.Glob(os.DirFS(environment), "lib/*/site-packages/*.pth")
		finders, _ := fs.Glob(os.DirFS(environment), "lib/*/site-packages/__editable__*.py")
		for _, name := range append(paths, finders...) {
			if text, _ := os.ReadFile(filepath.Join(environment, name)); strings.Contains(string(text), project) {
				return project, true
			}
		}
	}
	return "", false
}

func isPythonProject(dir string) bool {
	return slices.ContainsFunc([]string{"pyproject.toml", "setup.py"}, func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return err == nil
	})
}
