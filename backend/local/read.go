package local

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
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
		status.Message = "stopping: " + cmp.Or(j.Stop.Message, string(j.Stop.Reason))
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
		p, err := tx.Plan(j)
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

func (d *localDriver) List(ctx context.Context, filter job.Filter) (list []job.Status, err error) {
	err = d.view(ctx, func(tx *jobdb.Tx) error {
		list = nil
		for j := range tx.Select(filter) {
			if status := d.status(ctx, j); filter.Matches(status) {
				status.Attempts = nil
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
