package slurm

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// overdueAfter is how long a cancelled job may still be seen waiting before it is cancelled again.
const overdueAfter = 10 * time.Second

// survey is one look at some jobs. However many they are, it reads the storage
// in one request, and asks Slurm only if one of them has not recorded its end.
type survey struct {
	*cluster
	// notBefore is the time of the oldest answer of squeue that will do.
	notBefore time.Time
	// patient makes it wait for a busy controller, as a request that changes a job must.
	patient bool
	// others holds the jobs that were looked at because these wait for them.
	others map[string]*job.Status
}

// found is a job or a trial, as one unit, or a sweep, as one for each trial.
type found struct {
	id    string
	top   *slurmjob.Folder
	units []*unit
	// err is set, in place of the rest, for a job whose files cannot be understood.
	err error
}

func (f *found) isSweep() bool { return f.units[0].id != f.id }

// doubt returns why the state of some unit is not confirmed, or nil.
func (f *found) doubt() *job.Cause {
	for _, u := range f.units {
		if u.doubt != nil && !u.settled() {
			return u.doubt
		}
	}
	return nil
}

// live returns the units that Slurm may still run.
func (f *found) live() []*unit {
	return slices.DeleteFunc(slices.Clone(f.units), func(u *unit) bool { return u.settled() || u.gone() })
}

func (f *found) trials() []job.Status {
	statuses := make([]job.Status, len(f.units))
	for i, u := range f.units {
		statuses[i] = u.status()
	}
	return statuses
}

func (f *found) status() job.Status {
	trials := f.trials()
	var warnings []string
	if f.top.NotNotified != "" {
		warnings = append(warnings, f.top.NotNotified)
	}
	if !f.isSweep() {
		trials[0].Warnings = append(trials[0].Warnings, warnings...)
		return trials[0]
	}
	status := f.top.Entry.Status(f.id)
	status.BackendID = f.top.SlurmID
	status.Spec = f.units[0].spec
	status.Summarize(trials)
	status.Warnings = append(status.Warnings, warnings...)
	// Slurm's figures are those of a trial that it still has.
	if i := slices.IndexFunc(f.units, func(u *unit) bool { return u.row != nil && u.row.active() }); i >= 0 {
		status.Queue = trials[i].Queue
		status.Priority = trials[i].Priority
	}
	return status
}

func (c *cluster) survey(notBefore time.Time) *survey {
	return &survey{cluster: c, notBefore: notBefore, others: map[string]*job.Status{}}
}

func (s *survey) one(ctx context.Context, id string) (*found, error) {
	if job.ValidID(id) {
		all, err := s.look(ctx, []string{id})
		if err != nil {
			return nil, err
		}
		if len(all) == 1 {
			return all[0], all[0].err
		}
	}
	return nil, s.notFound(id)
}

