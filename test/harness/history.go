package harness

import (
	"database/sql"
	"fmt"

	_ "modernc.org/sqlite" // the driver
)

// LocalDatabase opens the database of the target named local. The caller closes it.
func (u *User) LocalDatabase() *sql.DB {
	u.Helper()
	db, err := sql.Open("sqlite", "file:"+u.LocalState("stint.db")+"?mode=rw&_pragma=busy_timeout(60000)")
	u.Check(err)
	return db
}

// FillHistory gives the local target count jobs that have succeeded, which would take minutes to run.
// It runs one with the flags, and copies that one's rows as copy2 and so on.
func (u *User) FillHistory(count int, flags ...string) {
	u.Helper()
	const original = "original"
	args := append([]string{"run", "--id", original}, flags...)
	u.Stint(append(args, "--", "true")...)
	db := u.LocalDatabase()
	defer db.Close()
	_, err := db.ExecContext(u.Context(), fmt.Sprintf(`
		CREATE TEMP TABLE copies AS
			WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < %d) SELECT 'copy' || i AS copy FROM n;
		INSERT INTO jobs (id, sweep, name, queue, created, state, entry)
			SELECT copy, sweep, name, queue, created, state, replace(entry, '%[2]s', copy) FROM copies, jobs WHERE id = '%[2]s';
		INSERT INTO plans SELECT copy, replace(plan, '%[2]s', copy) FROM copies, plans WHERE id = '%[2]s';
		PRAGMA wal_checkpoint(TRUNCATE)`, count, original))
	u.Check(err)
}

// FillSweep gives the local target a sweep whose trials have all succeeded, which would take minutes to run. The flags
// describe the sweep, whose key must be n. It runs the first trial, and copies its row to the others with a loss of their own.
func (u *User) FillSweep(id string, flags ...string) {
	u.Helper()
	args := append([]string{"--hold", "--id", id}, flags...)
	u.Submit(append(args, "--", "sh", "-c", "echo step=1 loss=0.75 acc=0.25; echo step=2 loss=0.5 acc=0.5; echo {{n}} >model")...)
	u.Stint("release", id+".0")
	u.Stint("wait", id+".0")
	db := u.LocalDatabase()
	defer db.Close()
	_, err := db.ExecContext(u.Context(), fmt.Sprintf(`
		UPDATE jobs SET state = 'succeeded', entry = json_set((SELECT entry FROM jobs WHERE id = '%[1]s.0'),
			'$.status.id', id, '$.status.params', entry -> '$.status.params', '$.status.metricRanges.loss.min', seq * 7919 %% 10007 / 20014.0)
			WHERE sweep = '%[1]s';
		UPDATE jobs SET state = 'succeeded', entry = json_set(entry, '$.status.state', 'succeeded', '$.status.unpulled', json('true'),
			'$.unpulledTrials', entry -> '$.status.sweep.total', '$.status.sweep.counts', json_object('succeeded', entry -> '$.status.sweep.total'))
			WHERE id = '%[1]s';
		PRAGMA wal_checkpoint(TRUNCATE)`, id))
	u.Check(err)
}
