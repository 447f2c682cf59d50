package slurm

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/backoff"
	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/plan"
	"github.com/stintml/stint/internal/slurmjob"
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
	status.Events = events(&status)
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
	for id, folder := range folders {
		if folder.Entry != nil && job.ValidID(id) && fixed.Matches(new(folder.Entry.Status(id))) {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b string) int { return folders[b].Entry.CreatedAt.Compare(folders[a].Entry.CreatedAt) })
	if filter.Limit > 0 && len(filter.States) == 0 && filter.Queue == "" {
		ids = ids[:min(len(ids), filter.Limit)]
	}
	var statuses []job.Status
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
				status := entry.Status(f.id)
				status.State, status.Message = job.Unknown, f.err.Error()
				statuses = append(statuses, status)
			}
		}
	}
	return statuses, nil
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

// Watch implements [driver.Driver]. It follows the job's files, so a change shows at once
// however seldom Slurm is asked. Slurm's answer is shared by all the jobs that are followed.
func (c *cluster) Watch(ctx context.Context, id string) iter.Seq2[*job.Status, error] {
	return func(yield func(*job.Status, error) bool) {
		if err := c.watch(ctx, id, yield); err != nil {
			yield(nil, err)
		}
	}
}

func (c *cluster) watch(ctx context.Context, id string, yield func(*job.Status, error) bool) error {
	var (
		p       *plan.Plan
		last    *job.Status
		changed = time.Now()
		bell    bell
	)
	defer bell.stop()
	for {
		started := time.Now()
		f, err := c.survey(c.queue.due()).one(ctx, id)
		if err == nil && p == nil {
			p, err = c.readPlan(ctx, id)
		}
		if err != nil {
			return err
		}
		cost := min(time.Since(started), 2*time.Second)
		if status := f.inFull(p); !reflect.DeepEqual(status, last) {
			// The consumer may change what it is given.
			last, changed = f.inFull(p), time.Now()
			if !yield(status, nil) || last.State.Final() {
				return nil
			}
		}
		quiet := time.Since(changed)
		if !f.isSweep() && p != nil {
			folder := f.units[0].folder
			attempt := folder.Latest()
			if attempt == 0 || folder.Verdict() != nil {
				attempt++
			}
			if moved, err := bell.follow(ctx, c, jobdir.Replica(id, attempt, p.Spec.Slots()[0].Name())); err != nil {
				return err
			} else if moved {
				continue // what happened before the watch began raised no signal
			}
		}
		// A growing log signals all the time, so looks are spaced more widely while nothing else changes.
		if err := backoff.Sleep(ctx, min(max(quiet/10, 10*time.Millisecond), 500*time.Millisecond)); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-bell.changes:
		case <-time.After(max(min(quiet/4, 5*time.Second), 250*time.Millisecond, 4*cost)):
		}
	}
}

// bell signals changes in one folder at a time.
type bell struct {
	dir     string
	at      *login
	changes <-chan struct{}
	cancel  context.CancelFunc
}

func (b *bell) follow(ctx context.Context, c *cluster, dir string) (moved bool, err error) {
	at, err := c.link.get(ctx)
	if err != nil || at == b.at && dir == b.dir {
		return false, err
	}
	b.stop()
	ctx, b.cancel = context.WithCancel(ctx)
	b.dir, b.at = dir, at
	b.changes, err = at.Changes(ctx, dir)
	return true, err
}

func (b *bell) stop() {
	if b.cancel != nil {
		b.cancel()
	}
}
