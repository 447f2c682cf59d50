package jobdb

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// Tx is one transaction. Within it there is one *JobRecord for each ID.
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

func (tx *Tx) prepare(query string) (*sql.Stmt, error) {
	if statement := tx.db.statements[query]; statement != nil {
		return statement, nil
	}
	statement, err := tx.db.conn.PrepareContext(uninterrupted, query)
	if err == nil {
		tx.db.statements[query] = statement
	}
	return statement, err
}

func (tx *Tx) exec(query string, args ...any) error {
	statement, err := tx.prepare(query)
	if err == nil {
		_, err = statement.ExecContext(uninterrupted, args...)
	}
	return err
}

// each calls row until the rows end or it returns false.
func (tx *Tx) each(query string, args []any, row func(*sql.Rows) (bool, error)) error {
	statement, err := tx.prepare(query)
	if err != nil {
		return err
	}
	rows, err := statement.QueryContext(uninterrupted, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if more, err := row(rows); err != nil || !more {
			return err
		}
	}
	return rows.Err()
}

// column returns the values of a query that selects one column.
func column[T any](tx *Tx, query string, args ...any) (values []T, err error) {
	err = tx.each(query, args, func(rows *sql.Rows) (bool, error) {
		var value T
		err := rows.Scan(&value)
		values = append(values, value)
		return true, err
	})
	return values, err
}

// Put marks a record as changed. It also updates a trial's sweep, and the jobs that run after one that has ended.
func (tx *Tx) Put(j *JobRecord) error {
	tx.dirty[j] = true
	j.policyJob = nil
	before := j.saved
	justEnded := j.State.Final() && !before.state.Final()
	if justEnded && j.LeftFiles {
		j.Unpulled = true
	}
	j.saved = progress{j.State, j.Unpulled}
	if j.IsTrial() && j.saved != before {
		if err := tx.updateSweep(j, before); err != nil {
			return err
		}
	}
	if !justEnded {
		return nil
	}
	if !j.IsTrial() {
		tx.ended = append(tx.ended, j.ID)
		if j.Notifies {
			tx.queueNotification(j)
		}
	}
	return tx.resolveDependents(j)
}

// Edit calls change with a job, or with each trial of a sweep. It puts those for which change returns true, and counts them.
func (tx *Tx) Edit(j *JobRecord, change func(*JobRecord) bool) (changed int, err error) {
	jobs, err := tx.jobOrTrials(j)
	for _, j := range jobs {
		if err == nil && change(j) {
			changed++
			err = tx.Put(j)
		}
	}
	return changed, err
}

func (tx *Tx) commit() error {
	for j := range tx.dirty {
		body, err := json.Marshal(j)
		if err != nil {
			return err
		}
		if err := tx.exec("UPDATE jobs SET state = ?, entry = ? WHERE seq = ?", string(j.State), string(body), j.seq); err != nil {
			return err
		}
		if err := tx.markChanged(j.ID); err != nil {
			return err
		}
	}
	// Whoever sees a final state may count on the secrets being gone.
	for _, id := range tx.ended {
		if err := tx.db.Remove(PrivateDir, id); err != nil {
			return err
		}
	}
	err := tx.exec("COMMIT")
	if err == nil && tx.wrote {
		tx.db.wakeWatchers()
	}
	return err
}

// markChanged has the scheduler read a record again, unless the change is its own.
func (tx *Tx) markChanged(id string) error {
	tx.wrote = true
	if tx.db.isScheduler() {
		return nil
	}
	return tx.exec("INSERT OR IGNORE INTO changed VALUES (?)", id)
}

// Insert adds a record, whose ID must be new.
func (tx *Tx) Insert(j *JobRecord) error {
	body, err := json.Marshal(j)
	if err != nil {
		return err
	}
	sweep := ""
	if j.IsTrial() {
		sweep = j.RootID()
	}
	err = tx.exec("INSERT INTO jobs (id, sweep, name, queue, created, state, entry) VALUES (?, ?, ?, ?, ?, ?, ?)",
		j.ID, sweep, j.Name, j.Queue, j.CreatedAt.UnixNano(), string(j.State), string(body))
	tx.wrote = true
	if err != nil || j.State == job.Held {
		return err
	}
	return tx.markChanged(j.ID)
}

