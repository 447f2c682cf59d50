package mirror

import (
	"iter"
	"maps"
	"path"
	"strings"
	"unicode"

	"github.com/stintml/stint/internal/protocol/jobdir"
)

// Lacking maps each new checkpoint folder, such as checkpoint-200, that has fewer files than
// any earlier one of its series, such as checkpoint-100, to the files that it has.
func Lacking(files jobdir.Files, earlier map[string]jobdir.File) map[string][]string {
	counts := map[string]int{}
	for name := range earlier {
		for dir := range checkpointFolders(name) {
			counts[dir]++
		}
	}
	fewest := map[string]int{}
	for dir, count := range counts {
		if least, ok := fewest[series(dir)]; !ok || count < least {
			fewest[series(dir)] = count
		}
	}
	lacking := map[string][]string{}
	for _, file := range files {
		for dir := range checkpointFolders(file.Path) {
			if counts[dir] == 0 {
				lacking[dir] = append(lacking[dir], file.Path)
			}
		}
	}
	maps.DeleteFunc(lacking, func(dir string, names []string) bool { return len(names) >= fewest[series(dir)] })
	return lacking
}

// CheckpointOf returns the checkpoint folder that a file belongs to, or "".
func CheckpointOf(name string) (found string) {
	for dir := range checkpointFolders(name) {
		// A bare number further up is more likely a run, with many checkpoints.
		if found == "" || !isNumber(path.Base(dir)) {
			found = dir
		}
	}
	return found
}

// checkpointFolders yields the folders above a file that are named as checkpoints are, the nearest first.
func checkpointFolders(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if isCheckpointName(path.Base(dir)) && !yield(dir) {
				return
			}
		}
	}
}

func isCheckpointName(base string) bool {
	if !strings.ContainsFunc(base, unicode.IsDigit) {
		return false
	}
	base = strings.ToLower(base)
	for _, word := range []string{"checkpoint", "ckpt", "step", "epoch", "iter"} {
		if strings.Contains(base, word) {
			return true
		}
	}
	return isNumber(base)
}

func isNumber(text string) bool { return strings.TrimFunc(text, unicode.IsDigit) == "" }

// series is a folder's path without the digits of its name.
func series(dir string) string {
	parent, base := path.Split(dir)
	return parent + strings.Join(strings.FieldsFunc(base, unicode.IsDigit), "")
}
