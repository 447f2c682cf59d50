package slurm

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/stintml/stint/job"
)

// snapshot is one answer of squeue.
type snapshot struct {
	asked, answered time.Time
	rows            map[[2]string]*row
	// byJob holds the rows of each job or sweep.
	byJob map[string][]*row
	err   error
}

// rowOf returns the row of a job or trial, or nil. Another job of Slurm's may bear the same ID of ours.
// Without slurmID, which a submit that was killed did not record, any that Slurm may still run will do.
func (s *snapshot) rowOf(id, slurmID string) *row {
	top, _, _ := job.SplitTrialID(id)
	if slurmID == "" {
		if i := slices.IndexFunc(s.byJob[top], (*row).active); i >= 0 {
			slurmID = s.byJob[top][i].slurmID
		}
	}
	r := s.rows[[2]string{id, slurmID}]
	// The waiting tasks of an array share one row, which loses their numbers when they are cancelled.
	if shared := s.rows[[2]string{top, slurmID}]; r == nil && shared != nil && !shared.active() {
		return shared
	}
	return r
}

// queue shares one squeue call, for all the user's jobs, between everything that this process follows.
type queue struct {
	list func(context.Context) ([]row, error)

	mu     sync.Mutex
	latest *snapshot
	call   *call
	// stirred is when this process last changed a job. What was asked before then is stale.
	stirred time.Time
	// busySince is when it last submitted or changed one, from which polling slows down.
	busySince time.Time
	// expected holds the jobs submitted since the latest snapshot, which saves a call for each.
	expected map[string]expectation
}

type expectation struct {
	row
	since time.Time
}

func newQueue(list func(context.Context) ([]row, error)) *queue {
	return &queue{list: list, busySince: time.Now(), expected: map[string]expectation{}}
}

// due returns the last moment at which a new answer fell due. Those moments are the
// same however many jobs are followed, and lie further apart as time passes.
func (q *queue) due() time.Time {
	const first, longest = 2 * time.Second, 30 * time.Second
	q.mu.Lock()
	defer q.mu.Unlock()
	elapsed := time.Since(q.busySince)
	if elapsed < first {
		return q.busySince.Add(-first)
	}
	step := first
	for step*2 <= elapsed && step < longest {
		step = min(step*2, longest)
	}
	return q.busySince.Add(elapsed.Truncate(step))
}

func (q *queue) stir() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stirred = time.Now()
	q.busySince = time.Now()
	clear(q.expected)
}

func (q *queue) expect(id string, r row) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.expected[id], q.busySince = expectation{r, time.Now()}, time.Now()
}

// justSubmitted returns the row to assume for a job that was submitted after the given time, or nil.
func (q *queue) justSubmitted(id string, after time.Time) *row {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e, ok := q.expected[id]; ok && e.since.After(after) {
		return &e.row
	}
	return nil
}

// answerPatience is how long a look at jobs waits for squeue, which itself takes 9 seconds or more to give up.
const answerPatience = 5 * time.Second

// call is a squeue that is under way. It outlives those who wait for it, so that a slow answer serves the next look.
type call struct {
	asked time.Time
	done  chan struct{}
	stop  context.CancelFunc
	// answer is set once done is closed.
	answer *snapshot
}

// since returns a snapshot that was asked for after the given time. Its err is set if the controller is away or,
// unless the caller is patient, if it is slow.
func (q *queue) since(ctx context.Context, after time.Time, patient bool) (*snapshot, error) {
	for {
		s, c := q.latestOrCall(ctx, after, patient)
		if s != nil {
			return s, nil
		}
		var late <-chan time.Time
		if !patient {
			late = time.After(time.Until(c.asked.Add(answerPatience)))
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-late:
			silence := job.Errorf(job.ErrUnavailable, "unable to contact the Slurm controller: squeue gave no answer in %s", answerPatience)
			return &snapshot{asked: c.asked, err: silence}, nil
		case <-c.done:
		}
		if err := c.answer.err; err != nil && !errors.Is(err, job.ErrUnavailable) {
			return nil, err
		}
	}
}

// latestOrCall returns the latest snapshot if it will do, and otherwise the call to wait for.
func (q *queue) latestOrCall(ctx context.Context, after time.Time, patient bool) (*snapshot, *call) {
	// A controller that does not answer is left alone for a while.
	const rest = 10 * time.Second
	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.latest
	if s != nil && s.asked.After(q.stirred) && (s.err == nil && !s.asked.Before(after) || s.err != nil && time.Since(s.answered) < rest) {
		return s, nil
	}
	if q.call == nil {
		ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
		q.call = &call{asked: time.Now(), done: make(chan struct{}), stop: stop}
		go q.ask(ctx, q.call)
	}
	// A job that is followed through an outage does not wait again for each call.
	if !patient && s != nil && s.err != nil && q.call.asked.Sub(s.answered) < 2*rest {
		return s, nil
	}
	return nil, q.call
}

func (q *queue) ask(ctx context.Context, c *call) {
	defer close(c.done)
	defer c.stop()
	rows, err := q.list(ctx)
	s := &snapshot{asked: c.asked, answered: time.Now(), rows: map[[2]string]*row{}, byJob: map[string][]*row{}, err: err}
	for i, r := range rows {
		rows[i].seen = s.asked
		s.rows[[2]string{r.id, r.slurmID}] = &rows[i]
		s.byJob[r.top] = append(s.byJob[r.top], &rows[i])
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	c.answer = s
	q.call = nil
	if err != nil && !errors.Is(err, job.ErrUnavailable) {
		return
	}
	q.latest = s
	for id, e := range q.expected {
		if e.since.Before(s.asked) {
			delete(q.expected, id)
		}
	}
}

// close ends a call that is under way, so that no squeue outlives stint.
func (q *queue) close() {
	q.mu.Lock()
	c := q.call
	q.mu.Unlock()
	if c != nil {
		c.stop()
		<-c.done
	}
}

// backendID names a job, or one task of an array, to Slurm's commands.
func backendID(id, slurmID string) string {
	if _, trial, ok := job.SplitTrialID(id); ok && slurmID != "" {
		return slurmID + "_" + strconv.Itoa(trial)
	}
	return slurmID
}
