package jobdb

import (
	"cmp"
	"slices"
	"time"

	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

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
