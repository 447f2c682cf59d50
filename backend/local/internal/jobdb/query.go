package jobdb

import (
	"cmp"
	"database/sql"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/job"
)

const selectRecords = "SELECT seq, id, name, created, entry FROM jobs WHERE "

// scan gives a damaged record the state unknown, so that it can still be listed and removed.
func scan(rows *sql.Rows) (*JobRecord, error) {
	var (
		j        = &JobRecord{}
		id, name string
		created  int64
		body     sql.RawBytes
	)
	if err := rows.Scan(&j.seq, &id, &name, &created, &body); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(body, j); err != nil || j.ID != id {
		j = &JobRecord{seq: j.seq, Status: job.Status{
			ID: id, Name: name, Kind: "job", CreatedAt: time.Unix(0, created).UTC(), State: job.Unknown, Message: "its entry in the job database is damaged",
		}}
	}
	j.saved = progress{j.State, j.Unpulled}
	return j, nil
}

// read returns records as they are stored.
func (tx *Tx) read(where string, args ...any) (records []*JobRecord, err error) {
	err = tx.each(selectRecords+where, args, func(rows *sql.Rows) (bool, error) {
		j, err := scan(rows)
		records = append(records, j)
		return true, err
	})
	return records, err
}

// load returns records with the changes that this transaction has made to them.
func (tx *Tx) load(where string, args ...any) ([]*JobRecord, error) {
	records, err := tx.read(where, args...)
	if err != nil {
		return nil, err
	}
	for i, j := range records {
		if known := tx.known(j.ID); known != nil {
			records[i] = known
		} else {
			tx.loaded[j.ID] = j
		}
	}
	return records, nil
}

func (tx *Tx) known(id string) *JobRecord {
	return cmp.Or(tx.cached(id), tx.loaded[id])
}

// NotFound is the error for an ID that is not in the database.
func NotFound(id string) error { return job.Errorf(job.ErrNotFound, "no local job has the ID %q", id) }

// Get returns a record, or [job.ErrNotFound].
func (tx *Tx) Get(id string) (*JobRecord, error) {
	if j := tx.known(id); j != nil {
		return j, nil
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

// jobOrTrials returns a sweep's trials, in order, or else the job itself.
func (tx *Tx) jobOrTrials(j *JobRecord) ([]*JobRecord, error) {
	if j.Sweep == nil {
		return []*JobRecord{j}, nil
	}
	return tx.load("sweep = ? ORDER BY seq", j.ID)
}

// Select calls visit with each record that may pass a filter, until visit returns false.
// The newest come first, except that a sweep's trials come in order.
func (tx *Tx) Select(f job.Filter, visit func(*JobRecord) bool) error {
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
	return tx.each(selectRecords+strings.Join(where, " AND ")+order, args, func(rows *sql.Rows) (bool, error) {
		j, err := scan(rows)
		return err == nil && visit(j), err
	})
}
