package snapshot

import (
	"fmt"
	"strings"
)

// ruleFile holds the rules of one ignore file.
type ruleFile struct {
	// base is the folder that the rules are relative to, with a final slash unless it is empty.
	base  string
	rules []rule
	// outer holds the rules that decide what these do not.
	outer *ruleFile
}

// rule is one line in the syntax of gitignore(5).
type rule struct {
	source, text string
	line         int
	negated      bool
	dirOnly      bool
	// anchored means that segments match the whole path, and not just its last element.
	anchored bool
	segments []segment
}

func (r *rule) String() string { return fmt.Sprintf("%s:%d: %s", r.source, r.line, r.text) }

// segment matches one element of a path. The nil segment is **, and matches any number.
type segment []token

// token is a star, or matches one byte.
type token struct {
	star bool
	set  [4]uint64
}

func (t *token) has(c byte) bool { return t.set[c>>6]&(1<<(c&63)) != 0 }

func (t *token) add(low, high byte, fold bool) {
	for c := int(low); c <= int(high); c++ {
		t.set[c>>6] |= 1 << (c & 63)
		if other := c ^ 0x20; fold && c|0x20 >= 'a' && c|0x20 <= 'z' {
			t.set[other>>6] |= 1 << (other & 63)
		}
	}
}

// parseRules returns the rules in text, which override those of outer.
func parseRules(outer *ruleFile, source, base, text string, fold bool) *ruleFile {
	file := &ruleFile{base: base, outer: outer}
	number := 0
	for line := range strings.Lines(text) {
		number++
		line = trimSpaces(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"))
		if line == "" || line[0] == '#' {
			continue
		}
		r := rule{source: source, line: number, text: line}
		line, r.negated = strings.CutPrefix(line, "!")
		line, r.dirOnly = strings.CutSuffix(line, "/")
		r.anchored = strings.Contains(line, "/")
		var ok bool
		r.segments, ok = compile(strings.TrimPrefix(line, "/"), fold)
		if ok {
			file.rules = append(file.rules, r)
		}
	}
	if len(file.rules) == 0 {
		return outer
	}
	return file
}

// trimSpaces drops trailing spaces, but not one that is escaped.
func trimSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	if backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); backslashes%2 == 1 && trimmed != line {
		return trimmed + " "
	}
	return trimmed
}

// compile reports false for a malformed pattern, which in git matches nothing.
func compile(pattern string, fold bool) (segments []segment, ok bool) {
	current := segment{}
	for i := 0; i < len(pattern); i++ {
		var t token
		switch c := pattern[i]; c {
		case '/':
			segments = append(segments, collapse(current))
			current = segment{}
			continue
		case '*':
			// Two are all that ** needs, and each would be tried on every name.
			if n := len(current); n >= 2 && current[n-1].star && current[n-2].star {
				continue
			}
			t.star = true
		case '?':
			t.add(0, 255, false)
		case '[':
			length, ok := t.addBracket(pattern[i+1:], fold)
			if !ok {
				return nil, false
			}
			i += length
		case '\\':
			i++
			if i == len(pattern) {
				return nil, false
			}
			if pattern[i] == '/' {
				i--
				continue
			}
			t.add(pattern[i], pattern[i], fold)
		default:
			t.add(c, c, fold)
		}
		current = append(current, t)
	}
	current = collapse(current)
	if current == nil {
		// A final ** matches what is inside a folder, but not the folder.
		segments = append(segments, segment{{star: true}})
	}
	return append(segments, current), true
}

// collapse turns two stars that stand alone into the nil segment.
func collapse(s segment) segment {
	if len(s) == 2 && s[0].star && s[1].star {
		return nil
	}
	return s
}

