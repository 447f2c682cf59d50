package sbatch

import (
	"iter"
	"strings"
)

const (
	prefix = "#SBATCH"
	// blank is what sbatch takes for white space.
	blank = " \t\n\v\f\r"
	// maxWords is far above the options of any script.
	maxWords = 10_000
)

// directive is a line that starts with #SBATCH.
type directive struct {
	line int
	// text is what follows the prefix.
	text string
	// late means that a command came before it, so that sbatch takes it for a comment.
	late bool
}

func directives(script string) iter.Seq[directive] {
	return func(yield func(directive) bool) {
		var d directive
		for line := range strings.Lines(script) {
			d.line++
			var found bool
			d.text, found = strings.CutPrefix(line, prefix)
			if found && !yield(d) {
				return
			}
			content := strings.Trim(line, blank)
			d.late = d.late || content != "" && content[0] != '#'
		}
	}
}

// HasDirectives reports whether a script has an #SBATCH line before its first command.
func HasDirectives(script string) bool {
	for d := range directives(script) {
		return !d.late
	}
	return false
}

// FirstLateDirective returns the number of the first #SBATCH line that follows a command, or 0.
func FirstLateDirective(script string) int {
	for d := range directives(script) {
		if d.late {
			return d.line
		}
	}
	return 0
}

// ReadDirectives returns the options of a script's #SBATCH lines, in their long form, with [HetJob] between components.
// An error is a [LineError].
func ReadDirectives(script string) ([]Word, error) {
	var words []Word
	for d := range directives(script) {
		if d.late {
			break
		}
		texts, err := splitLine(d)
		if err != nil {
			return nil, err
		}
		for _, text := range texts {
			words = append(words, Word{Text: text, Line: d.line})
		}
		if len(words) > maxWords {
			return nil, Word{Line: d.line}.Errorf("the #SBATCH lines have more than %d words, which is the limit", maxWords)
		}
	}
	var all []Word
	for {
		options, rest, err := Sbatch.Parse(words)
		all = append(all, options...)
		if err != nil || len(rest) == 0 {
			return all, err
		}
		stray := rest[0]
		if !strings.EqualFold(stray.Text, HetJob) && !strings.EqualFold(stray.Text, "packjob") {
			return nil, stray.Errorf("%q is no option of sbatch: %s", stray.Text, adviceOnStray(stray.Text))
		}
		all = append(all, Word{Text: HetJob, Line: stray.Line})
		words = rest[1:]
	}
}

func adviceOnStray(word string) string {
	if strings.ContainsAny(word, "\u2010\u2011\u2013\u2014\u2212\u00a0") {
		return "it has a dash or space from a word processor, so type it anew"
	}
	return "write --NAME=VALUE with no space, put a value that has spaces in quotes, and start a comment with #"
}

// splitLine splits a directive at white space. Quotes and backslashes protect it, a # starts a comment, and nothing is expanded.
func splitLine(d directive) (words []string, err error) {
	var word []byte
	endWord := func() {
		if len(word) > 0 {
			words = append(words, string(word))
		}
		word = nil
	}
	var quote byte
	text := strings.TrimSuffix(d.text, "\n")
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch {
		case c == '\\':
			i++
			word = append(word, text[i:min(i+1, len(text))]...)
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
			word = append(word, c)
		case c == '"' || c == '\'':
			quote = c
		case c == '#':
			i = len(text)
		case strings.IndexByte(blank, c) >= 0:
			endWord()
		default:
			word = append(word, c)
		}
	}
	if quote != 0 {
		return nil, Word{Line: d.line}.Errorf("a %c is not closed: close it, or start a comment with #", quote)
	}
	endWord()
	return words, nil
}

// Directive returns the #SBATCH line that sbatch reads as this option, which must have no control character.
func Directive(option string) string {
	name, value, hasValue := strings.Cut(option, "=")
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	quote := func(text string) string {
		if strings.ContainsAny(text, blank+`\"'#`) {
			return `"` + escape.Replace(text) + `"`
		}
		return text
	}
	if !hasValue {
		return prefix + " " + quote(name)
	}
	return prefix + " " + quote(name) + "=" + quote(value)
}
