package mirror

import (
	"cmp"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
)

const (
	// quiet is how long a file must be left alone before it is taken for whole.
	quiet = 2 * time.Second
	// logRate is the most bytes a second that a file may grow by and count as a log.
	logRate = 1 << 20
	// A save of up to smallSave bytes takes no time. So after smallPatience, a job that keeps such files busy is not waited for.
	smallSave     = 16 << 20
	smallPatience = 10 * time.Second
	// patience is the longest that a busy file holds up the copy of the rest.
	patience = 5 * time.Minute
)

// watch tells from one scan after another whether a job is in the middle of a save.
type watch struct {
	previous     map[string]jobdir.File
	previousTime time.Time
	// waitingSince is when the round that is due was first put off.
	waitingSince time.Time
	// lackingSince is when each folder was first seen to lack files that its siblings have.
	lackingSince map[string]time.Time
}

// verdict is what to do with one scan.
type verdict struct {
	wait bool
	// overdue means that the round goes on without the files that cannot be had.
	overdue bool
	// held files stay as the bucket has them. Of logs, the part that was seen is copied.
	held, logs map[string]bool
}

func (w *watch) look(now time.Time, files jobdir.Files, listed map[string]jobdir.File) verdict {
	if w.waitingSince.IsZero() {
		w.waitingSince = now
	}
	waited := now.Sub(w.waitingSince)
	v := verdict{overdue: waited > patience, held: w.unfinished(now, files, listed), logs: map[string]bool{}}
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
func (w *watch) isLog(now time.Time, file jobdir.File) bool {
	before := w.previous[file.Path]
	growth := file.Size - before.Size
	return before.Size > 0 && before.Inode == file.Inode && growth > 0 && float64(growth) < logRate*now.Sub(w.previousTime).Seconds()
}

// unfinished returns the files of the new checkpoints that still lack some. A save may pause
// between its files for much longer than quiet, while it gathers from the GPUs.
func (w *watch) unfinished(now time.Time, files jobdir.Files, listed map[string]jobdir.File) map[string]bool {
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
