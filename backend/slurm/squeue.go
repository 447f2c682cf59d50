package slurm

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

// listing is one call of squeue. It outlives those who wait for it, so that a slow answer serves the next caller.
type listing struct {
	askedAt time.Time
	cancel  context.CancelFunc
	done    chan struct{}

	// The rest is set once done is closed.
	answeredAt time.Time
	// rows is keyed by stint's ID and Slurm's, since two of Slurm's jobs may have the same ID of stint's.
	rows     map[[2]string]*row
	byParent map[string][]*row
	err      error
}

// rowOf returns the row of a job or trial, or nil. Without slurmID, which
// a submit that was killed did not record, any row that is active will do.
func (l *listing) rowOf(entry *slurmjob.Entry, id, slurmID string) *row {
	parent := parentID(id)
	if index, isTrial := entry.TaskIndex(id); isTrial {
		id = job.TrialID(parent, index)
	}
	if slurmID == "" {
		if i := slices.IndexFunc(l.byParent[parent], (*row).active); i >= 0 {
			slurmID = l.byParent[parent][i].slurmID
		}
	}
	r := l.rows[[2]string{id, slurmID}]
	// The waiting tasks of an array share one row, which loses their numbers when they are cancelled.
	if shared := l.rows[[2]string{parent, slurmID}]; r == nil && shared != nil && !shared.active() {
		return shared
	}
	return r
}

// squeue shares one call, for all the user's jobs, between everything that this process follows.
type squeue struct {
	list func(context.Context) ([]row, error)

	mu       sync.Mutex
	latest   *listing
	underWay *listing
	// changedAt is when this process last changed a job. What was asked before then is stale.
	changedAt time.Time
	// activeAt is when it last submitted or changed one. Polling slows down from then on.
	activeAt time.Time
	// expected holds a row for each job that was submitted since the latest listing, which saves a call for each.
	expected map[string]*row
}

func newSqueue(list func(context.Context) ([]row, error)) *squeue {
	return &squeue{list: list, activeAt: time.Now(), expected: map[string]*row{}}
}

// lastDue returns the last moment at which a new listing fell due. Those moments are
// the same however many jobs are followed, and lie further apart as time passes.
func (q *squeue) lastDue() time.Time {
	const first, longest = 2 * time.Second, 30 * time.Second
	q.mu.Lock()
	defer q.mu.Unlock()
	elapsed := time.Since(q.activeAt)
	if elapsed < first {
		return q.activeAt.Add(-first)
	}
	step := first
	for step*2 <= elapsed && step < longest {
		step = min(step*2, longest)
	}
	return q.activeAt.Add(elapsed.Truncate(step))
}

// invalidate is called after a job was changed.
func (q *squeue) invalidate() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.changedAt = time.Now()
	q.activeAt = time.Now()
	clear(q.expected)
}

// expect is called after a job was submitted, with the row that squeue would give.
func (q *squeue) expect(id string, r row) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.activeAt = time.Now()
	r.askedAt = time.Now()
	q.expected[id] = &r
}

// justSubmitted returns the row to assume for a job that was submitted after the given time, or nil.
func (q *squeue) justSubmitted(id string, after time.Time) *row {
	q.mu.Lock()
	defer q.mu.Unlock()
	if r := q.expected[id]; r != nil && r.askedAt.After(after) {
		return r
	}
	return nil
}

// since returns a listing that was asked for after the given time. Its err is set if the
// controller is away or, unless the caller is patient, if it is slow.
func (q *squeue) since(ctx context.Context, notBefore time.Time, patient bool) (*listing, error) {
	// squeue itself takes 9 seconds or more to give up.
	const patience = 5 * time.Second
	for {
		l, ready := q.latestOrCall(ctx, notBefore, patient)
		if ready {
			return l, nil
		}
		var late <-chan time.Time
		if !patient {
			late = time.After(time.Until(l.askedAt.Add(patience)))
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-late:
			err := job.Errorf(job.ErrUnavailable, "unable to contact the Slurm controller: squeue gave no answer in %s", patience)
			return &listing{askedAt: l.askedAt, err: err}, nil
		case <-l.done:
		}
		if l.err != nil && !errors.Is(l.err, job.ErrUnavailable) {
			return nil, l.err
		}
	}
}

// latestOrCall returns the latest listing if it will do, and otherwise the one to wait for.
func (q *squeue) latestOrCall(ctx context.Context, notBefore time.Time, patient bool) (l *listing, ready bool) {
	// A controller that does not answer is left alone for this long.
	const rest = 10 * time.Second
	q.mu.Lock()
	defer q.mu.Unlock()
	l = q.latest
	if l != nil && l.askedAt.After(q.changedAt) {
		isRecent := l.err == nil && !l.askedAt.Before(notBefore)
		justFailed := l.err != nil && time.Since(l.answeredAt) < rest
		if isRecent || justFailed {
			return l, true
		}
	}
	if q.underWay == nil {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		q.underWay = &listing{askedAt: time.Now(), cancel: cancel, done: make(chan struct{})}
		go q.call(ctx, q.underWay)
	}
	// A job that is followed through an outage does not wait again for each call.
	if !patient && l != nil && l.err != nil && q.underWay.askedAt.Sub(l.answeredAt) < 2*rest {
		return l, true
	}
	return q.underWay, false
}

