// Package timespent works out where a job's time went, from its status alone.
package timespent

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/stintml/stint/internal/base/words"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/job"
)

// ledger walks through a job's life, and books each stretch of it once.
type ledger struct {
	job.TimeSpent
	status *job.Status
	// at is how far the walk has come, and end is where the job's life ends.
	at, end time.Time
	// gap means that it is not known what the job did from at until it next got nodes.
	gap bool
	// remarks are the notes on attempts, each once, and about lists the attempts that each is about.
	remarks []string
	about   map[string][]int
	// lastSave is the latest save that a restart found.
	lastSave string
	// wasted are the attempts for which the job was ended as making no progress.
	wasted []job.Attempt
}

// Of returns where the time of a job or trial went, up to now if it has not ended.
func Of(status *job.Status, now time.Time) *job.TimeSpent {
	l := &ledger{status: status, at: status.CreatedAt, end: now, about: map[string][]int{}}
	if status.State.Final() {
		l.end = *cmp.Or(status.FinishedAt, &status.CreatedAt)
	}
	attempts := status.Attempts
	l.wasted = retry.Wasted(status.Spec, attempts)
	if len(attempts) == 0 && status.StartedAt != nil && status.State != job.Starting {
		attempts = []job.Attempt{{Number: 1, State: status.State, Reason: status.Reason, StartedAt: status.StartedAt, FinishedAt: status.FinishedAt}}
	}
	if len(attempts) > 0 {
		// A node's clock may be behind the submitter's, which must not shorten the first attempt.
		l.at = earlier(l.at, *cmp.Or(attempts[0].Timing.PlacedAt, attempts[0].StartedAt, &l.at))
	}
	number := 0
	for i, attempt := range attempts {
		if attempt.Number > number+1 {
			l.remark(number+1, "there is no record")
			l.book(&l.Unknown, *cmp.Or(attempt.StartedAt, attempt.FinishedAt, &l.end), false)
		}
		number = attempt.Number
		l.bookAttempt(attempt, attempts[i+1:])
	}
	for _, text := range l.remarks {
		l.note("%s: %s", nameAttempts(l.about[text]), text)
	}
	if l.lastSave != "" {
		l.note("a run counts as kept up to its last save, such as %s", l.lastSave)
	}
	if status.State == job.Unknown && !l.gap {
		l.gap = true
		l.note("the job left no record of its end")
	}
	l.bookWait(l.end)
	if status.Unconfirmed != nil && !status.State.Final() {
		l.note("the job's state is not confirmed, and the figures assume that it is still %s", status.State)
	}
	if status.GPUs > 0 && status.Spec != nil && status.Spec.Nodes.Elastic() {
		l.note("the job can change size, and its GPU-hours assume %s throughout", words.Count(status.GPUs, "GPU"))
	}
	return finish(l.TimeSpent)
}

// book gives the time up to a moment to a part. held says that the job is known to have had its nodes.
func (l *ledger) book(part *job.TimePart, until time.Time, held bool) {
	if !until.After(l.at) {
		return
	}
	length := until.Sub(l.at)
	l.at = until
	part.Seconds += length.Seconds()
	if held {
		part.GPUHours += length.Hours() * float64(l.status.GPUs)
	}
}

func (l *ledger) bookWait(until time.Time) {
	if l.gap {
		l.book(&l.Unknown, until, false)
	} else {
		l.book(&l.Waiting, until, false)
	}
	l.gap = false
}

func (l *ledger) bookAttempt(attempt job.Attempt, later []job.Attempt) {
	placed := attempt.Timing.PlacedAt
	if placed == nil && attempt.StartedAt == nil && !attempt.State.Final() {
		return // its agents have yet to write anything
	}
	if placed == nil {
		l.gap = true
		l.remark(attempt.Number, "no record tells waiting from setting up")
	}
	l.bookWait(*cmp.Or(placed, attempt.StartedAt, attempt.FinishedAt, &l.at))

	end, seen := l.endOf(attempt, later)
	if ranCommand(attempt) {
		l.book(&l.SettingUp, *attempt.StartedAt, true)
		l.bookRun(attempt, later, end)
	} else {
		l.book(&l.SettingUp, end, true)
	}
	if !seen {
		l.gap = true
		l.remark(attempt.Number, "no agent saw the end, so the time after the last sign of life is not known")
	}
}

// endOf returns when an attempt ended. If no agent saw that, it returns the last time at which it is known to have run.
func (l *ledger) endOf(attempt job.Attempt, later []job.Attempt) (end time.Time, seen bool) {
	// Earlier releases recorded no sign of life.
	lostUnrecorded := attempt.Timing.PlacedAt == nil && attempt.Reason == job.ReasonLost
	switch {
	case !attempt.State.Final() && len(later) == 0:
		return l.end, true
	case attempt.FinishedAt != nil && attempt.Timing.LastSeenAt == nil && !lostUnrecorded:
		return *attempt.FinishedAt, true
	}
	end = *cmp.Or(attempt.Timing.LastSeenAt, attempt.StartedAt, &l.at)
	if next := nextToLook(later); next != nil && next.Number == attempt.Number+1 && next.Timing.Found.Time.After(end) {
		// A file server's clock may be ahead.
		end = earlier(next.Timing.Found.Time, *cmp.Or(next.Timing.PlacedAt, &end))
	}
	return end, false
}

