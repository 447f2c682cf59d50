package slurm

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Get implements [driver.Driver].
func (c *cluster) Get(ctx context.Context, id string) (*job.Status, error) {
	f, err := c.survey(c.queue.due()).one(ctx, id)
	if err != nil {
		return nil, err
	}
	p, err := c.readPlan(ctx, id)
	if err != nil {
		return nil, err
	}
	return f.inFull(p), nil
}

// readPlan returns nil for a job whose submit has not got as far.
func (c *cluster) readPlan(ctx context.Context, id string) (*plan.Plan, error) {
	top, _, _ := job.SplitTrialID(id)
	data, err := fetch(ctx, c, func(at *login) ([]byte, error) {
		return storage.ReadFile(ctx, at, slurmjob.File(top, jobdir.PlanFile))
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return plan.Decode(data)
}

func (f *found) use(p *plan.Plan) {
	for _, u := range f.units {
		if p != nil {
			u.spec = &p.Spec
		}
	}
}

func (f *found) inFull(p *plan.Plan) *job.Status {
	f.use(p)
	status := f.status()
	if p != nil {
		status.Code = &p.Code
	}
	return &status
}

// List implements [driver.Driver].
func (c *cluster) List(ctx context.Context, filter job.Filter) ([]job.Status, error) {
	if filter.TrialsOf != "" {
		return c.listTrials(ctx, filter.TrialsOf)
	}
	if strings.ContainsFunc(filter.IDPrefix, func(r rune) bool { return !isPlain(r, "-") }) {
		return nil, nil
	}
	folders, err := fetch(ctx, c, func(at *login) (slurmjob.Folders, error) { return slurmjob.ReadEntries(ctx, at, filter.IDPrefix) })
	if err != nil {
		return nil, err
	}
	// The entry answers these, and they spare reading the other jobs' records.
	fixed := job.Filter{Name: filter.Name, Labels: filter.Labels, Kind: filter.Kind, Since: filter.Since}
	var ids []string
	var statuses []job.Status
	for id, folder := range folders {
		switch {
		case !job.ValidID(id):
		case folder.Err != nil:
			statuses = append(statuses, unreadable(id, &slurmjob.Entry{}, folder.Err))
		case fixed.Matches(new(folder.Entry.Status(id))):
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b string) int { return folders[b].Entry.CreatedAt.Compare(folders[a].Entry.CreatedAt) })
	if filter.Limit > 0 && len(filter.States) == 0 && filter.Queue == "" {
		ids = ids[:min(len(ids), filter.Limit)]
	}
	s := c.survey(c.queue.due())
	for batch := range slices.Chunk(ids, 5000) {
		all, err := s.look(ctx, batch)
		if err != nil {
			return nil, err
		}
		for _, f := range all {
			if f.err == nil {
				statuses = append(statuses, f.status())
			} else if entry := f.top.Entry; entry != nil {
				statuses = append(statuses, unreadable(f.id, entry, f.err))
			}
		}
	}
	return statuses, nil
}

func unreadable(id string, entry *slurmjob.Entry, why error) job.Status {
	status := entry.Status(id)
	status.State = job.Unknown
	status.Message = why.Error()
	return status
}

func (c *cluster) listTrials(ctx context.Context, id string) ([]job.Status, error) {
	f, err := c.survey(c.queue.due()).one(ctx, id)
	if err != nil || !f.isSweep() {
		return nil, err
	}
	p, err := c.readPlan(ctx, id)
	if err != nil {
		return nil, err
	}
	f.use(p)
	return f.trials(), nil
}
