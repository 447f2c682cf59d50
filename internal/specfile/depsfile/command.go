package depsfile

import (
	"bufio"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/job"
)

func (c Call) applyTo(dir string, deps *job.Dependencies) {
	matches := c.Tool != "" && (c.Tool == Pixi) == (deps.Kind == job.PixiLock)
	deps.CallsTool = matches
	deps.Checked = matches && c.frozen
	if !matches || deps.Kind == job.Requirements || deps.Kind == job.InlineScript {
		return
	}
	selection := c.selectionIn(filepath.Join(dir, deps.Root, Dir(deps)))
	if c.Tool == Pixi {
		selection = selection[:min(len(selection), 1)]
	}
	selectMore(deps, selection)
}

// CallsTool reports whether the job's command, or a shell script that it names, has uv or pixi bring an environment up to date.
func CallsTool(dir string, spec *job.Spec) bool { return findCall(dir, spec).Tool != "" }

// findCall returns the first such call, with the groups and extras of the later ones that can share its environment.
func findCall(dir string, spec *job.Spec) Call {
	first := Call{dir: "."}
	words := commandWords(dir, spec)
	for i, word := range words {
		tool := path.Base(word)
		if tool != UV && tool != Pixi {
			continue
		}
		c := ReadCall(tool, words[i+1:])
		switch {
		case !c.UsesEnvironment(), !filepath.IsLocal(c.dir):
		case first.Tool == "":
			first = c
		case first.canShareWith(c, dir):
			// What only one of them leaves out is installed.
			onlyFirstRemoves := without(among(first.selection, removingFlags...), c.selection)
			first.selection = append(without(first.selection, onlyFirstRemoves), among(c.selection, addingFlags...)...)
		}
	}
	return first
}

func (c Call) canShareWith(other Call, dir string) bool {
	narrowing := []string{packageFlag, "--only-group", "--only-dev"}
	sameProject := c.Tool == UV && other.Tool == UV && c.dir == other.dir
	mayConflict := len(readProject(filepath.Join(dir, c.dir)).Tool.UV.Conflicts) > 0
	return sameProject && !mayConflict && slices.Equal(slices.Compact(among(c.selection, narrowing...)), among(other.selection, narrowing...))
}

var shellComment = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)(^|\s)#.*`) })

// commandWords returns the words of the job's commands, and of the shell scripts in dir that those name.
func commandWords(dir string, spec *job.Spec) []string {
	texts := slices.Clone(spec.Entrypoint)
	for _, role := range spec.ResolvedRoles() {
		texts = append(texts, role.Command.Argv()...)
	}
	if spec.Sbatch != nil {
		texts = append(texts, spec.Sbatch.Text)
	}
	return ShellWords(dir, texts)
}

// ShellWords returns the words of some shell text, and of the shell scripts in dir that it names. It leaves out comments.
func ShellWords(dir string, texts []string) (words []string) {
	split := func(text string) []string {
		return strings.FieldsFunc(shellComment().ReplaceAllString(text, " "), func(r rune) bool { return strings.ContainsRune(" \t\n\\\"';&|()", r) })
	}
	for _, text := range texts {
		words = append(words, split(text)...)
	}
	// The list grows as it is read, since a script may name another.
	read := map[string]bool{}
	for i := 0; i < len(words); i++ {
		name, inside := relative(dir, words[i])
		if inside && !read[name] && isShellScript(dir, name, i == 0) {
			read[name] = true
			text, _ := textfile.Load(filepath.Join(dir, name), maxFileSize) // the job reports a script that it cannot run
			words = append(words, split(string(text))...)
		}
	}
	return words
}

// isShellScript goes by the name of a file or, for the program itself, by its #! line.
func isShellScript(dir, name string, isProgram bool) bool {
	if slices.Contains([]string{".sh", ".bash"}, path.Ext(name)) {
		return isFile(dir, name)
	}
	if !isProgram || !isFile(dir, name) {
		return false
	}
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return false
	}
	defer file.Close()
	line, _ := bufio.NewReader(io.LimitReader(file, 256)).ReadString('\n')
	return strings.HasPrefix(line, "#!") && slices.ContainsFunc(strings.Fields(line), func(word string) bool { return strings.HasSuffix(word, "sh") })
}

// scriptOf returns the Python file in the working directory that all of the job's roles run, or "".
func scriptOf(spec *job.Spec) string {
	var scripts []string
	for _, role := range spec.ResolvedRoles() {
		words := role.Command.Args
		if spec.Python != nil && spec.Python.Module+spec.Python.Function != "" {
			words = []string{spec.Python.Function}
		}
		if len(words) > 0 {
			scripts = append(scripts, firstScript(words))
		}
	}
	if len(slices.Compact(scripts)) != 1 {
		return ""
	}
	return scripts[0]
}

func firstScript(words []string) string {
	for _, word := range words {
		file, _, _ := strings.Cut(word, ":")
		if path.Ext(file) == ".py" && !strings.HasPrefix(file, "-") && filepath.IsLocal(file) {
			return path.Clean(file)
		}
	}
	return ""
}
