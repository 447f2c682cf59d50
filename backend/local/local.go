// Package local runs jobs on this machine. A SQLite database holds the job records, and
// a scheduler that starts on demand shares out slots, CPUs, memory and GPUs.
package local

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/scheduler"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/recent"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
)

// Backend returns the local backend.
func Backend() driver.Backend {
	return driver.Backend{Name: "local", Implicit: true, Settings: func() any { return new(machine.Settings) }, Open: open}
}

// SchedulerCommand is the subcommand of stint that calls [RunScheduler].
const SchedulerCommand = scheduler.Command

// RunScheduler is `stint __scheduler ARGS`, which the backend starts by itself.
// It takes over the process, and returns its exit code.
func RunScheduler(ctx context.Context, args []string) int {
	run := scheduler.Run
	if len(args) == 2 && args[1] == scheduler.NotifyArgument {
		run = scheduler.Notify
		args = args[:1]
	}
	if len(args) != 1 || !filepath.IsAbs(args[0]) {
		fmt.Fprintf(os.Stderr, "usage: stint %s /STATE/FOLDER\n", scheduler.Command)
		return 2
	}
	if err := run(ctx, jobdb.Folder(args[0])); err != nil {
		fmt.Fprintln(os.Stderr, "stint scheduler:", err)
		return 1
	}
	return 0
}

type localDriver struct {
	// Reader reads the job tree, which tree also writes.
	jobdir.Reader
	tree     *storage.Dir
	target   driver.Target
	settings machine.Settings
	folder   jobdb.Folder
	// plans holds the plans of the sweeps that were just read.
	plans recent.Cache[plan.Plan]

	mu sync.Mutex
	db *jobdb.DB
}

var (
	_ driver.Watcher      = (*localDriver)(nil)
	_ driver.Preconnector = (*localDriver)(nil)
	_ driver.FileKeeper   = (*localDriver)(nil)
	_ driver.Pruner       = (*localDriver)(nil)
	_ driver.CachePruner  = (*localDriver)(nil)
	_ driver.Changer      = (*localDriver)(nil)
	_ driver.Connector    = (*localDriver)(nil)
	_ driver.Inspector    = (*localDriver)(nil)
	_ driver.QueueLister  = (*localDriver)(nil)
	_ driver.NodeLister   = (*localDriver)(nil)
)

func open(target driver.Target) (driver.Driver, error) {
	dir, err := filepath.Abs(target.StateDir)
	if err != nil {
		return nil, err
	}
	d := &localDriver{target: target, folder: jobdb.Folder(dir), tree: storage.NewOwnDir(dir)}
	d.Reader = jobdir.Reader{Store: d.tree, AwaitEnd: jobdir.AwaitEndBy(d.Watch)}
	if settings, ok := target.Settings.(*machine.Settings); ok {
		d.settings = *settings
	}
	if err := d.settings.Validate(); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *localDriver) Capabilities() driver.Capabilities {
	return driver.Capabilities{
		Features: []driver.Feature{
			driver.Image, driver.InPlace, driver.CPUs, driver.Memory, driver.Disk, driver.GPUs, driver.GPUType,
			driver.MultiNode, driver.Elastic, driver.Queue, driver.Priority, driver.Share, driver.Hold, driver.After,
			driver.Retries, driver.UntilDone, driver.Sweep, driver.MaxParallel, driver.Resume, driver.Interactive, driver.TensorBoard,
			driver.SameMachine, driver.Exec,
		},
		InputSchemes:  []string{"s3", "remote"},
		OutputSchemes: []string{"s3"},
	}
}

func (d *localDriver) Close() (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.db != nil {
		err = d.db.Close()
		d.db = nil
	}
	return err
}

// Preconnect implements [driver.Preconnector].
func (d *localDriver) Preconnect(ctx context.Context) error {
	_, _ = d.database(ctx) // the submit tries again, and explains a failure
	return nil
}

