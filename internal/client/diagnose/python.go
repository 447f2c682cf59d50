package diagnose

import (
	"cmp"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/stintml/stint/job"
)

// This file reads how a Python program ended.

const (
	hydraClosing = "Set the environment variable HYDRA_FULL_ERROR=1"
	needsInput   = "run it with `stint run -i`, which gives it a terminal"
)

type pythonPatterns struct {
	// rank is what `srun --label` and torchrun's workers put before each line.
	rank *regexp.Regexp
	// afterword is what libraries and launchers print after the exception that ended a program.
	afterword *regexp.Regexp
	// hydraTarget and hydraConfig begin the errors that Hydra prints with no traceback.
	hydraTarget, hydraConfig *regexp.Regexp
	debuggerPrompt           *regexp.Regexp
	missingModule            *regexp.Regexp
	missingName              *regexp.Regexp
}

var python = sync.OnceValue(func() pythonPatterns {
	re := regexp.MustCompile
	return pythonPatterns{
		rank: re(`^(?: *\d+: )?(?:\[rank\d+\]: ?)?`),
		afterword: re(`^(?:\s|$|wandb: |srun: |make(?:\[\d+\])?: |\[W\d* |` +
			`CUDA kernel errors might be|For debugging consider passing|Compile with .TORCH_USE_CUDA_DSA|Search for .cuda)`),
		hydraTarget: re(`^Error in call to target ('[^']+'):$`),
		hydraConfig: re(`^(?:Could not (?:override|append|delete|find|load)|Cannot find primary config|Primary config \w+ not found|` +
			`Error (?:parsing override|merging|locating target)|In '[^']+': )`),
		debuggerPrompt: re(`^(?:\(Pdb\+*\)|ipdb>)`),
		missingModule:  re(`No module named '?([\w.]+)`),
		missingName:    re(`cannot import name '(\w+)' from (?:partially initialized module )?'([\w.]+)'`),
	}
})

// lastWords returns the line that says why a program ended: its last, or the exception above those that only follow one.
func lastWords(lines []string) []string {
	p := python()
	bare := make([]string, len(lines))
	for i, line := range lines {
		bare[i] = p.rank.ReplaceAllString(line, "")
	}
	// Hydra says that the exception above is what ended the program, however many lines its message has.
	if closing := lastIndex(bare, func(line string) bool { return strings.HasPrefix(line, hydraClosing) }); closing >= 0 {
		traceback := lastIndex(bare[:closing], func(line string) bool { return strings.HasSuffix(line, "Traceback (most recent call last):") })
		frames := bare[traceback+1 : closing]
		if i := slices.IndexFunc(frames, func(line string) bool { return !strings.HasPrefix(line, " ") }); traceback >= 0 && i >= 0 {
			return frames[i : i+1]
		}
	}
	if i := lastIndex(bare, func(line string) bool { return !p.afterword.MatchString(line) }); i >= 0 {
		return bare[i : i+1]
	}
	return nil
}

func lastIndex(lines []string, matches func(string) bool) int {
	for i, line := range slices.Backward(lines) {
		if matches(line) {
			return i
		}
	}
	return -1
}

// hydraError explains the failures for which Hydra prints no traceback.
func hydraError(lines []string) (job.Cause, bool) {
	const mostLines = 30
	p := python()
	closing := lastIndex(lines, func(line string) bool { return strings.Contains(line, hydraClosing) })
	for i := closing - 1; i >= max(closing-mostLines, 0); i-- {
		if match := p.hydraTarget.FindStringSubmatch(lines[i]); match != nil {
			return job.Cause{Reason: "Exception", Message: "Hydra's call to " + match[1] + " raised " + lines[i+1],
				Fix: "check that target's arguments in the config; -e HYDRA_FULL_ERROR=1 shows the traceback"}, true
		}
		if p.hydraConfig.MatchString(lines[i]) {
			return job.Cause{Reason: "BadArguments", Message: "Hydra refused the config: " + lines[i], Fix: "correct the override or the config file"}, true
		}
	}
	return job.Cause{}, false
}

// noTerminal explains a program that stopped for a debugger or an answer, and found its input closed.
func noTerminal(status *job.Status, lines []string) (job.Cause, bool) {
	last := strings.Join(lastWords(lines), "")
	// Since Python 3.14 the debugger exits with no traceback.
	inDebugger := strings.HasSuffix(last, "BdbQuit") || python().debuggerPrompt.MatchString(last)
	interactive := status.Spec != nil && status.Spec.Interactive
	switch {
	case inDebugger && interactive:
		return job.Cause{Reason: "Debugger", Message: "the debugger was quit, which ends the program", Fix: "leave it with `continue` to let the program go on"}, true
	case inDebugger:
		return job.Cause{Reason: "NoTerminal", Message: "the program stopped at a breakpoint, and the job has no terminal for the debugger",
			Fix: needsInput + ", or skip each breakpoint() with -e PYTHONBREAKPOINT=0"}, true
	case last == "EOFError: EOF when reading a line" && !interactive:
		return job.Cause{Reason: "NoTerminal", Message: "the program asked for input, and the job has no terminal",
			Fix: needsInput + ", or give the answer as an argument"}, true
	}
	return job.Cause{}, false
}

// moduleFiles returns patterns for the files that would have given Python the module that a line says it missed.
func moduleFiles(line string, spec *job.Spec) (patterns []string) {
	p := python()
	var module string
	if match := p.missingModule.FindStringSubmatch(line); match != nil {
		module = match[1]
	} else if match := p.missingName.FindStringSubmatch(line); match != nil {
		module = match[2] + "." + match[1]
	} else {
		return nil
	}
	roots := []string{".", "src"}
	if spec != nil {
		roots = append(roots, cmp.Or(spec.Python, &job.Python{}).Path...)
		for _, word := range spec.Command.Args {
			if path.Ext(word) == ".py" {
				roots = append(roots, path.Dir(word))
			}
		}
	}
	for _, root := range roots {
		name := path.Join(root, strings.ReplaceAll(module, ".", "/"))
		if !filepath.IsLocal(name) {
			continue
		}
		// A folder with no code, such as wandb's, only shares its name with the package.
		patterns = append(patterns, name+".py", name+".so", name+".*.so", name+"/*.py", name+"/*.so")
	}
	return patterns
}
