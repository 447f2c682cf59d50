package local

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"slices"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// status returns an entry with what its agents have recorded of the attempt in progress.
func (d *localDriver) status(ctx context.Context, e *ledger.Entry) *job.Status {
	status := e.Status
	status.Target = d.target.Name
	if e.Run == nil {
		return &status
	}
	records, _ := d.reader.Records(ctx, e.ID, e.Attempt) // without them it shows as starting
	for _, agent := range e.Run.Agents {
		records = slices.DeleteFunc(records, func(r jobdir.Record) bool { return r.Rank == agent.Rank && agent.Succeeds(&r) })
		if !slices.ContainsFunc(records, func(r jobdir.Record) bool { return r.Rank == agent.Rank }) {
			records = append(records, jobdir.Record{Replica: job.Replica{Name: agent.Name, Role: agent.Role, Rank: agent.Rank, State: job.Starting}})
		}
	}
	// The attempt ends when the scheduler says so, which it does once no process is left.
	for i := range records {
		records[i].Verdict = nil
		for _, warning := range records[i].Warnings {
			if !slices.Contains(status.Warnings, warning) {
				status.Warnings = append(slices.Clip(status.Warnings), warning)
			}
		}
	}
	jobdir.AddMetrics(&status, records)
	attempt := jobdir.Fold(nil, e.Attempt, records, false)
	attempt.Replicas = e.WithDevices(attempt.Replicas)
	status.State = attempt.State
	status.Replicas = attempt.Replicas
	status.Attempts = append(slices.Clip(e.Attempts), attempt)
	status.StartedAt = cmp.Or(status.StartedAt, attempt.StartedAt)
	if e.Stop != nil {
		status.Message = "stopping: " + cmp.Or(e.Stop.Message, string(e.Stop.Reason))
	}
	return &status
}

func (d *localDriver) Get(ctx context.Context, id string) (status *job.Status, err error) {
	err = d.viewJob(ctx, id, func(tx *ledger.Tx, e *ledger.Entry) error {
		status = d.status(ctx, e)
		p, err := tx.Plan(e)
		if errors.Is(err, ledger.ErrDamagedPlan) {
			status.Warnings = append(status.Warnings, err.Error())
			return nil
		} else if err != nil {
			return err
		}
		status.Spec = &p.Spec
		status.Code = &p.Code
		return nil
	})
	return status, err
}

func (d *localDriver) List(ctx context.Context, filter job.Filter) (list []job.Status, err error) {
	err = d.view(ctx, func(tx *ledger.Tx) error {
		list = nil
		return tx.Select(filter, func(e *ledger.Entry) bool {
			if status := d.status(ctx, e); filter.Matches(status) {
				status.Attempts = nil
				status.Events = nil
				list = append(list, *status)
			}
			return ctx.Err() == nil && (filter.Limit <= 0 || filter.TrialsOf != "" || len(list) < filter.Limit)
		})
	})
	return list, cmp.Or(err, ctx.Err())
}

func (d *localDriver) entry(ctx context.Context, id string) (entry *ledger.Entry, err error) {
	err = d.viewJob(ctx, id, func(_ *ledger.Tx, e *ledger.Entry) error {
		entry = e
		return nil
	})
	return entry, err
}

// ofJob answers from the tree for a job that is in the record.
func ofJob[T any](ctx context.Context, d *localDriver, id string, read func(context.Context, string) ([]T, error)) ([]T, error) {
	if _, err := d.entry(ctx, id); err != nil {
		return nil, err
	}
	return read(ctx, id)
}

func (d *localDriver) ListFiles(ctx context.Context, id string, set driver.FileSet) ([]job.File, error) {
	if _, err := d.entry(ctx, id); err != nil {
		return nil, err
	}
	return d.reader.ListFiles(ctx, id, set)
}

func (d *localDriver) Telemetry(ctx context.Context, id string) ([]job.Telemetry, error) {
	return ofJob(ctx, d, id, d.reader.Telemetry)
}

func (d *localDriver) OpenFile(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error) {
	return d.reader.OpenFile(ctx, id, file, offset)
}

func (d *localDriver) ReadLog(ctx context.Context, id string, req driver.LogRequest) iter.Seq2[driver.LogChunk, error] {
	return func(yield func(driver.LogChunk, error) bool) {
		e, err := d.entry(ctx, id)
		if err != nil {
			yield(driver.LogChunk{}, err)
			return
		}
		req.Follow = req.Follow && !e.State.Final()
		d.reader.ReadLog(ctx, id, req)(yield)
	}
}
