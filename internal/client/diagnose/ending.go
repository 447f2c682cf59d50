package diagnose

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/stintml/stint/internal/base/logline"
)

// This file tells the lines that ended a job from the errors that it got over.

// sinceWork drops the lines that the job went on training after.
func sinceWork(lines []string) []string {
	var work logline.Work
	for i, text := range slices.Backward(lines) {
		if work.Add(logline.Read(text)); work.Shown() {
			return lines[i:]
		}
	}
	return lines
}

// handled matches a message with which a program says that it goes on.
var handled = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)\b(?:halving|retrying|skipping|ignoring|continuing|fall(?:ing)? back|warning|(?:reducing|lowering) (?:the )?batch)\b`)
})

// ending returns the lines in which the cause may be. If the program raised an error of its own, they begin with
// that error's traceback. An error of a collective or of a worker does not count, since its cause comes earlier.
func ending(texts []string) []string {
	// mostAfter is how many plain lines an error's message and a script's farewell may have.
	const mostAfter = 40
	lines := make([]logline.Line, len(texts))
	for i, text := range texts {
		lines[i] = logline.Read(text)
	}
	start, plain := 0, 0
	for i, line := range slices.Backward(lines) {
		if line.Kind == logline.Plain {
			plain++
		}
		if line.Kind != logline.Error {
			continue
		}
		start = chainStart(lines, i)
		if plain > mostAfter {
			start = i + 1
		}
		break
	}
	var kept []string
	for i := start; i < len(lines); i++ {
		if lines[i].Exception || i == len(lines)-1 || !handled().MatchString(texts[i]) {
			kept = append(kept, texts[i])
		}
	}
	return kept
}

// chainStart returns where the tracebacks begin that lead to the exception on a line.
func chainStart(lines []logline.Line, exception int) int {
	start, chained := exception, false
	for i := exception - 1; i >= 0; i-- {
		switch line := lines[i]; {
		case line.Rank != lines[exception].Rank || line.Task != lines[exception].Task:
			// Another process's error may be the cause of this one's.
			if line.Exception && line.Rank+line.Task > -2 {
				start = i
			}
		case line.Kind == logline.Traceback:
			start, chained = i, false
		case line.Kind == logline.Chain:
			start, chained = i, true
		case chained:
			start = i
		case line.Kind != logline.Trailer && !strings.HasPrefix(line.Text, " "):
			return start
		}
	}
	return start
}
