// Package history gives the local target a long past, which would take minutes to run.
package history

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"testing"

	_ "modernc.org/sqlite" // the driver
)

// Original is the ID of the ended job that is copied.
const Original = "original"

// Fill copies the rows of [Original] in the STINT_HOME home, as copy2 and so on, until there are count.
func Fill(tb testing.TB, home string, count int) {
	tb.Helper()
	db, err := sql.Open("sqlite", "file:"+filepath.Join(home, "targets", "local", "stint.db")+"?mode=rw&_pragma=busy_timeout(60000)")
	if err != nil {
		tb.Fatal(err)
	}
	defer db.Close()
	_, err = db.ExecContext(tb.Context(), fmt.Sprintf(`
		CREATE TEMP TABLE copies AS
			WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < %d) SELECT 'copy' || i AS copy FROM n;
		INSERT INTO jobs (id, sweep, name, queue, created, state, entry)
			SELECT copy, sweep, name, queue, created, state, replace(entry, '%[2]s', copy) FROM copies, jobs WHERE id = '%[2]s';
		INSERT INTO plans SELECT copy, replace(plan, '%[2]s', copy) FROM copies, plans WHERE id = '%[2]s';
		PRAGMA wal_checkpoint(TRUNCATE)`, count, Original))
	if err != nil {
		tb.Fatal(err)
	}
}
