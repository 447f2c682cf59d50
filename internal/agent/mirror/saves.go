package mirror

import (
	"cmp"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/stintml/stint/internal/protocol/jobdir"
)

const (
	// quiet is how long a file must stay unchanged to count as complete.
	quiet = 2 * time.Second
	// logRate is the most bytes a second that a file may grow by and count as a log.
	logRate = 1 << 20
	// A save of up to smallSave bytes is almost instant. So if a job keeps writing that little for
	// smallPatience, the copy goes ahead.
	smallSave     = 16 << 20
	smallPatience = 10 * time.Second
	// patience is the longest that a busy file holds up the copy of the rest.
	patience = 5 * time.Minute
)

// saveDetector compares successive scans to tell whether a job is in the middle of a save.
type saveDetector struct {
	previous     map[string]jobdir.File
	previousTime time.Time
	// waitingSince is when the round that is due was first put off.
	waitingSince time.Time
	// lackingSince is when each folder was first seen to lack files that its siblings have.
	lackingSince map[string]time.Time
}

// scanAdvice says what to do with one scan.
type scanAdvice struct {
	wait bool
	// overdue means that the round goes on without the files that cannot be had.
	overdue bool
	// held files keep the version that the bucket has. For logs, the part that the scan saw is copied.
	held, logs map[string]bool
}

func (w *saveDetector) advise(now time.Time, files jobdir.Files, listed map[string]jobdir.File) scanAdvice {
	if w.waitingSince.IsZero() {
		w.waitingSince = now
	}
	waited := now.Sub(w.waitingSince)
	v := scanAdvice{overdue: waited > patience, held: w.unfinished(now, files, listed), logs: map[string]bool{}}
	var busy []string
	var busyBytes int64
	for _, file := range files {
		switch {
		case w.isLog(now, file):
			v.logs[file.Path] = true
		case now.Sub(time.Unix(0, file.Changed)).Abs() < quiet:
			busy = append(busy, file.Path)
			busyBytes += file.Size
		}
	}
	w.previous = files.ByPath()
	w.previousTime = now
	switch {
	case len(busy) == 0, busyBytes <= smallSave && waited > smallPatience:
	case v.overdue:
		for _, name := range busy {
			v.held[name] = true
		}
	default:
		v.wait = true
	}
	return v
}

// isLog reports whether a file has grown slowly since the last scan. A job writes to those all the time.
func (w *saveDetector) isLog(now time.Time, file jobdir.File) bool {
	before := w.previous[file.Path]
	growth := file.Size - before.Size
	return before.Size > 0 && before.Inode == file.Inode && growth > 0 && float64(growth) < logRate*now.Sub(w.previousTime).Seconds()
}

// unfinished returns the files of the new checkpoints that still lack some. A save may pause
// between its files for much longer than quiet, while it gathers from the GPUs.
func (w *saveDetector) unfinished(now time.Time, files jobdir.Files, listed map[string]jobdir.File) map[string]bool {
	held := map[string]bool{}
	since := map[string]time.Time{}
	for dir, names := range Lacking(files, listed) {
		since[dir] = cmp.Or(w.lackingSince[dir], now)
		if now.Sub(since[dir]) < longestRest {
			for _, name := range names {
				held[name] = true
			}
		}
	}
	w.lackingSince = since
	return held
}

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
	contains := func(word string) bool { return strings.Contains(base, word) }
	return isNumber(base) || slices.ContainsFunc([]string{"checkpoint", "ckpt", "step", "epoch", "iter"}, contains)
}

func isNumber(text string) bool { return strings.TrimFunc(text, unicode.IsDigit) == "" }

// series is a folder's path without the digits of its name.
func series(dir string) string {
	parent, base := path.Split(dir)
	return parent + strings.Join(strings.FieldsFunc(base, unicode.IsDigit), "")
}