// database opens the job database. The first time, it also stores changed settings and restarts a dead scheduler.
// It returns nil if no job was ever submitted, since only a submit creates anything.
func (d *localDriver) database(ctx context.Context) (*jobdb.DB, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.db != nil {
		return d.db, nil
	}
	db, err := jobdb.Open(ctx, d.folder)
	if err != nil {
		return nil, ignore.Missing(err)
	}
	if err := d.storeSettings(ctx, db); err != nil {
		db.Close()
		return nil, err
	}
	if db.Migrated {
		// The scheduler of an earlier release exits when it sees the new version. Until then it keeps a new one from starting.
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		_ = backoff.Poll(ctx, schedulerPoll, schedulerPoll, func() (bool, error) { return !scheduler.Wake(d.folder), nil })
	}
	d.db = db
	if !scheduler.Listening(d.folder) {
		d.startScheduler(ctx, db)
	}
	return db, nil
}

// schedulerPoll is how often to look for a scheduler that is starting or exiting.
const schedulerPoll = 20 * time.Millisecond

// storeSettings gives the scheduler the target's settings, if they have changed.
func (d *localDriver) storeSettings(ctx context.Context, db *jobdb.DB) error {
	stored, err := jobdb.Read(ctx, db, (*jobdb.Tx).Machine)
	if err != nil || stored.Settings.Equal(d.settings) {
		return err
	}
	defer scheduler.Wake(d.folder)
	return db.Update(ctx, func(tx *jobdb.Tx) error {
		m := tx.Machine()
		m.Settings = d.settings
		tx.SetMachine(m)
		return nil
	})
}

// startScheduler starts a scheduler if there is work. A failure is only a warning,
// since the jobs are safe in the database and the next command tries again.
func (d *localDriver) startScheduler(ctx context.Context, db *jobdb.DB) {
	hasWork, err := jobdb.Read(ctx, db, (*jobdb.Tx).HasWork)
	if err == nil && hasWork {
		var stint string
		stint, err = d.target.Programs.Stint()
		if err == nil {
			err = scheduler.Start(d.folder, stint)
		}
	}
	if err != nil && ctx.Err() == nil {
		d.target.Notify("no local job can start: " + err.Error())
	}
}

// wake has a scheduler act on what was just committed.
func (d *localDriver) wake(ctx context.Context, db *jobdb.DB) {
	// A scheduler with tighter limits than this process has must be replaced, or given a launcher.
	if !scheduler.Wake(d.folder) || !scheduler.Covers(d.folder) {
		d.startScheduler(context.WithoutCancel(ctx), db)
	}
}

// view reads the database, and does nothing if there is none.
func (d *localDriver) view(ctx context.Context, read func(*jobdb.Tx) error) error {
	db, err := d.database(ctx)
	if db == nil {
		return err
	}
	return db.View(ctx, read)
}

// access is the kind of transaction that withJob runs.
type access int

const (
	readOnly access = iota
	write
	writeAndWake
)

// withJob runs a transaction on one job, sweep or trial.
func (d *localDriver) withJob(ctx context.Context, id string, mode access, do func(*jobdb.Tx, *jobdb.JobRecord) error) error {
	db, err := d.database(ctx)
	if db == nil {
		return cmp.Or(err, jobdb.NotFound(id))
	}
	transact := db.Update
	if mode == readOnly {
		transact = db.View
	}
	err = transact(ctx, func(tx *jobdb.Tx) error {
		j, err := tx.Get(id)
		if err != nil {
			return err
		}
		return do(tx, j)
	})
	if err == nil && mode == writeAndWake {
		d.wake(ctx, db)
	}
	return err
}

// record returns the record of a job, sweep or trial.
func (d *localDriver) record(ctx context.Context, id string) (record *jobdb.JobRecord, err error) {
	err = d.withJob(ctx, id, readOnly, func(_ *jobdb.Tx, j *jobdb.JobRecord) error {
		record = j
		return nil
	})
	return record, err
}
