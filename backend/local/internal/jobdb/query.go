package jobdb

import (
	"cmp"
	"database/sql"
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// read yields records as they are stored. A damaged one has the state unknown, so that it can still be listed and removed.
func (tx *Tx) read(where string, args ...any) iter.Seq[*JobRecord] {
	return func(yield func(*JobRecord) bool) {
		for row := range tx.rows("SELECT seq, id, name, created, entry FROM jobs WHERE "+where, args...) {
			var id, name string
			var created int64
			var body sql.RawBytes
			j := &JobRecord{}
			tx.check(row.Scan(&j.seq, &id, &name, &created, &body))
			if err := json.Unmarshal(body, j); err != nil || j.ID != id {
				j = &JobRecord{seq: j.seq, Status: job.Status{
					ID: id, Name: name, Kind: "job", CreatedAt: time.Unix(0, created).UTC(), State: job.Unknown, Message: "its entry in the job database is damaged",
				}}
			}
			j.saved = progress{j.State, j.Unpulled}
			if tx.err != nil || !yield(j) {
				return
			}
		}
	}
}

// load returns records with the changes that this transaction has made to them.
func (tx *Tx) load(where string, args ...any) (records []*JobRecord) {
	for stored := range tx.read(where, args...) {
		j := cmp.Or(tx.LiveJob(stored.ID), tx.loaded[stored.ID], stored)
		tx.loaded[j.ID] = j
		records = append(records, j)
	}
	return records
}

// NotFound is the error for an ID that is not in the database.
func NotFound(id string) error { return job.Errorf(job.ErrNotFound, "no local job has the ID %q", id) }

// Get returns a record, or [job.ErrNotFound].
func (tx *Tx) Get(id string) (*JobRecord, error) {
	if j := cmp.Or(tx.LiveJob(id), tx.loaded[id]); j != nil {
		return j, nil
	}
	found := tx.load("id = ?", id)
	if len(found) == 0 {
		return nil, cmp.Or(tx.err, NotFound(id))
	}
	return found[0], nil
}

// JobOrTrials returns a sweep's trials, in order, or else the job itself.
func (tx *Tx) JobOrTrials(j *JobRecord) []*JobRecord {
	if j.Sweep == nil {
		return []*JobRecord{j}
	}
	return tx.load("sweep = ? ORDER BY seq", j.ID)
}

// Select yields each record that may pass a filter.
// The newest come first, except that a sweep's trials come in order.
func (tx *Tx) Select(f job.Filter) iter.Seq[*JobRecord] {
	where := []string{"sweep = ?"}
	args := []any{f.TrialsOf}
	and := func(condition string, values ...any) {
		where = append(where, condition)
		args = append(args, values...)
	}
	if f.IDPrefix != "" {
		// The plus stops SQLite from using the index on sweep, since nearly every row would match.
		where[0] = "+sweep = ?"
		and("id >= ? AND id < ?", f.IDPrefix, f.IDPrefix+"\U0010FFFF")
	}
	if f.Name != "" {
		and("name = ?", f.Name)
	}
	if f.Queue != "" {
		and("queue = ?", f.Queue)
	}
	if f.Since.After(time.Unix(0, 0)) {
		and("created >= ?", f.Since.UnixNano())
	}
	// UnixNano is undefined for a time that is centuries away.
	if f.Before.After(time.Unix(0, 0)) && f.Before.Before(tx.Now) {
		and("created < ?", f.Before.UnixNano())
	}
	if len(f.States) > 0 {
		var states []any
		for _, state := range f.States {
			if state == job.Starting {
				state = job.Running
			}
			states = append(states, string(state))
		}
		and("state IN (?"+strings.Repeat(", ?", len(states)-1)+")", states...)
	}
	// Finding a label's text is much cheaper than decoding the record. The caller checks the match.
	for _, key := range slices.Sorted(maps.Keys(f.Labels)) {
		object := tx.encode(map[string]string{key: f.Labels[key]})
		and("instr(entry, ?)", object[1:len(object)-1])
	}
	order := " ORDER BY seq DESC"
	if f.TrialsOf != "" {
		order = " ORDER BY seq"
	}
	return tx.read(strings.Join(where, " AND ")+order, args...)
}

const isLive = "state IN ('queued', 'running')"

func (j *JobRecord) isLive() bool { return j.State == job.Queued || j.State == job.Running }

// liveCache is the scheduler's copy of the queued and running jobs, so that a pass
// reads only what commands have changed. It is emptied when a transaction fails.
type liveCache struct {
	byID map[string]*JobRecord
	// records holds the same jobs, oldest first.
	records []*JobRecord
}

// LiveJob returns a job from the scheduler's last call of [Tx.Live]. It returns nil for any other.
func (tx *Tx) LiveJob(id string) *JobRecord {
	if !tx.db.isScheduler() {
		return nil
	}
	return tx.db.cache.byID[id]
}

func bySeq(a, b *JobRecord) int { return cmp.Compare(a.seq, b.seq) }

// Live returns the jobs, sweeps and trials that are queued or running, oldest first.
// It refreshes the scheduler's cache, so the scheduler calls it before it reads any record in a transaction.
func (tx *Tx) Live() []*JobRecord {
	cache := tx.db.cache
	if cache == nil {
		return slices.SortedFunc(slices.Values(tx.load(isLive)), bySeq)
	}
	changed := column[string](tx, "SELECT id FROM changed")
	var fresh []*JobRecord
	if cache.byID == nil {
		cache.byID = map[string]*JobRecord{}
		fresh = slices.Collect(tx.read(isLive))
	} else if len(changed) > 0 {
		fresh = slices.Collect(tx.read("id IN (SELECT id FROM changed)"))
	}
	for _, id := range changed {
		if stale := cache.byID[id]; stale != nil {
			stale.State = job.Unknown // so that it is dropped below
		}
	}
	cache.records = slices.DeleteFunc(cache.records, func(j *JobRecord) bool {
		if !j.isLive() {
			delete(cache.byID, j.ID)
		}
		return !j.isLive()
	})
	for _, j := range fresh {
		if j.isLive() {
			cache.byID[j.ID] = j
			cache.records = append(cache.records, j)
		}
	}
	if len(fresh) > 0 {
		slices.SortFunc(cache.records, bySeq)
	}
	if len(changed) > 0 {
		tx.exec("DELETE FROM changed")
	}
	return cache.records
}

// HasWork reports whether any job is queued or running.
func (tx *Tx) HasWork() bool {
	return len(column[string](tx, "SELECT state FROM jobs WHERE "+isLive+" LIMIT 1")) > 0
}

// LivePlans returns the plans of the jobs and sweeps that are queued or running.
func (tx *Tx) LivePlans() (plans []*plan.Plan) {
	encoded := column[[]byte](tx, "SELECT plan FROM plans WHERE id IN (SELECT id FROM jobs WHERE sweep = '' AND "+isLive+")")
	for _, data := range encoded {
		if p, err := plan.Decode(data); err == nil {
			plans = append(plans, p)
		}
	}
	return plans
}

// Queue is the machine and its jobs.
type Queue struct {
	Machine machine.Machine
	// Jobs is the result of [Tx.Live].
	Jobs []*JobRecord
	// State is the queue as the policy sees it. Its Running and Waiting are set by [Queue.Classify].
	*policy.State
}

// EmptyQueue returns the queue of a machine that has never had a job.
func EmptyQueue(m machine.Machine, now time.Time) *Queue {
	return &Queue{Machine: m, State: &policy.State{Config: m.Config(), Now: now, Usage: map[string]policy.Usage{}}}
}

// Queue reads all that the policy needs.
func (tx *Tx) Queue() *Queue {
	q := EmptyQueue(tx.Machine(), tx.Now)
	q.Jobs = tx.Live()
	tx.fact("usage", &q.Usage)
	return q
}

// Classify finds the jobs that are running, and those that wait only for resources.
func (q *Queue) Classify() {
	q.Running = nil
	q.Waiting = make([]*policy.Job, 0, len(q.Jobs))
	var blockedSweep string
	for _, j := range q.Jobs {
		ready := j.State == job.Queued && j.Stop == nil && len(j.After) == 0 && !j.NotBefore.After(q.Now)
		switch {
		case j.Sweep != nil:
			// A sweep comes just before its trials.
			if len(j.After) > 0 {
				blockedSweep = j.ID
			}
		case j.Current != nil:
			q.Running = append(q.Running, j.PolicyRunning())
		case ready && j.PolicyJob().Group != blockedSweep:
			q.Waiting = append(q.Waiting, j.PolicyJob())
		}
	}
}
