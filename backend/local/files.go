package local

import (
	"context"
	"iter"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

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
