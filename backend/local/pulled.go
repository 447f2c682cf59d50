package local

import (
	"context"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

func (d *localDriver) PulledParts(ctx context.Context, id string) ([]job.Part, error) {
	e, err := d.entry(ctx, id)
	if err != nil {
		return nil, err
	}
	parts, err := d.reader.PulledParts(ctx, id)
	if err != nil || e.Unpulled || e.LeftFiles || len(e.Replicas) == 0 || len(e.Attempts) == 0 {
		return parts, err
	}
	// Version 1 of the database noted only here that the last attempt's results were pulled, and not if a later one was due.
	last := e.Attempts[len(e.Attempts)-1]
	record, err := jobdir.ReadRecord(ctx, d.tree, id, last.Number, e.Replicas[0].Name)
	if record != nil && record.Version == 1 && last.State == e.State {
		parts = append(parts, job.PartResults)
	}
	return parts, err
}

func (d *localDriver) MarkPulled(ctx context.Context, id string, parts []job.Part) error {
	e, err := d.entry(ctx, id)
	switch {
	case err != nil:
		return err
	case len(parts) > 0:
		return d.reader.MarkPulled(ctx, id, parts)
	case !e.Unpulled:
		return nil
	}
	return d.withJob(ctx, id, (*ledger.Ledger).Update, func(tx *ledger.Tx, e *ledger.Entry) error {
		members, err := tx.Members(e)
		if err != nil {
			return err
		}
		for _, m := range members {
			if m.Unpulled {
				m.Unpulled = false
				if err := tx.Put(m); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
