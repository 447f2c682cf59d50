package ledger

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// Tx is one transaction. Within it there is one *Entry for each ID.
type Tx struct {
	Now time.Time
	// Notices holds the notifications of the jobs that end in this transaction.
	Notices []Notice

	ledger *Ledger
	loaded map[string]*Entry
	dirty  map[*Entry]bool
	// erase holds the jobs that have ended.
	erase []string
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

// Statements are too short to be worth interrupting, which costs a goroutine each.
var uninterrupted = context.Background()

func (tx *Tx) prepare(query string) (statement *sql.Stmt, err error) {
	statement = tx.ledger.statements[query]
	if statement == nil {
		if statement, err = tx.ledger.conn.PrepareContext(uninterrupted, query); err == nil {
			tx.ledger.statements[query] = statement
		}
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

func (tx *Tx) strings(query string, args ...any) (values []string, err error) {
	err = tx.each(query, args, func(rows *sql.Rows) (bool, error) {
		values = append(values, "")
		return true, rows.Scan(&values[len(values)-1])
	})
	return values, err
}

// Put marks an entry as changed, and draws what follows for its sweep and for the jobs that wait on it.
func (tx *Tx) Put(e *Entry) error {
	if tx.dirty == nil {
		tx.dirty = map[*Entry]bool{}
	}
	tx.dirty[e] = true
	e.waiting = nil
	before := e.counted
	if e.LeftFiles && e.State.Final() && !before.state.Final() {
		e.Unpulled = true
	}
	e.markCounted()
	switch {
	case before == e.counted:
		return nil
	case e.IsTrial():
		return tx.recount(e, before.state, before.unpulled)
	case e.State.Final() && !before.state.Final():
		return tx.ended(e)
	}
	return nil
}

func (e *Entry) markCounted() { e.counted.state, e.counted.unpulled = e.State, e.Unpulled }

func (tx *Tx) commit() error {
	for e := range tx.dirty {
		body, err := json.Marshal(e)
		if err != nil {
			return err
		}
		if err := tx.exec("UPDATE jobs SET state = ?, entry = ? WHERE seq = ?", string(e.State), string(body), e.seq); err != nil {
			return err
		}
		if err := tx.announce(e.ID); err != nil {
			return err
		}
	}
	// Whoever sees a final state may count on the secrets being gone.
	for _, id := range tx.erase {
		if err := tx.ledger.erasePrivate(id); err != nil {
			return err
		}
	}
	if err := tx.exec("COMMIT"); err != nil {
		return err
	}
	if tx.wrote {
		tx.ledger.ring()
	}
	return nil
}

func (tx *Tx) announce(id string) error {
	tx.wrote = true
	if tx.ledger.live != nil {
		return nil
	}
	return tx.exec("INSERT OR IGNORE INTO changed VALUES (?)", id)
}

// Insert adds an entry. An ID in use gives [job.ErrExists].
func (tx *Tx) Insert(e *Entry) error {
	body, err := json.Marshal(e)
	if err != nil {
		return err
	}
	sweep := ""
	if e.IsTrial() {
		sweep = e.Root()
	}
	err = tx.exec("INSERT INTO jobs (id, sweep, name, queue, created, state, entry) VALUES (?, ?, ?, ?, ?, ?, ?)",
		e.ID, sweep, e.Name, e.Queue, e.CreatedAt.UnixNano(), string(e.State), string(body))
	tx.wrote = true
	if err != nil || e.State == job.Held {
		return err
	}
	return tx.announce(e.ID)
}

// Remove deletes a job, or a sweep with its trials, and returns the bundles that it used.
func (tx *Tx) Remove(id string) (bundles []string, err error) {
	if bundles, err = tx.strings("SELECT what FROM uses WHERE id = ? AND kind = ?", id, string(UsesBundle)); err != nil {
		return nil, err
	}
	for _, query := range []string{
		"DELETE FROM jobs WHERE id = ?", "DELETE FROM jobs WHERE sweep = ?", "DELETE FROM plans WHERE id = ?", "DELETE FROM uses WHERE id = ?",
	} {
		if err := tx.exec(query, id); err != nil {
			return nil, err
		}
	}
	tx.wrote = true
	return bundles, nil
}

// SetPlan stores the plan of a job or sweep.
func (tx *Tx) SetPlan(p *plan.Plan) error {
	data, err := p.Encode()
	if err != nil {
		return err
	}
	return tx.exec("INSERT INTO plans VALUES (?, ?)", p.Spec.ID, string(data))
}

// ErrDamagedPlan is the fault of one job, and must not hold up the others.
var ErrDamagedPlan = errors.New("the job's plan in the job database is damaged")

// Plan returns an entry's plan, which trials share with their sweep. The caller must not change it.
func (tx *Tx) Plan(e *Entry) (*plan.Plan, error) {
	live := tx.ledger.live
	if live != nil && live.plans[e.Root()] != nil {
		return live.plans[e.Root()], nil
	}
	found, err := tx.strings("SELECT plan FROM plans WHERE id = ?", e.Root())
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, ErrDamagedPlan
	}
	p, err := plan.Decode([]byte(found[0]))
	if err != nil && !errors.Is(err, job.ErrUnsupported) {
		return nil, ErrDamagedPlan
	}
	if err == nil && live != nil && live.byID[e.Root()] != nil {
		live.plans[e.Root()] = p
	}
	return p, err
}

// AddUse records that a job needs a bundle or another job.
func (tx *Tx) AddUse(id string, kind Use, what string) error {
	return tx.exec("INSERT OR IGNORE INTO uses VALUES (?, ?, ?)", string(kind), what, id)
}

// Users returns the jobs that need a bundle or a job.
func (tx *Tx) Users(kind Use, what string) ([]string, error) {
	return tx.strings("SELECT id FROM uses WHERE kind = ? AND what = ?", string(kind), what)
}

// InUse reports whether any job needs a bundle or a job.
func (tx *Tx) InUse(kind Use, what string) (bool, error) {
	found, err := tx.strings("SELECT id FROM uses WHERE kind = ? AND what = ? LIMIT 1", string(kind), what)
	return len(found) > 0, err
}

func (tx *Tx) fact(name string, value any) error {
	found, err := tx.strings("SELECT value FROM facts WHERE name = ?", name)
	if err != nil || len(found) == 0 {
		return err
	}
	if err := json.Unmarshal([]byte(found[0]), value); err != nil {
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
	for _, share := range slices.Collect(maps.Keys(s.Usage)) {
		if tx.Now.Sub(s.Usage[share].At)/forgottenAfter > s.HalfLife {
			delete(s.Usage, share)
		}
	}
	return tx.setFact("usage", s.Usage)
}