// Remove deletes a job, or a sweep with its trials, and returns the bundles that it used.
func (tx *Tx) Remove(id string) (bundles []string, err error) {
	tx.wrote = true
	bundles, err = column[string](tx, "SELECT what FROM uses WHERE id = ? AND kind = ?", id, string(UsesBundle))
	for _, rows := range []string{"jobs WHERE id = ?", "jobs WHERE sweep = ?", "plans WHERE id = ?", "uses WHERE id = ?"} {
		if err == nil {
			err = tx.exec("DELETE FROM "+rows, id)
		}
	}
	return bundles, err
}

// SetPlan stores the plan of a job or sweep.
func (tx *Tx) SetPlan(p *plan.Plan) error {
	data, err := p.Encode()
	if err != nil {
		return err
	}
	return tx.exec("INSERT INTO plans VALUES (?, ?)", p.Spec.ID, string(data))
}

// ErrDamagedPlan concerns one job, so it must not hold up the others.
var ErrDamagedPlan = errors.New("the job's plan in the job database is damaged")

// Plan returns a job's plan, which trials share with their sweep. The caller must not change it.
func (tx *Tx) Plan(j *JobRecord) (*plan.Plan, error) {
	root := tx.cached(j.RootID())
	if root != nil && root.plan != nil {
		return root.plan, nil
	}
	found, err := column[[]byte](tx, "SELECT plan FROM plans WHERE id = ?", j.RootID())
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, ErrDamagedPlan
	}
	p, err := plan.Decode(found[0])
	if err != nil && !errors.Is(err, job.ErrUnsupported) {
		return nil, ErrDamagedPlan
	}
	if err == nil && root != nil {
		root.plan = p
	}
	return p, err
}

// AddUse records that a job needs a bundle or another job.
func (tx *Tx) AddUse(id string, kind Use, what string) error {
	return tx.exec("INSERT OR IGNORE INTO uses VALUES (?, ?, ?)", string(kind), what, id)
}

// Users returns the jobs that need a bundle or a job.
func (tx *Tx) Users(kind Use, what string) ([]*JobRecord, error) {
	return tx.load("id IN (SELECT id FROM uses WHERE kind = ? AND what = ?) ORDER BY id", string(kind), what)
}

// InUse reports whether any job needs a bundle or a job.
func (tx *Tx) InUse(kind Use, what string) (bool, error) {
	found, err := column[string](tx, "SELECT id FROM uses WHERE kind = ? AND what = ? LIMIT 1", string(kind), what)
	return len(found) > 0, err
}

// fact reads a named JSON value. It leaves value as it is if none was stored.
func (tx *Tx) fact(name string, value any) error {
	found, err := column[[]byte](tx, "SELECT value FROM facts WHERE name = ?", name)
	if err != nil || len(found) == 0 {
		return err
	}
	if err := json.Unmarshal(found[0], value); err != nil {
		return fmt.Errorf("reading %s from the job database: %w", name, err)
	}
	return nil
}

func (tx *Tx) setFact(name string, value any) error {
	data, err := json.Marshal(value)
	return errors.Join(err, tx.exec("INSERT OR REPLACE INTO facts VALUES (?, ?)", name, string(data)))
}

// Machine returns the machine as commands last saw it.
func (tx *Tx) Machine() (m machine.Machine, err error) {
	err = tx.fact("machine", &m)
	return m, err
}

// SetMachine stores the machine for the scheduler.
func (tx *Tx) SetMachine(m machine.Machine) error { return tx.setFact("machine", m) }

// Charge adds an attempt that has ended to its share's use.
func (tx *Tx) Charge(s *policy.State, r policy.Running) error {
	s.Usage[r.Share] = s.Charge(s.Usage[r.Share], r, tx.Now)
	const forgottenAfter = 40 // half-lives
	maps.DeleteFunc(s.Usage, func(_ string, u policy.Usage) bool { return tx.Now.Sub(u.At)/forgottenAfter > s.HalfLife })
	return tx.setFact("usage", s.Usage)
}
