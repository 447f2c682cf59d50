package slurm

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/job"
)

// row is what squeue says of one of stint's jobs or trials.
type row struct {
	// id is the trial's, in a sweep, and top the sweep's.
	id, top string
	// slurmID is the array's, in a sweep, and stepID the number that srun takes.
	slurmID, stepID string
	state, reason   string
	partition       string
	held            bool
	nice, restarts  int
	// waitStatus is the batch script's, as wait(2) gives it.
	waitStatus int
	start, end time.Time
	// seen is when squeue was asked.
	seen time.Time
}

// active reports whether Slurm may still run the job. States that are new to us count as active.
func (r *row) active() bool {
	switch r.state {
	case "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY":
		return false
	}
	return true
}

// rowFormat reads the same on every release, which --json does not. The reason may hold anything, so it is last.
const rowFormat = "Comment:|,ArrayJobID:|,ArrayTaskID:|,JobID:|,State:|,Partition:|,PriorityLong:|,Nice:|,RestartCnt:|,exit_code:|,StartTime:|,EndTime:|,HetJobOffset:|,Reason:"

func parseRows(out string) []row {
	var rows []row
	for f := range table(out, strings.Count(rowFormat, ",")+1) {
		top, ours := strings.CutPrefix(f[0], commentPrefix)
		// The first component of a heterogeneous job stands for all.
		if !ours || !job.ValidID(top) || !isNumber(f[1]) || number(f[12]) > 0 {
			continue
		}
		r := row{id: top, top: top, slurmID: f[1], stepID: f[3], state: f[4], partition: f[5], nice: number(f[7]), restarts: number(f[8]),
			waitStatus: number(f[9]), start: unixTime(f[10]), end: unixTime(f[11]), reason: f[13]}
		if isNumber(f[2]) {
			r.id = job.TrialID(top, number(f[2]))
		}
		r.held = f[6] == "0" && (r.state == "PENDING" || r.state == "REQUEUE_HOLD" || r.state == "SPECIAL_EXIT" || r.state == "RESV_DEL_HOLD")
		if r.reason == "None" {
			r.reason = ""
		}
		rows = append(rows, r)
	}
	return rows
}

func (c *cluster) listOwnJobsOnce(ctx context.Context, at *login) ([]row, error) {
	out, err := c.runOnce(ctx, at, []string{"squeue", "--noheader", "--all", "--array", "--states=all", "--user=" + at.uid, "--Format=" + rowFormat})
	return parseRows(out), err
}

func (c *cluster) listOwnJobs(ctx context.Context) ([]row, error) {
	return fetch(ctx, c, func(at *login) ([]row, error) { return c.listOwnJobsOnce(ctx, at) })
}

// snapshot is one answer of squeue.
type snapshot struct {
	asked, answered time.Time
	rows            map[[2]string]*row
	err             error
}

// find returns the row of a job or trial, or nil. Another job of Slurm's may bear the same ID of ours.
func (s *snapshot) find(id, slurmID string) *row { return s.rows[[2]string{id, slurmID}] }

// queue shares one squeue call, for all the user's jobs, between everything that this process follows.
type queue struct {
	list func(context.Context) ([]row, error)
	turn turn

	mu     sync.Mutex
	latest *snapshot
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
	return &queue{list: list, turn: make(turn, 1), busySince: time.Now(), expected: map[string]expectation{}}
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
	q.stirred, q.busySince = time.Now(), time.Now()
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

// since returns a snapshot that was asked for after the given time.
func (q *queue) since(ctx context.Context, after time.Time) (*snapshot, error) {
	// A controller that does not answer is left alone for a while.
	const rest = 10 * time.Second
	if err := q.turn.take(ctx); err != nil {
		return nil, err
	}
	defer q.turn.give()
	q.mu.Lock()
	s, stirred := q.latest, q.stirred
	q.mu.Unlock()
	if s != nil && s.asked.After(stirred) && (s.err == nil && !s.asked.Before(after) || s.err != nil && time.Since(s.answered) < rest) {
		return s, s.err
	}
	s = &snapshot{asked: time.Now(), rows: map[[2]string]*row{}}
	rows, err := q.list(ctx)
	if err != nil && !errors.Is(err, job.ErrUnavailable) {
		return nil, err
	}
	for i, r := range rows {
		rows[i].seen = s.asked
		s.rows[[2]string{r.id, r.slurmID}] = &rows[i]
	}
	s.answered, s.err = time.Now(), err
	q.mu.Lock()
	defer q.mu.Unlock()
	q.latest = s
	for id, e := range q.expected {
		if e.since.Before(s.asked) {
			delete(q.expected, id)
		}
	}
	return s, err
}

// backendID names a job, or one task of an array, to Slurm's commands.
func backendID(id, slurmID string) string {
	if _, trial, ok := job.SplitTrialID(id); ok && slurmID != "" {
		return slurmID + "_" + strconv.Itoa(trial)
	}
	return slurmID
}