func (q *squeue) call(ctx context.Context, l *listing) {
	defer close(l.done)
	defer l.cancel()
	rows, err := q.list(ctx)
	l.err = err
	l.answeredAt = time.Now()
	l.rows = map[[2]string]*row{}
	l.byParent = map[string][]*row{}
	for _, r := range rows {
		r.askedAt = l.askedAt
		l.rows[[2]string{r.id, r.slurmID}] = &r
		l.byParent[r.parent] = append(l.byParent[r.parent], &r)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.underWay = nil
	if err == nil || errors.Is(err, job.ErrUnavailable) {
		q.latest = l
		maps.DeleteFunc(q.expected, func(_ string, r *row) bool { return r.askedAt.Before(l.askedAt) })
	}
}

// close ends a call that is under way, so that no squeue outlives stint.
func (q *squeue) close() {
	q.mu.Lock()
	l := q.underWay
	q.mu.Unlock()
	if l != nil {
		l.cancel()
		<-l.done
	}
}

// backendID names a job, or one task of an array, to Slurm's commands.
func backendID(entry *slurmjob.Entry, id, slurmID string) string {
	if index, ok := entry.TaskIndex(id); ok && slurmID != "" {
		return slurmID + "_" + strconv.Itoa(index)
	}
	return slurmID
}

// row is what squeue says of one of stint's jobs or trials.
type row struct {
	// id is the job's, with the array's index after it for a trial. parent is without that.
	id, parent string
	// slurmID is the array's, in a sweep, and stepID the number that srun takes.
	slurmID, stepID string
	state, reason   string
	partition       string
	held            bool
	nice, restarts  int
	// waitStatus is the batch script's, as wait(2) gives it.
	waitStatus int
	start, end time.Time
	// askedAt is when squeue was run.
	askedAt time.Time
}

// active reports whether Slurm may still run the job. States that are new to stint count as active.
func (r *row) active() bool {
	switch r.state {
	case "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY":
		return false
	}
	return true
}

func (r *row) waiting() bool { return r.state == "PENDING" || r.held }

// rowFormat gives the same output on every release, which --json does not. The output file, the command, the comment and
// the reason may hold anything, so the first three end in a control character and the fourth is last.
const rowFormat = "STDOUT:" + endOfText + ",Command:" + endOfText + ",Comment:" + endOfText + "," + rowColumns

const (
	endOfText  = "\x1f"
	rowColumns = "ArrayJobID:|,ArrayTaskID:|,JobID:|,State:|,Partition:|,PriorityLong:|,Nice:|,RestartCnt:|,exit_code:|,StartTime:|,EndTime:|,HetJobOffset:|,Reason:"
)

// ownID returns stint's ID for one of Slurm's jobs, or "". A site's plugin may have
// replaced the comment, and its wrapper of sbatch may have moved the script.
func ownID(output, command, comment string) string {
	if id, ok := strings.CutPrefix(comment, commentPrefix); ok && job.ValidID(id) {
		return id
	}
	// Only earlier releases print the script's arguments after it.
	folder, _, isScript := strings.Cut(command+" ", "/"+slurmjob.ScriptFile+" ")
	id := path.Base(folder)
	if isScript && job.ValidID(id) && strings.Contains(output, slurmjob.File(id, "slurm")) {
		return id
	}
	return ""
}

func parseRows(out string) []row {
	var rows []row
	for line := range strings.Lines(out) {
		output, line, _ := strings.Cut(line, endOfText)
		command, line, _ := strings.Cut(line, endOfText)
		comment, line, _ := strings.Cut(line, endOfText)
		id := ownID(output, command, strings.TrimSpace(comment))
		for f := range table(line, strings.Count(rowColumns, ",")+1) {
			// The first component of a heterogeneous job stands for all.
			if id == "" || !isNumber(f[0]) || number(f[11]) > 0 {
				continue
			}
			r := row{id: id, parent: id, slurmID: f[0], stepID: f[2], state: f[3], partition: f[4], nice: number(f[6]), restarts: number(f[7]),
				waitStatus: parseWaitStatus(f[8]), start: slurmjob.UnixTime(f[9]), end: slurmjob.UnixTime(f[10]), reason: f[12]}
			if isNumber(f[1]) {
				r.id = job.TrialID(id, number(f[1]))
			}
			// Slurm holds a job by setting its priority to 0.
			r.held = f[5] == "0" && slices.Contains([]string{"PENDING", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"}, r.state)
			if r.reason == "None" {
				r.reason = ""
			}
			rows = append(rows, r)
		}
	}
	return rows
}

func (c *cluster) listOwnJobsOnce(ctx context.Context, login *ssh.Login) ([]row, error) {
	out, err := c.runOnce(ctx, login, []string{"squeue", "--noheader", "--all", "--array", "--states=all", "--user=" + login.UID, "--Format=" + rowFormat})
	return parseRows(out), err
}

func (c *cluster) listOwnJobs(ctx context.Context) ([]row, error) {
	return ssh.Call(ctx, c.store, func(login *ssh.Login) ([]row, error) { return c.listOwnJobsOnce(ctx, login) })
}
