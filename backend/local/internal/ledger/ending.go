package ledger

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// Notice is a notification that is due.
type Notice struct {
	Status  job.Status
	Umask   int
	Plan    *plan.Plan
	Private plan.Private
	// Err is why Plan or Private could not be read.
	Err error `json:"-"`
}

// Halt ends a job, a trial or all of a sweep for good. One that waits ends at
// once; the scheduler sees to one that runs or has a notification to send.
func (tx *Tx) Halt(e *Entry, reason job.Reason, message string) error {
	members, err := tx.Members(e)
	if err != nil {
		return err
	}
	for _, m := range members {
		if m.State.Final() {
			continue
		}
		if !m.Stop.EndsJob() {
			m.Stop = &Stop{Reason: reason, Message: message, At: tx.Now}
			m.Note(tx.Now, string(reason), message)
		}
		switch {
		case m.Run != nil:
		case m.Notifies && tx.ledger.live == nil:
			m.State = job.Queued
		default:
			m.EndAsStopped(tx)
		}
		if err := tx.Put(m); err != nil {
			return err
		}
	}
	return nil
}

// EndAsStopped gives the entry the final state that its Stop asks for.
func (e *Entry) EndAsStopped(tx *Tx) {
	e.State = job.Cancelled
	e.Reason = e.Stop.Reason
	e.Message = e.Stop.Message
	e.FinishedAt = new(tx.Now)
	if e.Reason == job.ReasonDependencyFailed {
		e.State = job.Skipped
	}
	e.Stop = nil
}

// recount brings a sweep up to date with one of its trials.
func (tx *Tx) recount(trial *Entry, was job.State, wasUnpulled bool) error {
	sweep, err := tx.Get(trial.Root())
	if err != nil || sweep.Sweep == nil {
		return err
	}
	if sweep.Sweep.Counts[was]--; sweep.Sweep.Counts[was] == 0 {
		delete(sweep.Sweep.Counts, was)
	}
	sweep.Sweep.Counts[trial.State]++
	if trial.Unpulled {
		sweep.UnpulledTrials++
	}
	if wasUnpulled {
		sweep.UnpulledTrials--
	}
	if sweep.StartedAt == nil && trial.Run != nil {
		sweep.StartedAt = new(trial.Run.Since)
	}
	if !sweep.State.Final() && sweep.Sweep.State().Final() {
		trials, err := tx.Members(sweep)
		if err != nil {
			return err
		}
		statuses := make([]job.Status, len(trials))
		for i, t := range trials {
			statuses[i] = t.Status
		}
		sweep.Summarize(statuses)
	}
	sweep.State = sweep.Sweep.State()
	sweep.Unpulled = sweep.State.Final() && sweep.UnpulledTrials > 0
	if err := tx.Put(sweep); err != nil {
		return err
	}
	if trial.State.Final() && !was.Final() {
		return tx.resolveDependents(trial)
	}
	return nil
}

// ended follows the end of a job or sweep.
func (tx *Tx) ended(e *Entry) error {
	if e.Notifies {
		notice := Notice{Status: e.Status, Umask: e.Launch.Umask}
		notice.Plan, notice.Err = tx.Plan(e)
		if notice.Err == nil {
			notice.Private, notice.Err = tx.ledger.ReadPrivate(e.ID)
		}
		// A scheduler that was killed just after it erased the secrets had already handed the notification on.
		if !errors.Is(notice.Err, fs.ErrNotExist) {
			tx.Notices = append(tx.Notices, notice)
		}
	}
	tx.erase = append(tx.erase, e.ID)
	return tx.resolveDependents(e)
}

// PrivateErased reports whether a job's environment and secrets are gone, as they are once it has ended.
func (f Folder) PrivateErased(id string) bool {
	_, err := os.Stat(f.PrivateFile(id))
	return errors.Is(err, fs.ErrNotExist)
}

func (f Folder) erasePrivate(id string) error {
	if err := os.Remove(f.PrivateFile(id)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (tx *Tx) resolveDependents(ended *Entry) error {
	ids, err := tx.Users(UsesSuccess, ended.ID)
	if err != nil {
		return err
	}
	for _, id := range ids {
		dependent, err := tx.Get(id)
		if err != nil {
			return err
		}
		if err := tx.Resolve(dependent, ended); err != nil {
			return err
		}
	}
	return nil
}

// Resolve applies the end of one job to another that was to run after it.
func (tx *Tx) Resolve(dependent, ended *Entry) error {
	i := slices.Index(dependent.After, ended.ID)
	if i < 0 {
		return nil
	}
	if ended.State != job.Succeeded {
		return tx.Halt(dependent, job.ReasonDependencyFailed, fmt.Sprintf("it was to run after %s, which ended as %s", ended.ID, ended.State))
	}
	dependent.After = slices.Delete(dependent.After, i, i+1)
	return tx.Put(dependent)
}
