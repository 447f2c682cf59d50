package jobdb

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"syscall"
	"time"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/internal/base/backoff"
)

// Jobs write to the disk that holds the database. When they have filled it, they must still be ended, listed and removed.
// So while jobs run, the write-ahead log has space allocated beyond its end, which no job can take. If that is not
// enough, as when a command has to make a new log, a file called the reserve is deleted to free some space.

const (
	reserveFile = "reserve"
	reserveSize = 1 << 20
	// The space beyond the log's end is logAhead, plus logPerJob for each job that may have to be ended.
	logAhead  = 1 << 20
	logPerJob = 2 << 10
	// startSize is about what an agent writes before it can report a failure by itself.
	startSize = 64 << 10
)

// filling returns random bytes. Zeros would take no space on a file system that compresses.
func filling(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return data
}

// Reserve brings the reserve to its full size, or as near as it can. No job is accepted or started while this fails.
func (f Folder) Reserve() error {
	if info, err := os.Stat(f.Path(reserveFile)); err == nil && info.Size() >= reserveSize {
		return nil
	}
	file, err := os.OpenFile(f.Path(reserveFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(filling(reserveSize))
	return errors.Join(err, file.Close())
}

// IsFull reports whether the disk or quota lacks the space to start a job.
func (f Folder) IsFull() bool {
	if IsDiskFull(f.Reserve()) {
		return true
	}
	probe, err := os.CreateTemp(f.Path(SchedulerDir), "probe")
	if err != nil {
		return IsDiskFull(err)
	}
	_ = os.Remove(probe.Name()) // so that nothing is left even if this process is killed
	_, err = probe.Write(filling(startSize))
	return IsDiskFull(errors.Join(err, probe.Close()))
}

// AllocateLog sets aside the space to record the end of a number of jobs, and reports whether there was enough.
func (db *DB) AllocateLog(jobs int) bool {
	path := db.Path(DatabaseFile + "-wal")
	info, err := os.Stat(path)
	if err != nil {
		return true
	}
	size := info.Size() + logAhead + int64(jobs)*logPerJob
	if size <= db.logAllocated {
		return true
	}
	// Take a little more, so that this is seldom needed. A file system that cannot allocate ahead has only the reserve.
	size += logAhead / 4
	if IsDiskFull(machine.Allocate(path, size)) {
		return false
	}
	db.logAllocated = size
	return true
}

// withReserve frees space and tries again if do could not write. It first reuses the log, and then deletes the reserve.
func (db *DB) withReserve(do func() error) error {
	err := do()
	// A write error is all that SQLite reports for a full quota, or for a log that has reached `ulimit -f`.
	// SQLite reuses the log only if no other process is reading at that instant, so one rewind may not be enough.
	const tries = 5
	for range tries {
		if !IsDiskFull(err) && sqliteCode(err) != sqlite3.SQLITE_IOERR_WRITE {
			break
		}
		rewound := db.rewindLog()
		err = do()
		if !rewound {
			break
		}
	}
	if IsDiskFull(err) && os.Remove(db.Path(reserveFile)) == nil {
		db.spentReserve.Store(true)
		db.rewindLog()
		err = do()
	}
	return err
}

// rewindLog moves the log's content into the database, so that the next change is written over its start.
// It reports whether it could.
func (db *DB) rewindLog() bool {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.conn == nil {
		return false
	}
	// Another process may be in the way for a moment.
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	err := backoff.Poll(ctx, time.Millisecond, time.Millisecond, func() (bool, error) {
		var busy, frames, moved int
		err := db.conn.QueryRowContext(uninterrupted, "PRAGMA wal_checkpoint(RESTART)").Scan(&busy, &frames, &moved)
		if sqliteCode(err)&0xff == sqlite3.SQLITE_BUSY {
			return false, nil
		}
		return busy == 0, err
	})
	return err == nil
}

// addSparePages leaves 256 KiB of free pages in the database. The log can be reused only once its content
// has moved there, and on a full disk the file cannot grow to take it.
const addSparePages = `
CREATE TABLE spare (filling BLOB);
INSERT INTO spare VALUES (randomblob(262144));
DROP TABLE spare;
`

// keepSparePages adds them again once half are used. The database works without them, so a failure is ignored.
func (db *DB) keepSparePages(ctx context.Context) {
	const half = 32
	var free int
	err := db.conn.QueryRowContext(ctx, "PRAGMA freelist_count").Scan(&free)
	if err != nil || free >= half || db.IsFull() {
		return
	}
	if _, err := db.conn.ExecContext(ctx, "BEGIN IMMEDIATE;"+addSparePages+"COMMIT; PRAGMA wal_checkpoint(PASSIVE)"); err != nil {
		_, _ = db.conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK")
	}
}

// IsDiskFull reports whether err was caused by a full disk or quota.
func IsDiskFull(err error) bool {
	code := sqliteCode(err)
	return code == sqlite3.SQLITE_FULL || code == sqlite3.SQLITE_IOERR_SHMSIZE || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