// addBracket reads what follows a [, and returns its length with the closing ].
func (t *token) addBracket(text string, fold bool) (length int, ok bool) {
	i := 0
	previous := -1
	negated := strings.HasPrefix(text, "!") || strings.HasPrefix(text, "^")
	if negated {
		i++
	}
	for first, closing := i, -1; i < len(text); i++ {
		c := text[i]
		if closing < i {
			closing = i + strings.IndexByte(text[i:], ']')
			if closing < i {
				break
			}
		}
		if c == ']' && i > first {
			for k := 0; negated && k < len(t.set); k++ {
				t.set[k] = ^t.set[k]
			}
			return i + 1, true
		}
		if name := text[i:closing]; len(name) > 2 && strings.HasPrefix(name, "[:") && strings.HasSuffix(name, ":") {
			ranges := classRanges[name[2:len(name)-1]]
			if ranges == "" {
				return 0, false
			}
			for ; ranges != ""; ranges = ranges[2:] {
				t.add(ranges[0], ranges[1], fold)
			}
			i += len(name)
			previous = -1
			continue
		}
		isRange := c == '-' && previous >= 0 && i+1 < len(text) && text[i+1] != ']'
		if isRange {
			i++
		}
		if text[i] == '\\' {
			i++
			if i == len(text) {
				break
			}
		}
		if isRange {
			t.add(byte(previous), text[i], fold)
			previous = -1
		} else {
			t.add(text[i], text[i], fold)
			previous = int(text[i])
		}
	}
	return 0, false
}

// classRanges holds each POSIX class as pairs of first and last bytes.
var classRanges = map[string]string{
	"alnum": "09AZaz", "alpha": "AZaz", "blank": "  \t\t", "cntrl": "\x00\x1f\x7f\x7f", "digit": "09", "graph": "!~",
	"lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "\t\n\r\r  ", "upper": "AZ", "xdigit": "09AFaf",
}

// matches goes back only to the latest star, so no pattern takes exponential time.
func (s segment) matches(name string) bool {
	if len(s) == 0 || name == "" {
		return false
	}
	// Most names fail at their last byte.
	if last := &s[len(s)-1]; !last.star && !last.has(name[len(name)-1]) {
		return false
	}
	at := 0
	star := -1
	resume := 0
	for i := 0; i < len(name); {
		switch {
		case at < len(s) && s[at].star:
			star = at
			resume = i
			at++
		case at < len(s) && s[at].has(name[i]):
			at++
			i++
		case star >= 0:
			resume++
			at = star + 1
			i = resume
		default:
			return false
		}
	}
	for at < len(s) && s[at].star {
		at++
	}
	return at == len(s)
}

// matchPath is [segment.matches] one level up, with ** for the star.
func matchPath(segments []segment, path string) bool {
	at := 0
	star := -1
	resume := ""
	for path != "" {
		name, rest, _ := strings.Cut(path, "/")
		switch {
		case at < len(segments) && segments[at] == nil:
			star = at
			resume = path
			at++
		case at < len(segments) && segments[at].matches(name):
			at++
			path = rest
		case star >= 0:
			_, resume, _ = strings.Cut(resume, "/")
			at = star + 1
			path = resume
		default:
			return false
		}
	}
	for at < len(segments) && segments[at] == nil {
		at++
	}
	return at == len(segments)
}

// decide returns the last rule that matches a path, or nil.
func (f *ruleFile) decide(path string, isDir bool) *rule {
	name := path[strings.LastIndexByte(path, '/')+1:]
	for ; f != nil; f = f.outer {
		for i := len(f.rules) - 1; i >= 0; i-- {
			r := &f.rules[i]
			switch {
			case r.dirOnly && !isDir:
			case r.anchored && matchPath(r.segments, path[len(f.base):]), !r.anchored && r.segments[0].matches(name):
				return r
			}
		}
	}
	return nil
}

// reachesInto reports whether a negated rule names something below dir.
func (f *ruleFile) reachesInto(dir string) bool {
	for ; f != nil; f = f.outer {
		for i := range f.rules {
			if r := &f.rules[i]; r.negated && r.anchored && startsBelow(r.segments, dir[len(f.base):]) {
				return true
			}
		}
	}
	return false
}

func startsBelow(segments []segment, dir string) bool {
	for i, s := range segments {
		if dir == "" || s == nil {
			// A leading ** names no folder, and must not open every ignored one.
			return i > 0
		}
		name, rest, _ := strings.Cut(dir, "/")
		if !s.matches(name) {
			return false
		}
		dir = rest
	}
	return false
}
