package strictyaml

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Suggest returns the known word that word was most likely meant to be, or "".
func Suggest(word string, known []string) string {
	fold := strings.NewReplacer("_", "", "-", "", " ", "").Replace
	word = fold(strings.ToLower(word))
	best := ""
	limit := min(len(word)/3, 3)
	for _, candidate := range known {
		folded := fold(strings.ToLower(candidate))
		if max(len(word)-len(folded), len(folded)-len(word)) > limit {
			continue
		}
		if distance := editDistance(word, folded); distance <= limit {
			best = candidate
			limit = distance - 1
		}
	}
	return best
}

// Hint returns ` (did you mean "x"?)`, or else the known words if they are few, to end a message with.
func Hint(word string, known []string) string {
	const few = 16
	if meant := Suggest(word, known); meant != "" {
		return fmt.Sprintf(" (did you mean %q?)", meant)
	}
	if len(known) == 0 || len(known) > few {
		return ""
	}
	return " (known: " + strings.Join(known, ", ") + ")"
}

// editDistance counts insertions, deletions, substitutions and swaps of neighbours.
func editDistance(a, b string) int {
	var older, previous []int
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older = previous
		previous = row
		row = make([]int, len(b)+1)
		row[0] = i + 1
		for j := range len(b) {
			substitution := previous[j]
			if a[i] != b[j] {
				substitution++
			}
			row[j+1] = min(substitution, previous[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}

func (d *Decoder) unknownField(key *yaml.Node, fields []Field) error {
	known := keys(fields)
	hint := Hint(key.Value, known)
	// The key may have been written one level too high, as gpus for resources.gpus.
	var inner, owners []string
	for _, f := range fields {
		if t := Indirect(f.Type); t.Kind() == reflect.Struct && !IsText(t) && t != reflect.TypeFor[yaml.Node]() {
			for _, name := range keys(Fields(t)) {
				inner = append(inner, name)
				owners = append(owners, f.Key)
			}
		}
	}
	if meant := Suggest(key.Value, inner); meant != "" && Suggest(key.Value, known) == "" {
		hint = fmt.Sprintf(" (did you mean %q?)", owners[slices.Index(inner, meant)]+"."+meant)
	}
	return errorAt(d.File, key.Line, "unknown field %q%s", clip(key.Value), hint)
}

func keys(fields []Field) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Key
	}
	return names
}
