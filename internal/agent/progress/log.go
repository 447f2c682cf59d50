package progress

import (
	"fmt"
	"maps"
	"slices"

	"github.com/stintml/stint/internal/agent/watch"
)

// logSigns is what an attempt's log shows beside the earlier ones.
type logSigns struct {
	// beganLater and endedLater mean that a count did so than in any earlier attempt.
	beganLater, endedLater bool
	// startedOver means that the steps ran again from where they did before, and barRepeats that the main bar did.
	startedOver, barRepeats bool
	// stood means that there are counts, and each stayed where the last attempt left it.
	stood bool
	// told is the same in words.
	told string
}

// Reach is the furthest that a count began and ended at.
type Reach struct {
	Began float64 `json:"began"`
	Ended float64 `json:"ended"`
}

// advanceCounters goes mainly by where an attempt began, since how far it came says nothing about what it kept.
func (m *Mark) advanceCounters(counters map[string]watch.Counter) logSigns {
	s := logSigns{stood: len(counters) > 0, told: "its log shows no step"}
	if m.Reached == nil {
		m.Reached = map[string]Reach{}
	}
	main := mainBar(counters)
	wentOn := false
	for _, name := range slices.Sorted(maps.Keys(counters)) {
		counter := counters[name]
		best, known := m.Reached[name]
		if !known {
			best = Reach{counter.Began, counter.Last}
		}
		m.Reached[name] = Reach{max(best.Began, counter.Began), max(best.Ended, counter.Last)}
		// A job in stages counts from zero in each, so only the attempt before this one shows a repeat.
		last, inLast := m.Counters[name]
		later := inLast && beginsLater(counter, last)
		wentOn = wentOn || later
		s.beganLater = s.beganLater || counter.Began > best.Began && (later || !counter.Bar)
		s.endedLater = s.endedLater || counter.Last > best.Ended
		s.stood = s.stood && inLast && !counter.Runs && counter.Last == last.Last
		switch {
		case !inLast || counter.Aside:
		case counter.Runs && counter.Bar:
			s.barRepeats = s.barRepeats || name == main
		case counter.Runs:
			s.startedOver = true
			s.told = fmt.Sprintf("its log counted from %s %.10g again", name, counter.First)
		case s.stood && !counter.Bar:
			s.told = fmt.Sprintf("its log stayed at %s %.10g", name, counter.Last)
		}
	}
	// A job may also put only what is left on its bar.
	if total := counters[main].Total; total > 0 && (m.Left == 0 || total < m.Left) {
		s.beganLater = s.beganLater || m.Left > 0
		m.Left = total
	}
	if len(counters) > 0 {
		m.Counters = counters
	}
	switch {
	case wentOn || s.beganLater:
		s.startedOver, s.barRepeats, s.stood = false, false, false
		s.told = "its log began later than the attempt before"
	case s.barRepeats && !s.startedOver:
		s.told = "its progress bar began again"
	case len(counters) > 0 && !s.startedOver && !s.stood:
		s.told = "its log began at no later step"
	}
	return s
}

func beginsLater(now, last watch.Counter) bool {
	if !now.Bar {
		return now.Began > last.Began
	}
	// A bar is drawn by the clock, so its first values differ a little from run to run.
	return unfinished(last) && now.Began > last.Began+max(last.Last-last.Began, 0)/4
}

func unfinished(bar watch.Counter) bool { return bar.Total == 0 || bar.Last < bar.Total }

// mainBar names the longest bar that the job was stopped in.
func mainBar(counters map[string]watch.Counter) (main string) {
	for name, counter := range counters {
		if counter.Bar && unfinished(counter) && (main == "" || counter.Total > counters[main].Total) {
			main = name
		}
	}
	return main
}
