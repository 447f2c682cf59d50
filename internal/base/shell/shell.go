// Package shell quotes words, splits them and reports exit codes as a POSIX shell does.
package shell

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"unicode"
)

// Split splits at spaces outside quotes. It expands nothing.
func Split(text string) ([]string, error) {
	var words []string
	var word strings.Builder
	var quote rune
	inWord := false
	escaped := false
	for _, r := range text {
		switch {
		case escaped:
			word.WriteRune(r)
			escaped = false
		case r == '\\' && quote != '\'':
			inWord = true
			escaped = true
		case r == quote && quote != 0:
			quote = 0
		case quote == 0 && (r == '\'' || r == '"'):
			inWord = true
			quote = r
		case quote == 0 && unicode.IsSpace(r):
			if inWord {
				words = append(words, word.String())
			}
			word.Reset()
			inWord = false
		default:
			inWord = true
			word.WriteRune(r)
		}
	}
	if quote != 0 || escaped {
		return nil, fmt.Errorf("a quote is never closed, or a backslash ends the text: %q", text)
	}
	if inWord {
		words = append(words, word.String())
	}
	return words, nil
}

// Quote returns text as one word.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// Join returns argv as one would type it.
func Join(argv []string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		words[i] = arg
		if arg == "" || strings.ContainsFunc(arg, func(r rune) bool {
			return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./=:,+@%", r)
		}) {
			words[i] = Quote(arg)
		}
	}
	return strings.Join(words, " ")
}

// ExitCode returns the status of an ended process as a shell reports it: 128+N after signal N.
func ExitCode(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}
