package sbatchfile

import (
	"fmt"
	"regexp"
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

var leavesFolder = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^[ \t]*cd[ \t]+["']?((/|~|\$\{?(HOME|SCRATCH|WORK|PROJECT)\b)[^\s;&|"']*)`)
})

// LeavesFolder reports whether a script changes to a folder of the user's outside the job's own.
func LeavesFolder(text string) bool { return leavesFolder().MatchString(text) }

func noticesOfText(name, text string) (notices []string) {
	if line := sbatch.FirstLateDirective(text); line > 0 {
		notices = append(notices, fmt.Sprintf("%s:%d: this #SBATCH line follows a command, so it is a comment, as it is for sbatch", name, line))
	}
	if at := leavesFolder().FindStringSubmatchIndex(text); at != nil {
		notices = append(notices, fmt.Sprintf(`%s:%d: after "cd %s" the script uses the files there, not the snapshot, and what it writes there is no result: `+
			`"cd $SLURM_SUBMIT_DIR" leads to the job's folder`, name, strings.Count(text[:at[0]], "\n")+1, text[at[2]:at[3]]))
	}
	return notices
}

var choosesEnvironment = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\b(module +(load|add|restore)|ml +\w|(conda|mamba|micromamba|source) +activate|apptainer|singularity)\b|--container-image|\S*/bin/activate\b`)
})

// ChoosesEnvironment reports whether a script loads modules or activates an environment, other than the project's own.
func ChoosesEnvironment(text string) bool {
	found := choosesEnvironment().FindAllString(strings.Join(Commands(text), ""), -1)
	for _, match := range found {
		if strings.TrimPrefix(strings.TrimLeft(match, `"'`), "./") == ".venv/bin/activate" {
			return false
		}
	}
	return len(found) > 0
}
