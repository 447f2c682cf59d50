package jobdb

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"time"

	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// Tx is one transaction. Within it there is one *JobRecord for each ID.
//
// Most methods return no error. Once a statement has failed, the rest are skipped,
// queries find nothing, and the transaction is rolled back and returns that error.
type Tx struct {
	Now time.Time
	// Notifications holds the notifications of the jobs that end in this transaction.
	Notifications []Notification

	db     *DB
	loaded map[string]*JobRecord
	dirty  map[*JobRecord]bool
	// ended holds the IDs of the jobs and sweeps whose secrets the commit erases.
	ended []string
	wrote bool
	err   error
}

// check keeps the first error, and reports whether there has been none.
func (tx *Tx) check(err error) bool {
	tx.err = cmp.Or(tx.err, err)
	return tx.err == nil
}

// Use is a way in which a job needs something else.
type Use string

// The uses.
const (
	UsesBundle      Use = "bundle"
	UsesSuccess     Use = "after"
	UsesCheckpoints Use = "resume"
)

// Statements are too short to be worth interrupting, which would cost a goroutine for each.
var uninterrupted = context.Background()

// prepare returns nil if the transaction has failed.
func (tx *Tx) prepare(query string) *sql.Stmt {
	if tx.err != nil {
		return nil
	}
	if tx.db.statements[query] == nil {
		statement, err := tx.db.conn.PrepareContext(uninterrupted, query)
		if tx.check(err) {
			tx.db.statements[query] = statement
		}
	}
	return tx.db.statements[query]
}

func (tx *Tx) exec(query string, args ...any) {
	if statement := tx.prepare(query); statement != nil {
		_, err := statement.ExecContext(uninterrupted, args...)
		tx.check(err)
	}
}

// encode returns the JSON of a value that is to be written.
func (tx *Tx) encode(value any) string {
	data, err := json.Marshal(value)
	tx.check(err)
	return string(data)
}

// rows yields each row of a query's result.
func (tx *Tx) rows(query string, args ...any) iter.Seq[*sql.Rows] {
	return func(yield func(*sql.Rows) bool) {
		statement := tx.prepare(query)
		if statement == nil {
			return
		}
		rows, err := statement.QueryContext(uninterrupted, args...)
		if !tx.check(err) {
			return
		}
		defer rows.Close()
		for rows.Next() && yield(rows) {
		}
		tx.check(rows.Err())
	}
}

// column returns the values of a query that selects one column.
func column[T any](tx *Tx, query string, args ...any) (values []T) {
	for row := range tx.rows(query, args...) {
		var value T
		tx.check(row.Scan(&value))
		values = append(values, value)
	}
	return values
}

// Put marks a record as changed. It also updates a trial's sweep, and the jobs that run after one that has ended.
func (tx *Tx) Put(j *JobRecord) {
	tx.dirty[j] = true
	j.policyJob = nil
	before := j.saved
	justEnded := j.State.Final() && !before.state.Final()
	if justEnded && j.LeftFiles {
		j.Unpulled = true
	}
	j.saved = progress{j.State, j.Unpulled}
	if j.IsTrial() && j.saved != before {
		tx.updateSweep(j, before)
	}
	if justEnded {
		tx.afterEnd(j)
	}
}

func (tx *Tx) commit() {
	for j := range tx.dirty {
		tx.exec("UPDATE jobs SET state = ?, entry = ? WHERE seq = ?", string(j.State), tx.encode(j), j.seq)
		tx.markChanged(j.ID)
	}
	// Whoever sees a final state may count on the secrets being gone.
	for _, id := range tx.ended {
		if tx.err == nil {
			tx.check(tx.db.Remove(PrivateDir, id))
		}
	}
	tx.exec("COMMIT")
	if tx.err == nil && tx.wrote {
		tx.db.wakeWatchers()
	}
}

// markChanged has the scheduler read a record again, unless the change is its own.
func (tx *Tx) markChanged(id string) {
	tx.wrote = true
	if !tx.db.isScheduler() {
		tx.exec("INSERT OR IGNORE INTO changed VALUES (?)", id)
	}
}

