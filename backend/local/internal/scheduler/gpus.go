package scheduler

import (
	"cmp"
	"context"
	"log"
	"slices"
	"time"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
)

// The GPUs are looked at before one is handed out. That is done in the background, since a driver may hang.

const (
	// lookPoll is how often to look while other programs or a fault hold a job up. No event tells of their end.
	lookPoll = 2 * time.Second
	// lookPatience is how long a job that waits for a look keeps its slot from the jobs behind it.
	lookPatience = 3 * time.Second
	// freeingTime is how long the driver is given to free the memory of a job that has just ended.
	freeingTime = time.Second
)

// gpuWatch is what the scheduler knows of the GPUs.
type gpuWatch struct {
	// others is the result of the look that ended at lookedAt.
	others   machine.Others
	lookedAt time.Time
	// news is the machine as that look found it, until a pass has stored it.
	news *machine.Machine
	// lookingSince is zero unless a look is under way.
	lookingSince time.Time
}

func (w *gpuWatch) storeNews(tx *jobdb.Tx) {
	if w.news == nil {
		return
	}
	if stored := tx.Machine(); stored.Source == w.news.Source && !slices.Equal(stored.Found, w.news.Found) {
		stored.Found = w.news.Found
		tx.SetMachine(stored)
	}
}

// decideWithGPUs asks the policy. GPUs are handed out only in the pass that follows a look, so it may ask for one instead.
func (s *scheduler) decideWithGPUs(q *jobdb.Queue) (_ policy.Decision, needsLook bool) {
	w := &s.gpus
	if !q.Machine.Watched() {
		return policy.Decide(q.State), false
	}
	// Until a look is overdue, the jobs that wait for it keep their place.
	overdue := !w.lookingSince.IsZero() && time.Since(w.lookingSince) >= lookPatience
	q.Foreign = w.others.Taken()
	if overdue {
		q.Foreign = q.GPUs
	}
	decision := policy.Decide(q.State)
	wantsGPUs := func(j *policy.Job) bool { return len(j.GPUs) > 0 }
	startsOnGPUs := func(start policy.Start) bool { return wantsGPUs(start.Job) }
	unheld := (q.GPUs | q.Machine.Faulty()) &^ q.HeldGPUs()
	if overdue || unheld == 0 || !slices.ContainsFunc(q.Waiting, wantsGPUs) {
		return decision, false
	}
	if w.news == nil && (len(decision.Preemptions) > 0 || slices.ContainsFunc(decision.Starts, startsOnGPUs)) {
		s.lookAgainAt(cmp.Or(w.lookingSince, time.Now()).Add(lookPatience))
		return policy.Decision{Starts: slices.DeleteFunc(decision.Starts, startsOnGPUs)}, true
	}
	if unheld&(q.Foreign|q.Machine.Faulty()) == 0 {
		return decision, false
	}
	due := w.lookedAt.Add(lookPoll)
	if time.Now().Before(due) {
		s.lookAgainAt(due)
		return decision, false
	}
	return decision, true
}

// lookAtGPUs starts a look, unless one is under way.
func (s *scheduler) lookAtGPUs(ctx context.Context, q *jobdb.Queue) {
	if !s.gpus.lookingSince.IsZero() {
		return
	}
	s.gpus.lookingSince = time.Now()
	m := q.Machine
	held := q.HeldGPUs()
	known := s.gpus.others.Unlisted
	s.spawn(func() func() {
		others := m.Look(ctx, held)
		// To take that memory for a stranger's could preempt a second job for nothing.
		if others.Unlisted&^known != 0 {
			select {
			case <-time.After(freeingTime):
				others = m.Look(ctx, held)
			case <-ctx.Done():
			}
		}
		return func() {
			if others.Err != nil && s.gpus.others.Err == nil {
				log.Print(others.Err)
			}
			s.gpus = gpuWatch{others: others, lookedAt: time.Now(), news: &m}
		}
	})
}
