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
