package local

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/scheduler"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// status returns a job's status, with what its agents have recorded of the attempt in progress.
func (d *localDriver) status(ctx context.Context, j *jobdb.JobRecord) *job.Status {
	status := j.Status
	status.Target = d.target.Name
	if j.Current == nil {
		return &status
	}
	attempt := j.DecideAttempt(&status, lifecycle.Evidence{Report: lifecycle.Report{State: job.Running}, Records: d.liveRecords(ctx, j)})
	status.Attempts = append(slices.Clip(j.Attempts), attempt)
	status.StartedAt = cmp.Or(j.StartedAt, attempt.StartedAt)
	if j.Stop != nil {
		status.Message = "it was told to stop (" + cmp.Or(j.Stop.Message, strings.ToLower(string(j.Stop.Reason))) + "), and has not ended yet"
	}
	return &status
}

// liveRecords returns a record for each replica of the attempt in progress. One that has written none shows as starting.
func (d *localDriver) liveRecords(ctx context.Context, j *jobdb.JobRecord) []jobdir.Record {
	records, _ := d.Records(ctx, j.ID, j.Attempt)
	for _, a := range j.Current.Allocations {
		records = slices.DeleteFunc(records, func(r jobdir.Record) bool { return r.Rank == a.Rank && a.Replaced(&r) })
		if !slices.ContainsFunc(records, func(r jobdir.Record) bool { return r.Rank == a.Rank }) {
			records = append(records, jobdir.Record{Attempt: j.Attempt, Replica: job.Replica{Name: a.Name, Role: a.Role, Rank: a.Rank, State: job.Starting}})
		}
	}
	// A verdict does not count yet. The scheduler ends the attempt once no process is left.
	for i := range records {
		records[i].Verdict = nil
	}
	return records
}

func (d *localDriver) Get(ctx context.Context, id string) (status *job.Status, err error) {
	err = d.withJob(ctx, id, readOnly, func(tx *jobdb.Tx, j *jobdb.JobRecord) error {
		status = d.status(ctx, j)
		p, err := d.planOf(ctx, tx, j)
		if errors.Is(err, jobdb.ErrDamagedPlan) {
			status.Warnings = append(status.Warnings, err.Error())
		} else if err == nil {
			status.Spec = &p.Spec
			status.Code = &p.Code
		}
		return nil
	})
	return status, err
}

// planOf returns a job's plan. A sweep's may list thousands of trials, so it is not decoded again for each.
func (d *localDriver) planOf(ctx context.Context, tx *jobdb.Tx, j *jobdb.JobRecord) (*plan.Plan, error) {
	if !j.IsTrial() && j.Sweep == nil {
		return tx.Plan(j)
	}
	// The ID may have been used again since.
	key := j.RootID() + " " + j.CreatedAt.String()
	return d.plans.Get(ctx, key, func() (*plan.Plan, error) { return tx.Plan(j) })
}

func (d *localDriver) List(ctx context.Context, filter job.Filter) (list []job.Status, err error) {
	err = d.view(ctx, func(tx *jobdb.Tx) error {
		list = nil
		var sweepPlan *plan.Plan
		if filter.TrialsOf != "" {
			if sweep, err := tx.Get(filter.TrialsOf); err == nil && sweep.Sweep != nil {
				list = make([]job.Status, 0, sweep.Sweep.Total)
				sweepPlan, _ = d.planOf(ctx, tx, sweep) // Get reports one that is damaged
			}
		}
		for j := range tx.Select(filter) {
			if status := d.status(ctx, j); filter.Matches(status) {
				if filter.TrialsOf == "" {
					status.Attempts = nil
				}
				if sweepPlan != nil {
					status.Spec = &sweepPlan.Spec
				}
				status.Events = nil
				list = append(list, *status)
			}
			enough := filter.Limit > 0 && filter.TrialsOf == "" && len(list) >= filter.Limit
			if enough || ctx.Err() != nil {
				break
			}
		}
		return ctx.Err()
	})
	return list, err
}

const (
	// watchPoll is how often a watcher looks without being woken, and makes sure that a scheduler runs.
	watchPoll = time.Second
	// Every change in the database wakes every watcher, so each looks at most watchBurst times in a watchWindow.
	watchBurst  = 16
	watchWindow = 100 * time.Millisecond
)

