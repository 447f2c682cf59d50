package cli

import (
	"context"
	"sync"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

// waitReporter says why a job waits, whenever that changes.
type waitReporter struct {
	changes chan *job.Status
	cancel  context.CancelFunc
	done    sync.WaitGroup
}

func newWaitReporter(ctx context.Context, a *app, j *stint.Job) *waitReporter {
	ctx, cancel := context.WithCancel(ctx)
	r := &waitReporter{changes: make(chan *job.Status, 1), cancel: cancel}
	r.done.Go(func() { r.run(ctx, a, j) })
	return r
}

func (r *waitReporter) observe(status *job.Status) {
	select {
	case <-r.changes:
	default:
	}
	r.changes <- status
}

func (r *waitReporter) stop() {
	r.cancel()
	r.done.Wait()
}

func (r *waitReporter) run(ctx context.Context, a *app, j *stint.Job) {
	// Most jobs start within this time, and a message about their wait would be noise.
	const settle = 700 * time.Millisecond
	pauses := backoff.Pauses{First: settle, Longest: time.Minute}
	var recheck <-chan time.Time
	var said string
	begun := false
	for {
		select {
		case <-ctx.Done():
			return
		case status := <-r.changes:
			begun = status.Sweep != nil && status.StartedAt != nil
			recheck = nil
			if status.State != job.Running && !status.State.Final() {
				pauses.Reset()
				recheck = time.After(pauses.Next())
			} else if said != "" && status.State == job.Running {
				said = ""
				a.sayf("%s is running", j.ID())
			}
		case <-recheck:
			// A place in a queue changes without the job's own status changing.
			pause := pauses.Next()
			recheck = time.After(pause)
			why, err := j.Why(ctx)
			if err != nil || why.State == job.Running || why.State.Final() {
				continue
			}
			// Every start takes a moment, and a sweep with --max-parallel pauses between its trials.
			justStarting := why.State == job.Starting && pause <= 4*settle
			expected := begun || justStarting
			if routine(why) && expected {
				continue
			}
			if line := waitingLine(why); line != said && line != "" {
				said = line
				a.say(line)
			}
		}
	}
}

// routine reports whether nothing is in a waiting job's way but the usual steps.
func routine(why *stint.Explanation) bool {
	return len(why.Causes) == 0 || why.Causes[0].Reason == job.ReasonStarting || why.Causes[0].Reason == job.ReasonMaxParallel
}

func waitingLine(why *stint.Explanation) string {
	line := why.ID + " is " + string(why.State)
	switch {
	case len(why.Causes) > 0:
		cause := why.Causes[0]
		line += ": " + cause.Message
		needsUser := cause.Permanent || why.State == job.Held
		if cause.Fix != "" && needsUser {
			line += "; " + cause.Fix
		}
	case why.Message != "":
		line += ": " + why.Message
	case why.State == job.Starting:
		return ""
	}
	return line
}