// ranCommand reports whether an attempt got past its set-up. Schedulers also give a StartedAt to one that did not.
func ranCommand(attempt job.Attempt) bool {
	if attempt.StartedAt == nil || slices.Contains([]job.Reason{job.ReasonSetupFailed, job.ReasonStartTimeout, job.ReasonCannotStart}, attempt.Reason) {
		return false
	}
	return attempt.Timing.PlacedAt == nil || attempt.StartedAt.After(*attempt.Timing.PlacedAt)
}

// nextToLook returns the first of the attempts that looked for a save, or nil.
func nextToLook(attempts []job.Attempt) *job.Attempt {
	for i := range attempts {
		if attempts[i].Timing.Found != nil {
			return &attempts[i]
		}
	}
	return nil
}

// bookRun splits the time that an attempt's command ran at the last save that the next attempt went on from.
func (l *ledger) bookRun(attempt job.Attempt, later []job.Attempt, end time.Time) {
	if slices.ContainsFunc(l.wasted, func(a job.Attempt) bool { return a.Number == attempt.Number }) {
		l.remark(attempt.Number, "the job got no further, so the whole run counts as lost")
		l.book(&l.Lost, end, true)
		return
	}
	next := nextToLook(later)
	if next == nil && slices.ContainsFunc(later, ranCommand) {
		l.remark(attempt.Number, "no record tells how much of the run was kept")
		l.book(&l.Unknown, end, true)
		return
	}
	if next == nil {
		l.book(&l.Running, end, true)
		return
	}
	save := *next.Timing.Found
	// stint does not see what a job reads in the user's own folder.
	again := countsAgain(attempt, *next) && !clearProgress(*next) && (l.status.Spec == nil || !l.status.Spec.InPlace)
	if again {
		save = *cmp.Or(next.Timing.Loaded, &job.Save{})
	}
	saved := save.Time.After(*cmp.Or(attempt.Timing.PlacedAt, attempt.StartedAt))
	l.book(&l.Running, earlier(save.Time, end), true)
	switch {
	case again && !saved:
		l.remark(attempt.Number, "the next attempt went over the same steps and was not seen to load a save of this one, so the whole run counts as lost")
	case !again && l.maySaveElsewhere(attempt, *next):
		l.remark(attempt.Number, "the job may save where stint does not look, so it is not known how much of the run was kept")
		l.book(&l.Unknown, end, true)
		return
	case saved:
		l.lastSave = save.Path
	default:
		l.remark(attempt.Number, "nothing was saved for the next attempt in the job's folder or $STINT_CHECKPOINT_DIR, so the whole run counts as lost")
	}
	l.book(&l.Lost, end, true)
}

func clearProgress(attempt job.Attempt) bool {
	return attempt.Progress.Made && !attempt.Progress.Assumed
}

// countsAgain reports whether the next attempt's curves begin no later than the attempt's own did.
func countsAgain(attempt, next job.Attempt) bool {
	before, after := attempt.Timing, next.Timing
	return before.LastStep > before.FirstStep && after.LastStep > after.FirstStep && after.FirstStep <= before.FirstStep
}

// maySaveElsewhere reports whether there is reason to think that the next attempt resumed from a file that it was not given by stint.
func (l *ledger) maySaveElsewhere(attempt, next job.Attempt) bool {
	if jobdir.IsCheckpoint(next.Timing.Found.Path) {
		return false
	}
	spec := cmp.Or(l.status.Spec, &job.Spec{})
	wentOn := next.Timing.FirstStep > max(attempt.Timing.FirstStep, 1) || next.Timing.Found.Path == "" && clearProgress(next)
	return wentOn || spec.InPlace || spec.Sbatch != nil
}

func (l *ledger) note(format string, args ...any) {
	l.Notes = append(l.Notes, fmt.Sprintf(format, args...))
}

func (l *ledger) remark(attempt int, text string) {
	if l.about[text] == nil {
		l.remarks = append(l.remarks, text)
	}
	l.about[text] = append(l.about[text], attempt)
}

func nameAttempts(numbers []int) string {
	switch len(numbers) {
	case 1:
		return fmt.Sprintf("attempt %d", numbers[0])
	case 2:
		return fmt.Sprintf("attempts %d and %d", numbers[0], numbers[1])
	case 3:
		return fmt.Sprintf("attempts %d, %d and %d", numbers[0], numbers[1], numbers[2])
	}
	return fmt.Sprintf("attempts %d, %d and %d more", numbers[0], numbers[1], len(numbers)-2)
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
