package ledger

import (
	"database/sql"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/job"
)

const selectEntries = "SELECT seq, id, name, created, entry FROM jobs WHERE "

// scan shows an entry that cannot be read as unknown, so that it can still be listed and removed.
func scan(rows *sql.Rows) (*Entry, error) {
	var (
		e        = &Entry{}
		id, name string
		created  int64
		body     sql.RawBytes
	)
	if err := rows.Scan(&e.seq, &id, &name, &created, &body); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(body, e); err != nil || e.ID != id {
		e = &Entry{seq: e.seq, Status: job.Status{
			ID: id, Name: name, Kind: "job", CreatedAt: time.Unix(0, created).UTC(), State: job.Unknown, Message: "its entry in the job database is damaged",
		}}
	}
	e.markCounted()
	return e, nil
}

// read returns entries as they are stored.
func (tx *Tx) read(where string, args ...any) (entries []*Entry, err error) {
	err = tx.each(selectEntries+where, args, func(rows *sql.Rows) (bool, error) {
		e, err := scan(rows)
		entries = append(entries, e)
		return true, err
	})
	return entries, err
}

// load returns entries as this transaction has them.
func (tx *Tx) load(where string, args ...any) ([]*Entry, error) {
	entries, err := tx.read(where, args...)
	if err != nil {
		return nil, err
	}
	for i, e := range entries {
		if known := tx.known(e.ID); known != nil {
			entries[i] = known
		} else {
			tx.loaded[e.ID] = e
		}
	}
	return entries, nil
}

func (tx *Tx) known(id string) *Entry {
	if live := tx.ledger.live; live != nil && live.byID[id] != nil {
		return live.byID[id]
	}
	return tx.loaded[id]
}

// NotFound is the error for an ID that is not in the record.
func NotFound(id string) error { return job.Errorf(job.ErrNotFound, "no local job has the ID %q", id) }

// Get returns an entry, or [job.ErrNotFound].
func (tx *Tx) Get(id string) (*Entry, error) {
	if e := tx.known(id); e != nil {
		return e, nil
	}
	found, err := tx.load("id = ?", id)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, NotFound(id)
	}
	return found[0], nil
}

// Members returns a sweep's trials, in order, or else the entry itself.
func (tx *Tx) Members(e *Entry) ([]*Entry, error) {
	if e.Sweep == nil {
		return []*Entry{e}, nil
	}
	return tx.load("sweep = ? ORDER BY seq", e.ID)
}

// Held returns the jobs, sweeps and trials that are held.
func (tx *Tx) Held() ([]*Entry, error) { return tx.load("state = 'held'") }

// HasWork reports whether any job is queued or running.
func (tx *Tx) HasWork() (bool, error) {
	found, err := tx.strings("SELECT state FROM jobs WHERE " + isLive + " LIMIT 1")
	return len(found) > 0, err
}

// Select calls visit, until it returns false, with the entries that may pass a
// filter: the newest first, or a sweep's trials in order.
func (tx *Tx) Select(f job.Filter, visit func(*Entry) bool) error {
	where := []string{"sweep = ?"}
	args := []any{f.TrialsOf}
	and := func(condition string, values ...any) {
		where = append(where, condition)
		args = append(args, values...)
	}
	if f.IDPrefix != "" {
		// The plus keeps SQLite off the index that nearly every row is in.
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
	// Finding a label's text is much cheaper than decoding the entry, which then has the last word.
	for _, key := range slices.Sorted(maps.Keys(f.Labels)) {
		pair, err := json.Marshal(map[string]string{key: f.Labels[key]})
		if err != nil {
			return err
		}
		and("instr(entry, ?)", string(pair[1:len(pair)-1]))
	}
	order := " ORDER BY seq DESC"
	if f.TrialsOf != "" {
		order = " ORDER BY seq"
	}
	return tx.each(selectEntries+strings.Join(where, " AND ")+order, args, func(rows *sql.Rows) (bool, error) {
		e, err := scan(rows)
		return err == nil && visit(e), err
	})
}
