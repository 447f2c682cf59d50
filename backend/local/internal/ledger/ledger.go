package ledger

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
	"github.com/stintml/stint/job"
)

// version is that of the schema, of the JSON in it and of the folder.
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

// lockPatience is how long another process may keep the database locked.
const lockPatience = time.Minute

// Ledger is an open record. It is safe for concurrent use.
type Ledger struct {
	Folder
	// Migrated reports that opening it raised the database's version.
	Migrated bool

	mu           sync.Mutex
	db           *sql.DB
	conn         *sql.Conn
	statements   map[string]*sql.Stmt
	spentReserve atomic.Bool
	// logRoom is how much of the disk this process has allocated to the log.
	logRoom int64
	// live is set for the scheduler alone.
	live *mirror
}

// CheckDisk refuses a folder on which the database is unsafe.
func CheckDisk(f Folder, disk machine.Disk) error {
	if disk.Network != "" {
		return job.Errorf(job.ErrUnsupported, "%s is on %s, where the job database could be damaged: set stateDir in config.yaml to a folder on a local disk", f, disk.Network)
	}
	return nil
}

// Create makes the folder and its database, unless they exist.
func Create(ctx context.Context, f Folder) error {
	if _, err := os.Stat(f.Path(DatabaseFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	disk, err := machine.DiskOf(f.Path())
	if err = errors.Join(err, CheckDisk(f, disk)); err != nil {
		return err
	}
	if err := f.create(); err != nil {
		return err
	}
	// It is made aside and linked into place, so that nobody sees half of it.
	draft, err := os.CreateTemp(f.Path(), DatabaseFile+".new*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	db, err := sql.Open("sqlite", address(draft.Name(), "OFF"))
	if err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, "BEGIN;"+schema+addSparePages+"PRAGMA user_version = "+strconv.Itoa(version)+"; COMMIT; PRAGMA journal_mode = WAL")
	if err = errors.Join(err, db.Close(), draft.Sync()); err != nil {
		return err
	}
	// Closing any handle on a file drops the locks that SQLite holds on it in this process.
	draft.Close()
	if err := os.Link(draft.Name(), f.Path(DatabaseFile)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func address(path, synchronous string) string {
	// SQLite's own waits grow to 100 ms. Ours start them again from 1 ms.
	query := url.Values{"mode": {"rw"}, "_pragma": {"busy_timeout(10)", "synchronous(" + synchronous + ")"}}
	return (&url.URL{Scheme: "file", Path: path, RawQuery: query.Encode()}).String()
}

// Open opens the record for a command, whose changes are on the disk when they
// are acknowledged. Where there is no record the error is [fs.ErrNotExist].
func Open(ctx context.Context, f Folder) (*Ledger, error) { return open(ctx, f, "FULL") }

// OpenForScheduler opens the record for the one scheduler. Its changes do not
// wait for the disk, since they follow from the agents' records.
func OpenForScheduler(ctx context.Context, f Folder) (*Ledger, error) {
	l, err := open(ctx, f, "NORMAL")
	if err == nil {
		l.live = &mirror{}
		l.keepSparePages(ctx)
	}
	return l, err
}

func open(ctx context.Context, f Folder, synchronous string) (*Ledger, error) {
	path := f.Path(DatabaseFile)
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	disk, err := machine.DiskOf(f.Path())
	if err = errors.Join(err, CheckDisk(f, disk)); err != nil {
		return nil, err
	}
	db, err := sql.Open("sqlite", address(path, synchronous))
	if err != nil {
		return nil, err
	}
	l := &Ledger{Folder: f, db: db, statements: map[string]*sql.Stmt{}}
	var found int
	err = l.withReserve(func() error {
		return whileLocked(ctx, func() (err error) {
			if l.conn == nil {
				l.conn, err = db.Conn(context.Background())
				if err != nil {
					return err
				}
			}
			return l.conn.QueryRowContext(context.Background(), "PRAGMA user_version").Scan(&found)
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
		l.migrate(ctx, found)
		return l, nil
	}
	l.Close()
	return nil, err
}

// migrate brings an earlier database to this version. Version 1 has the same tables, so only the number
// changes: it keeps an earlier stint, and a scheduler that it left running, from misreading the jobs' trees.
func (l *Ledger) migrate(ctx context.Context, found int) {
	if found == version {
		return
	}
	// A database that cannot be written, as on a full disk, can still be read.
	err := whileLocked(ctx, func() error {
		_, err := l.conn.ExecContext(ctx, "PRAGMA user_version = "+strconv.Itoa(version))
		return err
	})
	l.Migrated = err == nil
}

func (f Folder) tooNew(found int) error {
	return job.Errorf(job.ErrUnsupported, "%s has version %d and this stint reads up to %d: upgrade stint", f.Path(DatabaseFile), found, version)
}

// checkVersion is for a process that may have outlived an upgrade.
func (tx *Tx) checkVersion() error {
	var found int
	err := tx.each("PRAGMA user_version", nil, func(rows *sql.Rows) (bool, error) { return false, rows.Scan(&found) })
	if found > version {
		return tx.ledger.tooNew(found)
	}
	return err
}

// Close closes the database.
func (l *Ledger) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for query, statement := range l.statements {
		statement.Close()
		delete(l.statements, query)
	}
	if l.conn != nil {
		l.conn.Close()
	}
	err := l.db.Close()
	if l.spentReserve.Load() {
		_ = l.Reserve() // as much as there is, before whatever filled the disk takes that too
	}
	return err
}

func whileLocked(ctx context.Context, do func() error) error {
	for deadline := time.Now().Add(lockPatience); ; time.Sleep(time.Millisecond) {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := do()
		failure, ok := errors.AsType[*sqlite.Error](err)
		if !ok || failure.Code()&0xff != sqlite3.SQLITE_BUSY {
			return err
		}
		if time.Now().After(deadline) {
			return job.Errorf(job.ErrUnavailable, "another process has kept the job database locked for %v: is a stint command suspended?", lockPatience)
		}
	}
}

// View runs read against one state of the record. It may run it more than once.
func (l *Ledger) View(ctx context.Context, read func(*Tx) error) error {
	return l.transact(ctx, "BEGIN", read)
}

// Update runs change and commits all that it did, or nothing. It may run it more than once.
func (l *Ledger) Update(ctx context.Context, change func(*Tx) error) error {
	return l.withReserve(func() error { return l.Add(ctx, change) })
}

// Add is [Ledger.Update] for a change that a full disk should refuse.
func (l *Ledger) Add(ctx context.Context, change func(*Tx) error) error {
	return l.transact(ctx, "BEGIN IMMEDIATE", change)
}

func (l *Ledger) transact(ctx context.Context, begin string, body func(*Tx) error) error {
	return whileLocked(ctx, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		tx := &Tx{ledger: l, loaded: map[string]*Entry{}}
		if err := tx.exec(begin); err != nil {
			return err
		}
		tx.Now = time.Now().UTC()
		err := tx.checkVersion()
		if err == nil {
			err = body(tx)
		}
		if err == nil {
			err = tx.commit()
		}
		if err != nil {
			_ = tx.exec("ROLLBACK") // SQLite has often done so itself
			if l.live != nil {
				l.live = &mirror{}
			}
		}
		return err
	})
}