// Insert adds a record, whose ID must be new.
func (tx *Tx) Insert(j *JobRecord) {
	sweep := ""
	if j.IsTrial() {
		sweep = j.RootID()
	}
	tx.exec("INSERT INTO jobs (id, sweep, name, queue, created, state, entry) VALUES (?, ?, ?, ?, ?, ?, ?)",
		j.ID, sweep, j.Name, j.Queue, j.CreatedAt.UnixNano(), string(j.State), tx.encode(j))
	tx.wrote = true
	if j.State != job.Held {
		tx.markChanged(j.ID)
	}
}

// Remove deletes a job, or a sweep with its trials, and returns the bundles that it used.
func (tx *Tx) Remove(id string) []string {
	bundles := column[string](tx, "SELECT what FROM uses WHERE id = ? AND kind = ?", id, string(UsesBundle))
	tx.exec("DELETE FROM jobs WHERE id = ?", id)
	tx.exec("DELETE FROM jobs WHERE sweep = ?", id)
	tx.exec("DELETE FROM plans WHERE id = ?", id)
	tx.exec("DELETE FROM uses WHERE id = ?", id)
	tx.wrote = true
	return bundles
}

// SetPlan stores the plan of a job or sweep.
func (tx *Tx) SetPlan(p *plan.Plan) {
	data, err := p.Encode()
	tx.check(err)
	tx.exec("INSERT INTO plans VALUES (?, ?)", p.Spec.ID, string(data))
}

// ErrDamagedPlan concerns one job, so it must not hold up the others.
var ErrDamagedPlan = errors.New("the job's plan in the job database is damaged")

// Plan returns a job's plan, which trials share with their sweep. The caller must not change it.
// Any error but [ErrDamagedPlan] also ends the transaction.
func (tx *Tx) Plan(j *JobRecord) (*plan.Plan, error) {
	root := tx.LiveJob(j.RootID())
	if root != nil && root.plan != nil {
		return root.plan, nil
	}
	found := column[[]byte](tx, "SELECT plan FROM plans WHERE id = ?", j.RootID())
	if len(found) == 0 {
		return nil, cmp.Or(tx.err, ErrDamagedPlan)
	}
	p, err := plan.Decode(found[0])
	if err != nil && !errors.Is(err, job.ErrUnsupported) {
		return nil, ErrDamagedPlan
	}
	if tx.check(err) && root != nil {
		root.plan = p
	}
	return p, err
}

// AddUse records that a job needs a bundle or another job.
func (tx *Tx) AddUse(id string, kind Use, what string) {
	tx.exec("INSERT OR IGNORE INTO uses VALUES (?, ?, ?)", string(kind), what, id)
}

// Users returns the jobs that need a bundle or a job.
func (tx *Tx) Users(kind Use, what string) []*JobRecord {
	return tx.load("id IN (SELECT id FROM uses WHERE kind = ? AND what = ?) ORDER BY id", string(kind), what)
}

// Unused reports whether it is certain that no job needs a bundle or a job.
func (tx *Tx) Unused(kind Use, what string) bool {
	found := column[string](tx, "SELECT id FROM uses WHERE kind = ? AND what = ? LIMIT 1", string(kind), what)
	return len(found) == 0 && tx.err == nil
}

// fact reads a named JSON value. It leaves value as it is if none was stored.
func (tx *Tx) fact(name string, value any) {
	for _, data := range column[[]byte](tx, "SELECT value FROM facts WHERE name = ?", name) {
		if err := json.Unmarshal(data, value); err != nil {
			tx.check(fmt.Errorf("reading %s from the job database: %w", name, err))
		}
	}
}

func (tx *Tx) setFact(name string, value any) {
	tx.exec("INSERT OR REPLACE INTO facts VALUES (?, ?)", name, tx.encode(value))
}

// Machine returns the machine as commands last saw it.
func (tx *Tx) Machine() (m machine.Machine) {
	tx.fact("machine", &m)
	return m
}

// SetMachine stores the machine for the scheduler.
func (tx *Tx) SetMachine(m machine.Machine) { tx.setFact("machine", m) }

// Charge adds an attempt that has ended to its share's use.
func (tx *Tx) Charge(s *policy.State, r policy.Running) {
	s.Usage[r.Share] = s.Charge(s.Usage[r.Share], r, tx.Now)
	const forgottenAfter = 40 // half-lives
	maps.DeleteFunc(s.Usage, func(_ string, u policy.Usage) bool { return tx.Now.Sub(u.At)/forgottenAfter > s.HalfLife })
	tx.setFact("usage", s.Usage)
}
