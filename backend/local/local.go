// Package local runs jobs on this machine. A SQLite database is the record, and
// a scheduler that starts on demand shares out slots, CPUs, memory and GPUs.
package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"time"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/scheduler"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/jobdir"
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
	notifies := len(args) == 2 && args[1] == scheduler.NotifyArgument
	if len(args) != 1 && !notifies || !filepath.IsAbs(args[0]) {
		fmt.Fprintf(os.Stderr, "usage: stint %s /STATE/FOLDER\n", scheduler.Command)
		return 2
	}
	var err error
	if folder := ledger.Folder(args[0]); notifies {
		err = scheduler.Notify(ctx, folder)
	} else {
		err = scheduler.Run(ctx, folder)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "stint scheduler:", err)
		return 1
	}
	return 0
}

type localDriver struct {
	driver.Base
	target   driver.Target
	settings machine.Settings
	folder   ledger.Folder
	tree     *storage.Dir
	reader   jobdir.Reader

	mu     sync.Mutex
	opened *ledger.Ledger
}

func open(target driver.Target) (driver.Driver, error) {
	dir, err := filepath.Abs(target.StateDir)
	if err != nil {
		return nil, err
	}
	d := &localDriver{target: target, folder: ledger.Folder(dir), tree: storage.NewOwnDir(dir)}
	d.reader = jobdir.Reader{Store: d.tree, AwaitEnd: jobdir.AwaitEndBy(d.Watch)}
	if settings, ok := target.Settings.(*machine.Settings); ok {
		d.settings = *settings
	}
	if err := d.settings.Validate(); err != nil {
		return nil, fmt.Errorf("target %q: %w", target.Name, err)
	}
	return d, nil
}

func (d *localDriver) Capabilities() driver.Capabilities {
	return driver.Capabilities{
		Features: []driver.Feature{
			driver.Image, driver.InPlace, driver.CPUs, driver.Memory, driver.Disk, driver.GPUs, driver.GPUType,
			driver.MultiNode, driver.Elastic, driver.Queue, driver.Priority, driver.Share, driver.Hold, driver.After,
			driver.Retries, driver.Sweep, driver.MaxParallel, driver.Resume, driver.Interactive, driver.TensorBoard,
			driver.SameMachine, driver.Exec,
		},
		InputSchemes:  []string{"s3", "remote"},
		OutputSchemes: []string{"s3"},
	}
}

func (d *localDriver) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.opened == nil {
		return nil
	}
	l := d.opened
	d.opened = nil
	return l.Close()
}

// errNoLedger means that no job was ever submitted. Only a submit creates anything.
var errNoLedger = errors.New("no job database")

// ledger opens the record. The first time, it also passes on changed settings and revives a dead scheduler.
func (d *localDriver) ledger(ctx context.Context) (*ledger.Ledger, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.opened != nil {
		return d.opened, nil
	}
	l, err := ledger.Open(ctx, d.folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoLedger
	} else if err != nil {
		return nil, err
	}
	changed, err := d.shareSettings(ctx, l)
	if err != nil {
		l.Close()
		return nil, err
	}
	if changed {
		scheduler.Wake(d.folder)
	}
	if l.Migrated {
		d.awaitEarlierScheduler(ctx)
	}
	d.opened = l
	d.revive(ctx, l)
	return l, nil
}

func (d *localDriver) shareSettings(ctx context.Context, l *ledger.Ledger) (changed bool, err error) {
	err = l.View(ctx, func(tx *ledger.Tx) error {
		m, err := tx.Machine()
		changed = !reflect.DeepEqual(m.Settings, d.settings.Canonical())
		return err
	})
	if err != nil || !changed {
		return false, err
	}
	return true, l.Update(ctx, func(tx *ledger.Tx) error {
		m, err := tx.Machine()
		m.Settings = d.settings
		return errors.Join(err, tx.SetMachine(m))
	})
}

// awaitEarlierScheduler has the scheduler of an earlier release look at the database, which makes
// it leave. Until it has, it would be taken for one that is going to start the waiting jobs.
func (d *localDriver) awaitEarlierScheduler(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for scheduler.Wake(d.folder) {
		if backoff.Sleep(ctx, 20*time.Millisecond) != nil {
			return
		}
	}
}

// revive starts a scheduler if there is work and none runs.
func (d *localDriver) revive(ctx context.Context, l *ledger.Ledger) {
	if !scheduler.Listening(d.folder) {
		d.startScheduler(ctx, l)
	}
}

// startScheduler starts one if there is work. A failure is told and fails nothing,
// since the jobs are safe in the record and the next command tries again.
func (d *localDriver) startScheduler(ctx context.Context, l *ledger.Ledger) {
	work := false
	err := l.View(ctx, func(tx *ledger.Tx) (err error) {
		work, err = tx.HasWork()
		return err
	})
	if err == nil && work {
		var stint string
		if stint, err = d.target.Programs.Stint(); err == nil {
			err = scheduler.Start(d.folder, stint)
		}
	}
	if err != nil && ctx.Err() == nil {
		d.target.Notify("no local job can start: " + err.Error())
	}
}

// wake has a scheduler act on what was just committed.
func (d *localDriver) wake(ctx context.Context, l *ledger.Ledger) {
	// One that was started under tighter limits than this process has needs a deputy.
	if !scheduler.Wake(d.folder) || !scheduler.Covers(d.folder) {
		d.startScheduler(context.WithoutCancel(ctx), l)
	}
}

// view reads the record, and does nothing where there is none.
func (d *localDriver) view(ctx context.Context, read func(*ledger.Tx) error) error {
	l, err := d.ledger(ctx)
	if errors.Is(err, errNoLedger) {
		return nil
	} else if err != nil {
		return err
	}
	return l.View(ctx, read)
}

// viewJob reads one job, sweep or trial.
func (d *localDriver) viewJob(ctx context.Context, id string, read func(*ledger.Tx, *ledger.Entry) error) error {
	return d.withJob(ctx, id, (*ledger.Ledger).View, read)
}

// updateJob changes one job, sweep or trial, and tells the scheduler.
func (d *localDriver) updateJob(ctx context.Context, id string, change func(*ledger.Tx, *ledger.Entry) error) error {
	return d.withJob(ctx, id, func(l *ledger.Ledger, ctx context.Context, body func(*ledger.Tx) error) error {
		err := l.Update(ctx, body)
		if err == nil {
			d.wake(ctx, l)
		}
		return err
	}, change)
}

type transaction func(*ledger.Ledger, context.Context, func(*ledger.Tx) error) error

func (d *localDriver) withJob(ctx context.Context, id string, in transaction, do func(*ledger.Tx, *ledger.Entry) error) error {
	l, err := d.ledger(ctx)
	if errors.Is(err, errNoLedger) {
		return ledger.NotFound(id)
	} else if err != nil {
		return err
	}
	return in(l, ctx, func(tx *ledger.Tx) error {
		e, err := tx.Get(id)
		if err != nil {
			return err
		}
		return do(tx, e)
	})
}
