package timespent

import (
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/job"
)

var submitted = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// at returns a moment so many hours after the submit.
func at(hours float64) *time.Time {
	return new(submitted.Add(time.Duration(hours * float64(time.Hour))))
}

// ran returns an ended attempt with the times at which it was placed, started and finished.
func ran(number int, placed, started, finished float64, changes ...func(*job.Attempt)) job.Attempt {
	attempt := job.Attempt{Number: number, State: job.Failed, Reason: job.ReasonError, StartedAt: at(started), FinishedAt: at(finished)}
	attempt.Timing.PlacedAt = at(placed)
	for _, change := range changes {
		change(&attempt)
	}
	return attempt
}

func found(path string, hours float64) func(*job.Attempt) {
	return func(a *job.Attempt) { a.Timing.Found = &job.Save{Path: path, Time: *at(hours)} }
}

func fromStep(step float64) func(*job.Attempt) {
	return func(a *job.Attempt) { a.Timing.FirstStep = step }
}

func steps(first, last float64) func(*job.Attempt) {
	return func(a *job.Attempt) {
		a.Timing.FirstStep = first
		a.Timing.LastStep = last
	}
}

func loaded(path string, hours float64) func(*job.Attempt) {
	return func(a *job.Attempt) { a.Timing.Loaded = &job.Save{Path: path, Time: *at(hours)} }
}

func lastSeen(hours float64) func(*job.Attempt) {
	return func(a *job.Attempt) { a.Timing.LastSeenAt = at(hours) }
}

func foundNothing(a *job.Attempt) { a.Timing.Found = &job.Save{} }

func unrecorded(a *job.Attempt) { a.Timing = job.Timing{} }

func neverStarted(a *job.Attempt) { a.StartedAt = nil }

func live(a *job.Attempt) {
	a.State = job.Running
	a.FinishedAt = nil
}

func ended(attempts ...job.Attempt) job.Status {
	return job.Status{State: job.Failed, Attempts: attempts, FinishedAt: attempts[len(attempts)-1].FinishedAt}
}

func notEnded(state job.State, attempts ...job.Attempt) job.Status {
	return job.Status{State: state, Attempts: attempts}
}