func (d *localDriver) Watch(ctx context.Context, id string) iter.Seq2[*job.Status, error] {
	return func(yield func(*job.Status, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		w := &watcher{localDriver: d, stopReplica: func() {}}
		var previous *job.Status
		for {
			j, err := d.record(ctx, id)
			if err != nil {
				yield(nil, err)
				return
			}
			status := d.status(ctx, j)
			if !reflect.DeepEqual(status, previous) {
				previous = new(*status)
				if !yield(status, nil) || previous.State.Final() {
					return
				}
			}
			if err := w.await(ctx, previous); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// watcher waits for a job to change, either in the database or in the record of a replica that is starting.
type watcher struct {
	*localDriver
	databaseChanged, replicaChanged <-chan struct{}
	// replicaDir is the folder that replicaChanged reports on, until stopReplica is called.
	replicaDir  string
	stopReplica func()

	checkedAt, windowStart time.Time
	looks                  int
}

// await returns when the job may have changed. After it has begun to watch
// something it returns at once, because that may have changed just before.
func (w *watcher) await(ctx context.Context, status *job.Status) (err error) {
	if w.databaseChanged == nil {
		w.checkedAt = time.Now()
		w.databaseChanged, err = w.tree.Changes(ctx, jobdb.ChangesDir)
		return err
	}
	dir := ""
	if i := slices.IndexFunc(status.Replicas, func(r job.Replica) bool { return r.State == job.Starting }); i >= 0 {
		dir = jobdir.Replica(status.ID, status.Attempt, status.Replicas[i].Name)
	}
	if dir != w.replicaDir {
		w.stopReplica()
		w.replicaDir = dir
		w.replicaChanged = nil
		if dir != "" {
			ctx, w.stopReplica = context.WithCancel(ctx)
			w.replicaChanged, err = w.tree.Changes(ctx, dir)
			return err
		}
	}

	w.looks++
	if w.looks > watchBurst {
		time.Sleep(time.Until(w.windowStart.Add(watchWindow)))
		w.windowStart = time.Now()
		w.looks = 0
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-w.databaseChanged:
	case <-w.replicaChanged:
	case <-time.After(watchPoll):
	}
	if time.Since(w.checkedAt) < watchPoll {
		return nil
	}
	w.checkedAt = time.Now()
	db, err := w.database(ctx)
	if db != nil && !scheduler.Listening(w.folder) {
		w.startScheduler(ctx, db)
	}
	return err
}

// The methods below add to those of jobdir.Reader what only the database knows, such as whether a job exists.

func (d *localDriver) ListFiles(ctx context.Context, id string, set driver.FileSet) ([]job.File, error) {
	if _, err := d.record(ctx, id); err != nil {
		return nil, err
	}
	return d.Reader.ListFiles(ctx, id, set)
}

func (d *localDriver) Telemetry(ctx context.Context, id string) ([]job.Telemetry, error) {
	if _, err := d.record(ctx, id); err != nil {
		return nil, err
	}
	return d.Reader.Telemetry(ctx, id)
}

func (d *localDriver) ReadLog(ctx context.Context, id string, req driver.LogRequest) iter.Seq2[driver.LogChunk, error] {
	return func(yield func(driver.LogChunk, error) bool) {
		j, err := d.record(ctx, id)
		if err != nil {
			yield(driver.LogChunk{}, err)
			return
		}
		req.Follow = req.Follow && !j.State.Final()
		d.Reader.ReadLog(ctx, id, req)(yield)
	}
}

func (d *localDriver) PulledParts(ctx context.Context, id string) ([]job.Part, error) {
	j, err := d.record(ctx, id)
	if err != nil {
		return nil, err
	}
	parts, err := d.Reader.PulledParts(ctx, id)
	if err != nil || j.Unpulled || j.LeftFiles || len(j.Replicas) == 0 || len(j.Attempts) == 0 {
		return parts, err
	}
	// In version 1 the only sign of a pull was that Unpulled was clear. It was also clear if the job ended between attempts.
	last := j.Attempts[len(j.Attempts)-1]
	record, err := jobdir.ReadRecord(ctx, d.tree, id, last.Number, j.Replicas[0].Name)
	if record != nil && record.Version == 1 && last.State == j.State {
		parts = append(parts, job.PartResults)
	}
	return parts, err
}

func (d *localDriver) MarkPulled(ctx context.Context, id string, parts []job.Part) error {
	j, err := d.record(ctx, id)
	switch {
	case err != nil:
		return err
	case len(parts) > 0:
		return d.Reader.MarkPulled(ctx, id, parts)
	case !j.Unpulled:
		return nil
	}
	return d.withJob(ctx, id, write, func(tx *jobdb.Tx, j *jobdb.JobRecord) error {
		for _, j := range tx.JobOrTrials(j) {
			if j.Unpulled {
				j.Unpulled = false
				tx.Put(j)
			}
		}
		return nil
	})
}
