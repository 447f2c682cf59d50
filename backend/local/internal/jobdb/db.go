package jobdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// version covers the schema, the JSON in it and the layout of the folder.
const version = 2

const schema = `
CREATE TABLE jobs (
	seq     INTEGER PRIMARY KEY,
	id      TEXT NOT NULL UNIQUE,
	sweep   TEXT NOT NULL, -- the sweep of a trial, else ''
	name    TEXT NOT NULL,
	queue   TEXT NOT NULL,
	created INTEGER NOT NULL,
	state   TEXT NOT NULL,
	entry   TEXT NOT NULL
);
CREATE INDEX jobs_by_sweep ON jobs (sweep);
CREATE INDEX jobs_by_name ON jobs (name, sweep);
CREATE INDEX jobs_by_state ON jobs (state, sweep);
CREATE TABLE plans (id TEXT PRIMARY KEY, plan TEXT NOT NULL);
-- The bundles and other jobs that each job needs.
CREATE TABLE uses (kind TEXT, what TEXT, id TEXT, PRIMARY KEY (kind, what, id)) WITHOUT ROWID;
CREATE INDEX uses_by_job ON uses (id);
-- The jobs that commands have changed since the scheduler last looked.
CREATE TABLE changed (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
`

// lockTimeout is how long another process may keep the database locked.
const lockTimeout = time.Minute

// DB is an open job database. It is safe for concurrent use.
type DB struct {
	Folder
	// Migrated reports that opening it raised the database's version.
	Migrated bool

	mu           sync.Mutex
	pool         *sql.DB
	conn         *sql.Conn
	statements   map[string]*sql.Stmt
	spentReserve atomic.Bool
	// logAllocated is how much disk space this process has allocated to the write-ahead log.
	logAllocated int64
	// cache is set for the scheduler alone.
	cache *liveCache
}

func (db *DB) isScheduler() bool { return db.cache != nil }

// checkDisk refuses a folder on which the database is unsafe.
func checkDisk(f Folder, describe func(dir string) (machine.Disk, error)) error {
	disk, err := describe(f.Path())
	if disk.Network != "" {
		return job.Errorf(job.ErrUnsupported, "%s is on %s, where the job database could be damaged: set stateDir in config.yaml to a folder on a local disk", f, disk.Network)
	}
	return err
}