func TestOf(t *testing.T) {
	inPlace := ended(ran(1, 0, 1, 5), ran(2, 5, 6, 8, foundNothing))
	inPlace.Spec = &job.Spec{InPlace: true}
	stalled := job.Status{State: job.Failed, Spec: &job.Spec{UntilDone: true}, FinishedAt: at(10)}
	for i, progress := range []job.Progress{{Made: true}, {Made: true, Assumed: true}, {}, {}, {}} {
		start := float64(2 * i)
		attempt := ran(i+1, start, start+1, start+2, found("m.pt", start))
		attempt.Reason = job.ReasonTimedOut
		attempt.Progress = progress
		stalled.Attempts = append(stalled.Attempts, attempt)
	}
	// restarted is a job whose first attempt ran from step 0 to 70, and saved at hour 4 of 5.
	restarted := func(save string, next ...func(*job.Attempt)) job.Status {
		return ended(ran(1, 0, 1, 5, steps(0, 70)), ran(2, 5, 6, 8, append(next, found(save, 4))...))
	}
	for name, c := range map[string]struct {
		status job.Status
		// hours are waiting, setting up, running, lost and unknown. held is those with nodes. It is now hour 20.
		hours [5]float64
		held  float64
		note  string
	}{
		"queued":                   {notEnded(job.Queued), [5]float64{20}, 0, ""},
		"cancelled in the queue":   {job.Status{State: job.Cancelled, FinishedAt: at(3)}, [5]float64{3}, 0, ""},
		"setting up":               {notEnded(job.Starting, ran(1, 2, 0, 0, live, neverStarted)), [5]float64{2, 18}, 18, ""},
		"running":                  {notEnded(job.Running, ran(1, 2, 3, 0, live)), [5]float64{2, 1, 17}, 18, ""},
		"a failure is not lost":    {ended(ran(1, 2, 3, 7)), [5]float64{2, 1, 4}, 5, ""},
		"waiting for a retry":      {notEnded(job.Queued, ran(1, 2, 3, 7)), [5]float64{15, 1, 4}, 5, ""},
		"set-up failed":            {ended(ran(1, 2, 1.5, 4)), [5]float64{2, 2}, 2, ""},
		"the node's clock is slow": {ended(ran(1, -2, -1, 3)), [5]float64{0, 1, 4}, 5, ""},
		"resumed":                  {ended(ran(1, 1, 2, 10), ran(2, 12, 13, 15, found("out/last.ckpt", 7))), [5]float64{3, 2, 7, 3}, 12, "out/last.ckpt"},
		"started over":             {ended(ran(1, 1, 2, 10), ran(2, 12, 13, 15, foundNothing)), [5]float64{3, 2, 2, 8}, 12, "attempt 1: nothing was saved"},
		"saved only at first": {
			ended(ran(1, 0, 1, 4), ran(2, 4, 5, 7, found("m.pt", 3), fromStep(50)), ran(3, 7, 8, 9, found("m.pt", 3), fromStep(50))),
			[5]float64{0, 3, 3, 3}, 9, "attempt 2: nothing was saved",
		},
		"an attempt between never looked": {
			ended(ran(1, 0, 1, 4), ran(2, 4, 0, 5, neverStarted), ran(3, 6, 7, 9, found("m.pt", 3))), [5]float64{1, 3, 4, 1}, 8, "m.pt",
		},
		"its steps went on with no save in sight": {
			ended(ran(1, 0, 1, 5, fromStep(10)), ran(2, 5, 6, 8, found("args.json", 1), fromStep(900))), [5]float64{0, 2, 2, 0, 4}, 8, "where stint does not look",
		},
		"saves and never loads":       {restarted("m.pt", steps(0, 70)), [5]float64{0, 2, 2, 4}, 8, "the same steps"},
		"leaves only a heartbeat":     {restarted("status.json", steps(0, 20)), [5]float64{0, 2, 2, 4}, 8, "the same steps"},
		"loads only its cache":        {restarted("m.pt", steps(0, 20), loaded("tokens.bin", 1.5)), [5]float64{0, 2, 2.5, 3.5}, 8, "tokens.bin"},
		"loads, and counts from zero": {restarted("m.pt", steps(0, 20), loaded("m.pt", 4)), [5]float64{0, 2, 5, 1}, 8, "m.pt"},
		"got further with no save in sight": {
			ended(ran(1, 0, 1, 5), ran(2, 5, 6, 8, foundNothing, func(a *job.Attempt) { a.Progress.Made = true })), [5]float64{0, 2, 2, 0, 4}, 8, "where stint does not look",
		},
		"counts on":             {restarted("m.pt", steps(60, 90)), [5]float64{0, 2, 5, 1}, 8, "m.pt"},
		"ended for no progress": {stalled, [5]float64{0, 5, 1, 4}, 10, "attempts 2, 3 and 2 more: the job got no further"},
		"in place":              {inPlace, [5]float64{0, 2, 2, 0, 4}, 8, "where stint does not look"},
		"killed": {
			ended(ran(1, 0, 1, 12, lastSeen(8)), ran(2, 12, 13, 15, found("m.pt", 6))), [5]float64{0, 2, 7, 2, 4}, 11, "no agent saw the end",
		},
		"killed just after a save": {
			ended(ran(1, 0, 1, 12, lastSeen(8)), ran(2, 12, 13, 15, found("m.pt", 9))), [5]float64{0, 2, 10, 0, 3}, 12, "no agent saw the end",
		},
		"killed for good": {ended(ran(1, 0, 1, 12, lastSeen(8))), [5]float64{0, 1, 7, 0, 4}, 8, "no agent saw the end"},
		"old records": {
			ended(ran(1, 0, 2, 5, unrecorded), ran(2, 0, 6, 10, unrecorded)), [5]float64{0, 0, 4, 0, 6}, 7, "attempts 1 and 2: no record tells waiting",
		},
		"an attempt is missing": {ended(ran(2, 5, 6, 8, foundNothing)), [5]float64{0, 0, 2, 0, 6}, 2, "attempt 1: there is no record"},
		"no agent":              {job.Status{State: job.Succeeded, StartedAt: at(1), FinishedAt: at(4)}, [5]float64{0, 0, 3, 0, 1}, 3, "no record tells waiting"},
		"forgotten":             {job.Status{State: job.Unknown, FinishedAt: at(4)}, [5]float64{0, 0, 0, 0, 4}, 0, "no record of its end"},
	} {
		t.Run(name, func(t *testing.T) {
			c.status.CreatedAt = submitted
			c.status.GPUs = 4
			spent := Of(&c.status, *at(20))
			var hours [5]float64
			total := 0.0
			for i, part := range parts(spent) {
				hours[i] = part.Seconds / 3600
				total += part.Seconds
			}
			if hours != c.hours || spent.Total != (job.TimePart{Seconds: total, GPUHours: 4 * c.held}) {
				t.Errorf("got hours %v and total %+v, want %v and %v GPU-hours", hours, spent.Total, c.hours, 4*c.held)
			}
			if notes := strings.Join(spent.Notes, "\n"); !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
				t.Errorf("got notes %q, want %q", notes, c.note)
			}
		})
	}
}

func TestOfSweep(t *testing.T) {
	trials := []job.Status{ended(ran(1, 1, 2, 5)), notEnded(job.Queued), ended(ran(1, 0, 1, 4, lastSeen(3)))}
	for i := range trials {
		trials[i].ID = job.TrialID("s", i)
		trials[i].CreatedAt = submitted
		trials[i].GPUs = 2
	}
	spent := OfSweep(trials, *at(10))
	if want := (job.TimePart{Seconds: 19 * 3600, GPUHours: 14}); spent.Total != want || spent.Waiting.Seconds != 11*3600 {
		t.Errorf("got %+v, want a total of %+v", spent, want)
	}
	if len(spent.Notes) != 1 || !strings.Contains(spent.Notes[0], "1 of 3 trials: `stint get s.2`") {
		t.Errorf("got notes %q", spent.Notes)
	}
}
