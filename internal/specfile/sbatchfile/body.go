package sbatchfile

import (
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/stintml/stint/internal/specfile/sbatch"
)

// This file looks at a script's commands.

// Commands returns the lines of a script that are no comments.
func Commands(text string) (lines []string) {
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			lines = append(lines, line)
		}
	}
	return lines
}

// relativePath matches a path from the job's folder.
var relativePath = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:^|[\s"'=>]|SLURM_SUBMIT_DIR\}?"?/|PWD\}?"?/)(?:\./)?(\w[\w./-]*)`)
})

// Folders returns what may be the folders in which a script's commands write. It leaves out data
// and virtual environments, which a script may fill if they are missing.
func Folders(text string) (names []string) {
	const most = 1000
	for _, match := range relativePath().FindAllStringSubmatch(strings.Join(Commands(text), ""), -1) {
		name := path.Dir(match[1])
		top, _, _ := strings.Cut(name, "/")
		for ; filepath.IsLocal(name) && name != "." && top != "data" && top != "venv"; name = path.Dir(name) {
			if !slices.Contains(names, name) && len(names) < most {
				names = append(names, name)
			}
		}
	}
	return names
}

var leavesFolder = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^[ \t]*cd[ \t]+["']?((/|~|\$\{?(HOME|SCRATCH|WORK|PROJECT)\b)[^\s;&|"']*)`)
})

// LeavesFolder reports whether a script changes to a folder of the user's outside the job's own.
func LeavesFolder(text string) bool { return leavesFolder().MatchString(text) }

func noticesOfText(name, text string, hasChdir bool) (notices []string) {
	if line := sbatch.FirstLateDirective(text); line > 0 {
		notices = append(notices, fmt.Sprintf("%s:%d: this #SBATCH line follows a command, so it is a comment, as it is for sbatch", name, line))
	}
	if at := leavesFolder().FindStringSubmatchIndex(text); at != nil {
		notices = append(notices, fmt.Sprintf(`%s:%d: after "cd %s" the script uses the files there, not the snapshot, and what it writes there is no result: `+
			`"cd $SLURM_SUBMIT_DIR" leads to the job's folder`, name, strings.Count(text[:at[0]], "\n")+1, text[at[2]:at[3]]))
	}
	if at := firstCD().FindStringSubmatchIndex(text); at != nil && !hasChdir && strings.Contains(text[at[2]:at[3]], "..") {
		notices = append(notices, fmt.Sprintf(`%s:%d: "cd %s" leads out of the snapshot, which has only this folder: `+
			`submit from the project's top with "stint run -- sbatch --chdir=FOLDER SCRIPT"`, name, strings.Count(text[:at[0]], "\n")+1, text[at[2]:at[3]]))
	}
	return notices
}

// firstCD matches the first cd that goes anywhere but to the job's folder.
var firstCD = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^[ \t]*cd[ \t]+["']?([\w.][^\s;&|"']*|\$\{?SLURM_SUBMIT_DIR\}?/\.\.[^\s;&|"']*)`)
})

// submitsItself reports whether a script gives its own name to sbatch.
func submitsItself(name, text string) bool {
	return slices.ContainsFunc(Commands(text), func(line string) bool {
		words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\n\"';&|(){}`=", r) })
		call := slices.Index(words, "sbatch")
		isSelf := func(word string) bool {
			return word == "$0" || strings.Contains(word, "BASH_SOURCE") || path.Base(word) == path.Base(name)
		}
		return call >= 0 && !slices.Contains(words[:call], "echo") && !slices.Contains(words[:call], "#") && slices.ContainsFunc(words[call:], isSelf)
	})
}

var choosesEnvironment = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\b(module +(load|add|restore)|ml +\w|(conda|mamba|micromamba|source) +activate|apptainer|singularity)\b|--container-image|\S*/bin/activate\b`)
})

// ChoosesEnvironment reports whether a script loads modules or activates an environment. One that activates the
// project's .venv needs stint to build that, unless the job has the user's own.
func ChoosesEnvironment(text string, hasVenv bool) bool {
	found := choosesEnvironment().FindAllString(strings.Join(Commands(text), ""), -1)
	for _, match := range found {
		if strings.TrimPrefix(strings.TrimLeft(match, `"'`), "./") == ".venv/bin/activate" {
			return hasVenv
		}
	}
	return len(found) > 0
}
