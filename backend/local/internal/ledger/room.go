package ledger

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"syscall"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/stintml/stint/backend/local/internal/machine"
)

// Jobs write to the disk that holds the record, and must still end, and be listed and removed, once they have filled it.
// While jobs run, the database's log has space allocated ahead of its end, which no job can take. The reserve is a file
// that is deleted when that is not enough, as when a command finds the database closed and has to make a new log.

const (
	reserveFile = "reserve"
	reserveSize = 1 << 20
	// The log is kept logAhead longer than it is, and logPerEntry more for each entry that may have to be ended.
	logAhead    = 1 << 20
	logPerEntry = 2 << 10
	// startSize is about what an agent writes before it can report a failure by itself.
	startSize = 64 << 10
)

// filling is not zeros, which would take no room on a file system that compresses.
func filling(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return data
}

// Reserve makes the reserve whole. No job is accepted or started without all of it. What part it gets, it keeps.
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

// IsFull reports whether the disk or quota lacks the room to start a job.
func (f Folder) IsFull() bool {
	if IsDiskFull(f.Reserve()) {
		return true
	}
	probe, err := os.CreateTemp(f.Path(SchedulerDir), "probe")
	if err != nil {
		return IsDiskFull(err)
	}
	_ = os.Remove(probe.Name()) // so that it goes with this process, however that ends
	_, err = probe.Write(filling(startSize))
	return IsDiskFull(errors.Join(err, probe.Close()))
}

// HasRoomToEnd sets aside the space with which a number of entries can be ended, and reports whether there was enough.
func (tx *Tx) HasRoomToEnd(entries int) bool {
	l := tx.ledger
	path := l.Path(DatabaseFile + "-wal")
	info, err := os.Stat(path)
	if err != nil {
		return true
	}
	size := info.Size() + logAhead + int64(entries)*logPerEntry
	if size <= l.logRoom {
		return true
	}
	// A step further, so that this is seldom needed. A file system that cannot allocate ahead has only the reserve.
	size += logAhead / 4
	if IsDiskFull(machine.Allocate(path, size)) {
		return false
	}
	l.logRoom = size
	return true
}

// withReserve makes room and tries again if do could not write: first by reusing the log, and then by giving up the reserve.
func (l *Ledger) withReserve(do func() error) error {
	err := do()
	if IsDiskFull(err) || isWriteError(err) {
		l.rewindLog()
		err = do()
	}
	if IsDiskFull(err) && os.Remove(l.Path(reserveFile)) == nil {
		l.spentReserve.Store(true)
		l.rewindLog()
		err = do()
	}
	return err
}

// rewindLog moves the log's content into the database, so that the next change is written over its start.
func (l *Ledger) rewindLog() {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Another process may be in the way for a moment. The next write shows whether it helped.
	for deadline := time.Now().Add(2 * time.Second); l.conn != nil && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		var busy, frames, moved int
		err := l.conn.QueryRowContext(context.Background(), "PRAGMA wal_checkpoint(RESTART)").Scan(&busy, &frames, &moved)
		if err != nil || busy == 0 {
			return
		}
	}
}

// addSparePages leaves 256 KiB of free pages in the database. The log can be reused only once its content
// has moved there, and on a full disk the file cannot grow to take it.
const addSparePages = `
CREATE TABLE spare (filling BLOB);
INSERT INTO spare VALUES (randomblob(262144));
DROP TABLE spare;
`

// keepSparePages adds them again once half are used. Without them the record still works, so a failure is passed over.
func (l *Ledger) keepSparePages(ctx context.Context) {
	const half = 32
	var free int
	if l.conn.QueryRowContext(ctx, "PRAGMA freelist_count").Scan(&free) != nil || free >= half || l.IsFull() {
		return
	}
	if _, err := l.conn.ExecContext(ctx, "BEGIN IMMEDIATE;"+addSparePages+"COMMIT; PRAGMA wal_checkpoint(PASSIVE)"); err != nil {
		_, _ = l.conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK")
	}
}

// IsDiskFull reports whether err comes of a full disk or quota.
func IsDiskFull(err error) bool {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		return failure.Code() == sqlite3.SQLITE_FULL || failure.Code() == sqlite3.SQLITE_IOERR_SHMSIZE
	}
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// isWriteError is all that SQLite tells of a full quota, or of a log that has reached `ulimit -f`.
func isWriteError(err error) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && failure.Code() == sqlite3.SQLITE_IOERR_WRITE
}