// Create makes the folder and its database, unless they exist.
func Create(ctx context.Context, f Folder) error {
	if _, err := os.Stat(f.Path(DatabaseFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := checkDisk(f, machine.DiskOf); err != nil {
		return err
	}
	for _, dir := range []string{PrivateDir, AgentsDir, ChangesDir, SchedulerDir, jobdir.BundlesDir, jobdir.JobsDir} {
		if err := os.MkdirAll(f.Path(dir), 0o700); err != nil {
			return err
		}
	}
	if err := os.Chmod(f.Path(), 0o700); err != nil {
		return err
	}
	// The database is made under another name and linked into place, so that nobody sees half of it.
	draft, err := os.CreateTemp(f.Path(), DatabaseFile+".new*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	pool, err := sql.Open("sqlite", address(draft.Name(), "OFF"))
	if err != nil {
		return err
	}
	_, err = pool.ExecContext(ctx, "BEGIN;"+schema+addSparePages+"PRAGMA user_version = "+strconv.Itoa(version)+"; COMMIT; PRAGMA journal_mode = WAL")
	if err = errors.Join(err, pool.Close(), draft.Sync()); err != nil {
		return err
	}
	// Closing any handle on a file drops the locks that SQLite holds on it in this process.
	draft.Close()
	return ignore.Errors(os.Link(draft.Name(), f.Path(DatabaseFile)), fs.ErrExist)
}

func address(path, synchronous string) string {
	// SQLite's pauses for a lock grow to 100 ms. With a short timeout, whileLocked keeps starting them again at 1 ms.
	query := url.Values{"mode": {"rw"}, "_pragma": {"busy_timeout(10)", "synchronous(" + synchronous + ")"}}
	return (&url.URL{Scheme: "file", Path: path, RawQuery: query.Encode()}).String()
}

// Open opens the database for a command. A change is on the disk by the time
// that its transaction returns. If there is no database the error is [fs.ErrNotExist].
func Open(ctx context.Context, f Folder) (*DB, error) { return open(ctx, f, "FULL") }

// OpenForScheduler opens the database for the scheduler. Its changes do not wait
// for the disk, since after a crash they can be worked out again from the replica records.
func OpenForScheduler(ctx context.Context, f Folder) (*DB, error) {
	db, err := open(ctx, f, "NORMAL")
	if err == nil {
		db.cache = &liveCache{}
		db.keepSparePages(ctx)
	}
	return db, err
}

func open(ctx context.Context, f Folder, synchronous string) (*DB, error) {
	path := f.Path(DatabaseFile)
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	if err := checkDisk(f, machine.DiskOf); err != nil {
		return nil, err
	}
	pool, err := sql.Open("sqlite", address(path, synchronous))
	if err != nil {
		return nil, err
	}
	db := &DB{Folder: f, pool: pool, statements: map[string]*sql.Stmt{}}
	var found int
	err = db.withReserve(func() error {
		return whileLocked(ctx, func() (err error) {
			if db.conn == nil {
				db.conn, err = pool.Conn(context.Background())
				if err != nil {
					return err
				}
			}
			return db.conn.QueryRowContext(context.Background(), "PRAGMA user_version").Scan(&found)
		})
	})
	switch {
	case err != nil:
		err = fmt.Errorf("opening %s: %w", path, err)
	case found > version:
		err = f.tooNew(found)
	case found < 1:
		err = job.Errorf(job.ErrInvalid, "%s is not a job database: move it away to start a new one", path)
	default:
		db.Migrated = found < version && db.migrate(ctx) == nil // one that cannot be written can still be read
		return db, nil
	}
	db.Close()
	return nil, err
}

// migrate brings an earlier database to this version. Version 1 has the same tables, so only the number
// changes. That keeps an earlier stint, and any scheduler that it left running, from misreading the job tree.
func (db *DB) migrate(ctx context.Context) error {
	return whileLocked(ctx, func() error {
		_, err := db.conn.ExecContext(ctx, "PRAGMA user_version = "+strconv.Itoa(version))
		return err
	})
}

func (f Folder) tooNew(found int) error {
	return job.Errorf(job.ErrUnsupported, "%s has version %d and this stint reads up to %d: upgrade stint", f.Path(DatabaseFile), found, version)
}

// Close closes the database.
func (db *DB) Close() error {
	db.mu.Lock()
	defer db.mu.Unlock()
	for query, statement := range db.statements {
		statement.Close()
		delete(db.statements, query)
	}
	if db.conn != nil {
		db.conn.Close()
	}
	err := db.pool.Close()
	if db.spentReserve.Load() {
		_ = db.Reserve() // take back what space there is, before the job that filled the disk does
	}
	return err
}

// whileLocked repeats do for as long as another process has the database locked.
func whileLocked(ctx context.Context, do func() error) error {
	deadline := time.Now().Add(lockTimeout)
	return backoff.Poll(ctx, time.Millisecond, time.Millisecond, func() (bool, error) {
		if err := ctx.Err(); err != nil {
			return true, err
		}
		err := do()
		if sqliteCode(err)&0xff != sqlite3.SQLITE_BUSY {
			return true, err
		}
		if time.Now().After(deadline) {
			return true, job.Errorf(job.ErrUnavailable, "another process has kept the job database locked for %v: is a stint command suspended?", lockTimeout)
		}
		return false, nil
	})
}

// sqliteCode returns the extended result code of an error from SQLite, and 0 for any other.
func sqliteCode(err error) int {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		return failure.Code()
	}
	return 0
}

// View runs read against one state of the database. It may run it more than once.
func (db *DB) View(ctx context.Context, read func(*Tx) error) error {
	return db.transact(ctx, "BEGIN", read)
}

// Read is [DB.View] for a function that returns a value.
func Read[T any](ctx context.Context, db *DB, read func(*Tx) T) (value T, err error) {
	err = db.View(ctx, func(tx *Tx) error {
		value = read(tx)
		return nil
	})
	return value, err
}

// Update runs change and commits all that it did, or nothing. It may run it more than once.
func (db *DB) Update(ctx context.Context, change func(*Tx) error) error {
	return db.withReserve(func() error { return db.UpdateUnlessFull(ctx, change) })
}

// UpdateUnlessFull is [DB.Update] for a change that is not worth the reserve, and so fails on a full disk.
func (db *DB) UpdateUnlessFull(ctx context.Context, change func(*Tx) error) error {
	return db.transact(ctx, "BEGIN IMMEDIATE", change)
}

func (db *DB) transact(ctx context.Context, begin string, body func(*Tx) error) error {
	return whileLocked(ctx, func() error {
		db.mu.Lock()
		defer db.mu.Unlock()
		tx := &Tx{db: db, loaded: map[string]*JobRecord{}, dirty: map[*JobRecord]bool{}}
		tx.exec(begin)
		if tx.err != nil {
			return tx.err
		}
		tx.Now = time.Now().UTC()
		// The version is checked each time, because this process may have outlived an upgrade.
		found := column[int](tx, "PRAGMA user_version")
		if tx.err == nil && found[0] > version {
			tx.err = db.tooNew(found[0])
		}
		if tx.err == nil && tx.check(body(tx)) {
			tx.commit()
		}
		if tx.err != nil {
			_, _ = db.conn.ExecContext(uninterrupted, "ROLLBACK") // SQLite has often done so itself
			if db.isScheduler() {
				db.cache = &liveCache{}
			}
		}
		return tx.err
	})
}
