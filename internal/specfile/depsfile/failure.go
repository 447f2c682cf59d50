package depsfile

import "strings"

// StartsFailure reports whether a line of uv's or pixi's output begins the report of an error.
func StartsFailure(line string) bool {
	line = strings.ToLower(strings.TrimSpace(line))
	return strings.HasPrefix(line, "error:") || strings.HasPrefix(line, "×")
}

// Condense returns the error that uv or pixi reported in its output, on one line and without its drawing.
func Condense(output string) string {
	const longest = 700
	var text strings.Builder
	for line := range strings.Lines(output) {
		if text.Len() == 0 && !StartsFailure(line) {
			continue
		}
		line = strings.TrimSpace(strings.TrimPrefix(strings.TrimPrefix(line, "error:"), "Error:"))
		// A bar goes on with the sentence above it.
		isNewPart := line != "" && !strings.HasPrefix(line, "│")
		if text.Len() > 0 && isNewPart && !strings.ContainsAny(text.String()[text.Len()-1:], ".:") {
			text.WriteString(";")
		}
		for word := range strings.FieldsSeq(strings.TrimLeft(line, " ×│├╰─▶")) {
			text.WriteString(" " + word)
		}
	}
	words := []rune(strings.TrimSuffix(strings.TrimSpace(text.String()), "."))
	if len(words) > longest {
		return string(words[:longest]) + "..."
	}
	return string(words)
}
