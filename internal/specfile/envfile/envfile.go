// Package envfile reads files of NAME=value lines.
//
// Blank lines, # comments and a leading "export" are skipped. A value in single
// quotes is literal, one in double quotes knows \n, \r, \t, \", \$ and \\, and
// either may span lines. Nothing is expanded. The last of a repeated name wins.
package envfile

import (
	"strings"

	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/job"
)

const (
	maxSize = job.MiB
	blanks  = " \t\u00a0"
)

// Load reads the file at path. The file may hold secrets, so no error quotes from it.
func Load(path string) (map[string]string, error) {
	text, err := textfile.Load(path, maxSize)
	if err != nil {
		return nil, err
	}
	return parse(path, string(text))
}

// LoadSecrets is [Load] for a file of secrets. It refuses a line that is only a token in
// base64, whose padding would make it a name, since the names of secrets are shown.
func LoadSecrets(path string) (map[string]string, error) {
	text, err := textfile.Load(path, maxSize)
	if err != nil {
		return nil, err
	}
	env, err := parse(path, string(text))
	if err != nil {
		return nil, err
	}
	for i, line := range strings.Split(string(text), "\n") {
		line = strings.Trim(line, blanks)
		name := strings.TrimRight(line, "=")
		// A line inside a quoted value gives no name.
		if value, isName := env[name]; isName && line == name+"="+value && isPadded(name, value) {
			return nil, job.Errorf(job.ErrInvalid, `%s:%d: this line looks like a value with no name: write NAME=value, or NAME="" for an empty one`, path, i+1)
		}
	}
	return env, nil
}

// isPadded reports whether name=value, where the value is empty or more = signs, is more likely a token.
func isPadded(name, value string) bool {
	const shortestToken = 15
	mixedCase := name != strings.ToUpper(name) && name != strings.ToLower(name)
	oneLongWord := len(name) >= shortestToken && !strings.Contains(name, "_")
	likeToken := len(name)%4 == 3 && (mixedCase || oneLongWord)
	return value != "" || likeToken
}

func parse(path, text string) (map[string]string, error) {
	env := map[string]string{}
	for rest := text; rest != ""; {
		line, next, _ := strings.Cut(rest, "\n")
		line = strings.Trim(line, blanks)
		if line != "" && line[0] != '#' {
			var problem string
			next, problem = readEntry(rest, env)
			if problem != "" {
				number := 1 + strings.Count(text[:len(text)-len(rest)], "\n")
				return nil, job.Errorf(job.ErrInvalid, "%s:%d: %s", path, number, problem)
			}
		}
		rest = next
	}
	return env, nil
}

// readEntry adds the entry that text starts with to env, and returns what follows it.
func readEntry(text string, env map[string]string) (rest, problem string) {
	line, rest, _ := strings.Cut(text, "\n")
	left, value, ok := strings.Cut(line, "=")
	if !ok {
		return "", "this line has no =: write NAME=value, and put a value of several lines in quotes"
	}
	words := strings.Fields(left)
	if len(words) == 2 && words[0] == "export" {
		words = words[1:]
	}
	if len(words) != 1 || !validName(words[0]) {
		return "", "what stands before = is not a variable's name: use letters, digits and _"
	}
	start := strings.TrimLeft(text[len(left)+1:], blanks)
	if !strings.HasPrefix(start, `"`) && !strings.HasPrefix(start, "'") {
		env[words[0]] = withoutComment(value)
		return rest, ""
	}
	value, after, closed := unquote(start)
	if !closed {
		return "", "the quote that opens this value is never closed"
	}
	tail, rest, _ := strings.Cut(after, "\n")
	if withoutComment(" "+tail) != "" {
		return "", `text follows the closing quote: put the whole value in double quotes, with \" for a quote inside`
	}
	env[words[0]] = value
	return rest, ""
}

func validName(name string) bool {
	return strings.Trim(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-") == ""
}

// withoutComment cuts at a # that follows a blank, as a shell does.
func withoutComment(value string) string {
	value, _, _ = strings.Cut(value, " #")
	value, _, _ = strings.Cut(value, "\t#")
	return strings.Trim(value, blanks)
}

func unquote(text string) (value, rest string, closed bool) {
	if text[0] == '\'' {
		return strings.Cut(text[1:], "'")
	}
	const escapes, meanings = `nrt"$\`, "\n\r\t\"$\\"
	var b strings.Builder
	for i := 1; i < len(text); i++ {
		c := text[i]
		if c == '"' {
			return b.String(), text[i+1:], true
		}
		if c == '\\' && i+1 < len(text) {
			if e := strings.IndexByte(escapes, text[i+1]); e >= 0 {
				c = meanings[e]
				i++
			}
		}
		b.WriteByte(c)
	}
	return "", "", false
}
