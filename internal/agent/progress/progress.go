// Package progress judges whether an attempt took a job further, for a job that runs until it is done.
//
// Nothing tells stint where a project keeps its state, so it goes by signs: the counts in the log, the names
// and content of the files that the job wrote, whether it read what it had left, and whether it was at work.
// Each is compared with the best of all earlier attempts, so a job that repeats itself runs out of them.
// Where they conflict, the job has the benefit of the doubt for a limited number of attempts.
package progress

import (
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/watch"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Mark is how far one replica's attempts have come. It is stored after each of them.
type Mark struct {
	Version int `json:"version"`
	// Started is when the first attempt's command did.
	Started time.Time `json:"started"`
	// Reached holds the furthest of each count in the log, and Counters are the latest attempt's.
	Reached  map[string]Reach         `json:"reached,omitempty"`
	Counters map[string]watch.Counter `json:"counters,omitempty"`
	// Left is the lowest total that the main progress bar had.
	Left float64 `json:"left,omitempty"`
	// Series holds the furthest of each series of files, by its pattern.
	Series map[string]Series `json:"series,omitempty"`
	// Contents are the digests of the files that attempts ended with.
	Contents []string `json:"contents,omitempty"`
	// Doubted counts the attempts that had the benefit of the doubt since progress was last clear.
	Doubted int `json:"doubted,omitempty"`
	// Newest is the latest time at which any of the files was written, and Before is what it was until then.
	Newest int64 `json:"newest,omitempty"`
	Before int64 `json:"before,omitempty"`
}

// Evidence is what one attempt of a replica left.
type Evidence struct {
	Counters map[string]watch.Counter
	// Files are all that the job has written, in any attempt.
	Files []File
	// Left is what [Mark.Latest] returned as the attempt began. Read are those of them that it was seen
	// to read, and AllReadsSeen means that it read no other.
	Left, Read   []File
	AllReadsSeen bool
	// Working and Busy are what the functions of those names report.
	Working, Busy bool
}

// digested is how many of an attempt's newest files are compared by their content.
const digested = 64

// How many attempts in a row have the benefit of the doubt.
const (
	// likely is for signs that a job which gets further often shows, and one that does not seldom does.
	likely = 30
	// possible is for the reverse.
	possible = 3
)

// Advance judges an attempt, and moves the mark to where it ended.
func (m *Mark) Advance(e Evidence) job.Progress {
	files := withoutLogs(e.Files)
	written := newerThan(files, m.Newest)
	s := signs{Evidence: e, written: written, first: m.Newest == 0, log: m.advanceCounters(e.Counters), changed: m.advanceContents(written)}
	resumed := s.loaded() || !s.unread() && !s.log.startedOver
	s.names = m.advanceSeries(files, written, resumed || s.first, s.log.startedOver && s.unread())
	if len(written) > 0 {
		m.Before = m.Newest
		m.Newest = written[0].ModTime
	}
	progress := job.Progress{Signs: s.describe()}
	switch {
	case s.clear():
		m.Doubted = 0
		progress.Made = true
	case m.Doubted < s.benefit():
		m.Doubted++
		progress.Made = true
		progress.Assumed = true
	}
	return progress
}

// Latest returns the files of the last attempt that wrote any, newest first. A job that resumes reads one of them.
func (m *Mark) Latest(files []File) []File { return newerThan(withoutLogs(files), m.Before) }

func newerThan(files []File, modTime int64) []File {
	return slices.DeleteFunc(newestFirst(files), func(f File) bool { return f.ModTime <= modTime })
}

// advanceContents returns those of the files whose content no earlier attempt left under such a name.
func (m *Mark) advanceContents(written []File) (changed []File) {
	for _, file := range written[:min(len(written), digested)] {
		if digest := file.digest(); digest != "" && !slices.Contains(m.Contents, digest) {
			m.Contents = append(m.Contents, digest)
			changed = append(changed, file)
		}
	}
	return changed
}

// signs is all that is known of an attempt.
type signs struct {
	Evidence
	log              logSigns
	names            nameSigns
	written, changed []File
	// first means that no earlier attempt left a file.
	first bool
}

func (s *signs) loaded() bool { return len(s.Read) > 0 }

func (s *signs) unread() bool { return !s.loaded() && s.AllReadsSeen }

// skippedCheckpoint reports whether the job read something else, such as its history, and none of its checkpoints.
func (s *signs) skippedCheckpoint() bool {
	return s.AllReadsSeen && slices.ContainsFunc(s.Left, File.isCheckpoint) && !slices.ContainsFunc(s.Read, File.isCheckpoint)
}

// clear reports whether the signs leave no doubt that the job got further.
func (s *signs) clear() bool {
	switch {
	case s.log.beganLater, s.names.grown:
		return true
	case !s.log.startedOver && (s.names.kinds > 1 || s.first && s.names.kinds > 0):
		return true
	case len(s.changed) == 0 || s.unread() || s.skippedCheckpoint():
		return false
	}
	repeats := s.log.startedOver || s.log.barRepeats
	return s.loaded() && s.log.endedLater || s.Working && !repeats
}

// benefit returns for how many attempts in a row such signs pass for progress.
func (s *signs) benefit() int {
	changed := len(s.changed) > 0
	// A script that starts from zero overwrites its checkpoint too, but it never loads one.
	mayHaveLoaded := s.loaded() || !s.unread() && !s.log.startedOver
	switch {
	case changed && mayHaveLoaded && (s.Working || s.Busy && !s.log.stood):
		return likely
	case s.names.outputs > 1, s.names.outputs > 0 && !s.log.startedOver:
		return likely
	case s.log.stood && !s.Working && !s.Busy:
		return 0
	case changed && !s.unread():
		return possible
	case s.log.startedOver && s.names.anotherRun == "":
		return 0
	case s.names.anotherRun != "", s.names.kinds > 0:
		return possible
	case slices.ContainsFunc(s.changed, func(f File) bool { return f.Checkpoint }):
		// The job has said that it is a checkpoint, and another machine may be the one that reads it.
		return possible
	}
	return 0
}

// describe says what was seen, for the user who asks why the job was ended.
func (s *signs) describe() string {
	var seen []string
	switch {
	case s.loaded():
		seen = append(seen, "it read "+nameOne(s.Read))
	case s.unread():
		seen = append(seen, "it did not read "+nameOne(s.Left))
	}
	switch {
	case len(s.changed) > 0:
		seen = append(seen, "it wrote new content to "+nameOne(s.changed))
	case len(s.written) > 0:
		seen = append(seen, "it wrote "+nameOne(s.written)+" with the same content as before")
	default:
		seen = append(seen, "it saved nothing in its folder or $STINT_CHECKPOINT_DIR")
	}
	seen = append(seen, s.log.told)
	if len(s.written) > 0 && !s.unread() && !s.Working {
		seen = append(seen, "it showed no work in the second half of its time")
	}
	return strings.Join(seen, "; ")
}

// nameOne names the first checkpoint among the files, or else the first of them.
func nameOne(files []File) string {
	if len(files) == 0 {
		return "what it had left"
	}
	file := files[max(slices.IndexFunc(files, File.isCheckpoint), 0)]
	if file.Checkpoint {
		return "$STINT_CHECKPOINT_DIR/" + file.Name
	}
	return file.Name
}

func (f File) isCheckpoint() bool { return f.Checkpoint || jobdir.IsCheckpoint(f.Name) }