// look leaves out the jobs that do not exist.
func (s *survey) look(ctx context.Context, ids []string) ([]*found, error) {
	all, err := s.read(ctx, ids)
	if err != nil {
		return nil, err
	}
	read := time.Now()
	answer, missing, err := s.ask(ctx, all, s.notBefore, s.patient)
	if err != nil {
		return nil, err
	}
	// A job may be missing from an older answer for being newer. The controller has just answered, so it is waited for.
	if missing && !answer.asked.After(read) {
		if _, _, err = s.ask(ctx, all, read, true); err != nil {
			return nil, err
		}
	}
	// A job may have recorded its end while Slurm was asked.
	if missing || time.Since(read) > time.Second {
		if all, err = s.readAgain(ctx, ids, all); err != nil {
			return nil, err
		}
	}
	for _, f := range all {
		if f.err == nil {
			if err := s.settle(ctx, f); err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}

func (s *survey) read(ctx context.Context, ids []string) ([]*found, error) {
	var patterns []string
	for _, id := range ids {
		if top, _, isTrial := job.SplitTrialID(id); isTrial {
			patterns = append(patterns, top, id)
		} else {
			patterns = append(patterns, id)
		}
	}
	readFolders := func(patterns []string) (slurmjob.Folders, error) {
		return fetch(ctx, s.cluster, func(at *login) (slurmjob.Folders, error) { return slurmjob.Read(ctx, at, patterns...) })
	}
	folders, err := readFolders(patterns)
	if err != nil {
		return nil, err
	}
	var sweeps []string
	for _, id := range ids {
		if entry := folders.Of(id).Entry; entry != nil && entry.Trials > 0 {
			sweeps = append(sweeps, id+".*")
		}
	}
	if len(sweeps) > 0 {
		trials, err := readFolders(sweeps)
		if err != nil {
			return nil, err
		}
		for id, folder := range trials {
			folders[id] = folder
		}
	}
	var all []*found
	for _, id := range ids {
		if f := assemble(id, folders); f != nil {
			all = append(all, f)
		}
	}
	return all, nil
}

func assemble(id string, folders slurmjob.Folders) *found {
	topID, trial, isTrial := job.SplitTrialID(id)
	f := &found{id: id, top: folders.Of(topID)}
	f.err = f.top.Err
	if f.err != nil {
		return f
	}
	if f.top.Entry == nil || isTrial && trial >= f.top.Entry.Trials {
		return nil
	}
	ids := []string{id}
	if !isTrial && f.top.Entry.Trials > 0 {
		ids = nil
		for i := range min(f.top.Entry.Trials, job.MaxTrials) {
			ids = append(ids, job.TrialID(id, i))
		}
	}
	for _, id := range ids {
		f.units = append(f.units, &unit{id: id, folder: folders.Of(id), top: f.top})
		f.err = errors.Join(f.err, folders.Of(id).Err)
	}
	return f
}

// ask gives each open unit its row, and reports whether this cluster seems to be done with any.
func (s *survey) ask(ctx context.Context, all []*found, after time.Time, patient bool) (answer *snapshot, missing bool, err error) {
	for _, f := range all {
		topID, _, _ := job.SplitTrialID(f.id)
		lacksSome := false
		for _, u := range f.units {
			if u.settled() || u.beingSubmitted() {
				continue
			}
			u.row, u.doubt = s.queue.justSubmitted(topID, after), nil
			if u.row != nil {
				continue
			}
			if answer == nil {
				if answer, err = s.queue.since(ctx, after, patient); err != nil {
					return nil, false, err
				}
			}
			// While the controller is away, the files still tell how running jobs are doing.
			if answer.err != nil {
				u.doubt = unreachable(answer.err)
				continue
			}
			u.row = answer.rowOf(u.id, u.top.SlurmID)
			lacksSome = lacksSome || u.row == nil || !u.row.active()
		}
		if !lacksSome {
			continue
		}
		if err := s.checkCluster(ctx, f, answer); err != nil {
			return nil, false, err
		}
		missing = missing || slices.ContainsFunc(f.units, func(u *unit) bool { return !u.settled() && u.gone() })
	}
	return answer, missing, nil
}

// readAgain keeps the rows, and the first reading of a job that Slurm was not asked about.
func (s *survey) readAgain(ctx context.Context, ids []string, before []*found) ([]*found, error) {
	all, err := s.read(ctx, ids)
	if err != nil {
		return nil, err
	}
	earlier := map[string]*found{}
	for _, f := range before {
		earlier[f.id] = f
	}
	var merged []*found
	for _, f := range all {
		switch old := earlier[f.id]; {
		case old == nil:
			continue
		case old.top.SlurmID != f.top.SlurmID || len(old.units) != len(f.units):
			f = old
		default:
			for i, u := range f.units {
				u.row = old.units[i].row
				u.doubt = old.units[i].doubt
			}
		}
		merged = append(merged, f)
	}
	return merged, nil
}

// settle notes the endings that only Slurm knows of, before it forgets, and erases the secrets of a job that has ended.
func (s *survey) settle(ctx context.Context, f *found) error {
	if err := s.skipIfDependencyFailed(ctx, f); err != nil {
		return err
	}
	// Its submit was killed between Slurm's reply and the note of it.
	if r := f.units[0].row; f.top.SlurmID == "" && r != nil {
		bound, err := fetch(ctx, s.cluster, func(at *login) (string, error) { return slurmjob.Claim(ctx, at, r.top, r.slurmID) })
		if err != nil {
			return err
		}
		f.top.SlurmID = bound
	}
	ended := true
	var overdue []*unit
	for _, u := range f.units {
		switch {
		case u.settled():
		case u.doubt != nil:
			ended = false
		case !u.gone():
			ended = false
			if stop := u.cancellation(); stop != nil && u.row != nil && u.row.state == "PENDING" && u.row.seen.After(stop.Time.Add(overdueAfter)) {
				overdue = append(overdue, u)
			}
		case u.row != nil && u.cancellation() == nil:
			u.folder.Ending = u.ending()
			s.note(ctx, slurmjob.File(u.id, slurmjob.EndingFile), u.folder.Ending)
		}
	}
	// It was requeued or submitted just as it was cancelled, and would otherwise wait its turn only to end.
	if len(overdue) > 0 {
		_ = s.scancel(ctx, f.naming(overdue)) // the next look tries again
		s.queue.stir()
	}
	if _, _, isTrial := job.SplitTrialID(f.id); !ended || isTrial || !f.top.HasPrivate {
		return nil
	}
	return s.link.persist(ctx, func(at *login) error { return at.Remove(ctx, slurmjob.File(f.id, slurmjob.PrivateFile)) })
}

// note is not worth failing for: a full disk must not hide the jobs that could be removed to free it.
func (c *cluster) note(ctx context.Context, name string, value any) {
	if err := c.link.persist(ctx, func(at *login) error { return slurmjob.Write(ctx, at, name, value) }); err != nil {
		c.target.Logger.DebugContext(ctx, "cannot write a note", "file", name, "error", err)
	}
}

// skipIfDependencyFailed does not wait for Slurm, which would only say that it cancelled the job.
func (s *survey) skipIfDependencyFailed(ctx context.Context, f *found) error {
	if f.top.Cancellation != nil || slices.ContainsFunc(f.units, func(u *unit) bool { return u.settled() || u.doubt != nil || u.folder.Latest() > 0 }) {
		return nil
	}
	for _, id := range f.top.Entry.After {
		if _, seen := s.others[id]; !seen {
			s.others[id] = nil // IDs that were used again could form a loop
			switch other, err := s.one(ctx, id); {
			case err == nil:
				s.others[id] = new(other.status())
			case other == nil && !errors.Is(err, job.ErrNotFound):
				return err
			}
		}
		if other := s.others[id]; other != nil && other.Unconfirmed == nil && other.State.Final() && other.State != job.Succeeded {
			topID, _, _ := job.SplitTrialID(f.id)
			f.top.Ending = skippedAfter(other)
			s.note(ctx, slurmjob.File(topID, slurmjob.EndingFile), f.top.Ending)
			if r := f.units[0].row; r != nil && r.active() {
				_ = s.scancel(ctx, r.slurmID) // Slurm does so too, unless the job is held
			}
			return nil
		}
	}
	return nil
}
