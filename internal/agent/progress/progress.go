// Package progress judges whether an attempt took a job further, for a job that runs until it is done.
//
// Nothing tells stint where a project keeps its state, so it goes by three signs: the steps in the log,
// the names and content of the files that the job wrote, and whether the job read what it had left.
// Each is compared with the best of all earlier attempts, so a job that repeats itself runs out of them.
package progress

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/stintml/stint/internal/agent/watch"
	"github.com/stintml/stint/internal/protocol/jobdir"
)

// Mark is how far one replica's attempts have come. It is stored after each of them.
type Mark struct {
	Version int `json:"version"`
	// Started is when the first attempt's command did.
	Started time.Time `json:"started"`
	// Began holds, for each counter in the log, the furthest that an attempt began at. LastBegan is the latest attempt's.
	Began     map[string]float64 `json:"began,omitempty"`
	LastBegan map[string]float64 `json:"lastBegan,omitempty"`
	// Series holds the furthest of each series of files, by its pattern.
	Series map[string]Series `json:"series,omitempty"`
	// Contents are the digests of the files that attempts ended with.
	Contents []string `json:"contents,omitempty"`
	// Unread counts the attempts in a row that opened nothing of what was left for them.
	Unread int `json:"unread,omitempty"`
	// Newest is the latest time at which any of the files was written, and Before is what it was until then.
	Newest int64 `json:"newest,omitempty"`
	Before int64 `json:"before,omitempty"`
}

// Evidence is what one attempt of a replica left.
type Evidence struct {
	Counters map[string]watch.Counter
	// Files are all that the job has written, in any attempt.
	Files []File
	// Unread means that the attempt is known to have opened none of [Mark.Latest].
	Unread bool
}

// digested is how many of an attempt's newest files are compared by their content.
const digested = 64

// trustedUnread is for how many attempts a new file in the checkpoint folder counts although none is seen to be loaded.
// The job has said that it is a checkpoint, and another machine may be the one that reads it.
const trustedUnread = 4

// Advance reports whether an attempt made progress, and moves the mark to where it ended.
func (m *Mark) Advance(e Evidence) bool {
	further, startedOver := m.advanceCounters(e.Counters)
	files := withoutLogs(e.Files)
	grown, begun := m.advanceSeries(files, startedOver && e.Unread)
	m.Unread++
	if !e.Unread {
		m.Unread = 0
	}
	changed := false
	written := newerThan(files, m.Newest)
	for _, file := range written[:min(len(written), digested)] {
		digest := file.digest()
		if digest == "" || slices.Contains(m.Contents, digest) {
			continue
		}
		m.Contents = append(m.Contents, digest)
		// A script that starts from zero overwrites its checkpoint too, but it never loads one.
		changed = changed || !e.Unread || file.Checkpoint && m.Unread <= trustedUnread
	}
	if len(written) > 0 {
		m.Before = m.Newest
		m.Newest = written[0].ModTime
	}
	return further || grown || !startedOver && (begun || changed)
}

// Latest returns the files of the last attempt that wrote any, newest first. A job that resumes reads one of them.
func (m *Mark) Latest(files []File) []File { return newerThan(withoutLogs(files), m.Before) }

func newerThan(files []File, modTime int64) []File {
	files = slices.DeleteFunc(slices.Clone(files), func(f File) bool { return f.ModTime <= modTime })
	slices.SortFunc(files, func(a, b File) int { return cmp.Compare(b.ModTime, a.ModTime) })
	return files
}

// advanceCounters goes by where an attempt began, since how far it came says nothing about what it kept.
func (m *Mark) advanceCounters(counters map[string]watch.Counter) (further, startedOver bool) {
	began := map[string]float64{}
	furthest := map[string]float64{}
	maps.Copy(furthest, m.Began)
	wentOn := false
	for name, counter := range counters {
		began[name] = counter.Began
		if best, known := furthest[name]; !known || counter.Began > best {
			further = further || known
			furthest[name] = counter.Began
		}
		// A job in stages counts from zero in each, so only the attempt before this one shows a repeat.
		if last, known := m.LastBegan[name]; known {
			wentOn = wentOn || counter.Began > last
			startedOver = startedOver || counter.Runs
		}
	}
	m.Began = furthest
	if len(began) > 0 {
		m.LastBegan = began
	}
	return further, startedOver && !wentOn
}

// advanceSeries reports whether a series of files has grown, and whether one has begun.
// An attempt that began from zero may reach a later step by being faster, so its steps do not count.
func (m *Mark) advanceSeries(files []File, fromZero bool) (grown, begun bool) {
	if m.Series == nil {
		m.Series = map[string]Series{}
	}
	for pattern, now := range seriesOf(files) {
		before, known := m.Series[pattern]
		higher := slices.Compare(now.Highest, before.Highest) > 0
		further := higher
		if fromZero {
			further = slices.Compare(beforeSteps(pattern, now.Highest), beforeSteps(pattern, before.Highest)) > 0
		}
		// Outputs may come in any order, but a checkpoint of an earlier step is no gain.
		more := now.Count > before.Count && !jobdir.IsCheckpoint(pattern)
		grown = grown || known && (further || more)
		begun = begun || !known
		if !higher {
			now.Highest = before.Highest
		}
		m.Series[pattern] = Series{Count: max(now.Count, before.Count), Highest: now.Highest}
	}
	return grown, begun
}
