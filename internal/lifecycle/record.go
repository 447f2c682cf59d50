package lifecycle

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Record is what a submit stores about a job or sweep, as JSON. Creating it claims the job's ID.
type Record interface {
	// Status returns what was fixed at submit about the job or one of its trials.
	Status(id string) job.Status
	// SweepSize is the number of trials, or 0 for a job that is not a sweep.
	SweepSize() int
	// MayHaveSecrets is false if the job is known to have been given none.
	MayHaveSecrets() bool
}

// BaseRecord is the part of a [Record] that does not depend on the backend.
type BaseRecord struct {
	Version   int       `json:"version"`
	CreatedAt time.Time `json:"createdAt"`
	// Spec is as the user gave it. The plan's may differ, for example by naming a mount in place of a URI.
	Spec job.Spec `json:"spec"`
	Code job.Code `json:"code,omitzero"`
}

// Status implements [Record].
func (r BaseRecord) Status(id string) job.Status {
	status := job.Status{
		ID: id, Name: r.Spec.Name, Kind: "job", State: job.Queued, CreatedAt: r.CreatedAt,
		Labels: r.Spec.Labels, Queue: r.Spec.Queue, Share: r.Spec.Share, GPUs: r.Spec.TotalGPUs(),
		Spec: &r.Spec, Code: &r.Code,
	}
	if r.Spec.Priority != nil {
		status.Priority = *r.Spec.Priority
	}
	if _, trial, isTrial := job.SplitTrialID(id); isTrial && r.Spec.Sweep != nil {
		status.Params = r.Spec.Sweep.Params(trial)
	}
	return status
}

// SweepSize implements [Record].
func (r BaseRecord) SweepSize() int { return r.Spec.Sweep.Len() }

// Job is a job, a sweep or a trial that was found.
type Job[R Record] struct {
	ID string
	// Record is the sweep's for a trial.
	Record *R
	Store  Store
	// Foreign marks a job that stint did not submit. Its Record is made up, and the store holds nothing of it.
	Foreign bool
	// Fresh is set when the job is observed in order to act on it. The scheduler
	// must then not answer from a cache, and waits for a service that is busy.
	Fresh bool
}

// IsSweep reports whether j is a whole sweep, and not one of its trials.
func (j *Job[R]) IsSweep() bool { return (*j.Record).SweepSize() > 0 && !j.isTrial() }

func (j *Job[R]) isTrial() bool {
	_, _, isTrial := job.SplitTrialID(j.ID)
	return isTrial && !j.Foreign
}

// RunIDs returns the IDs that the scheduler runs something for.
func (j *Job[R]) RunIDs() []string {
	if j.IsSweep() {
		return trialIDs(j.ID, (*j.Record).SweepSize())
	}
	return []string{j.ID}
}

// Find returns a job, a sweep or a trial by stint's ID or by the scheduler's.
func (js *Jobs[R]) Find(ctx context.Context, id string) (*Job[R], error) {
	j, err := js.FindOwn(ctx, id)
	if !errors.Is(err, job.ErrNotFound) || js.FindByBackendID == nil {
		return j, err
	}
	other, otherErr := js.FindByBackendID(ctx, id)
	if other == nil && otherErr == nil {
		return nil, err
	}
	return other, otherErr
}

// findAgain is Find for a caller that has as a rule just found the job, and so may get the record that was read then.
func (js *Jobs[R]) findAgain(ctx context.Context, id string) (*Job[R], error) {
	record := js.records.Peek(id)
	if record == nil {
		return js.Find(ctx, id)
	}
	store, err := js.OpenStore(ctx)
	return &Job[R]{ID: id, Record: record, Store: store}, err
}

// findNow is Find for a caller that is about to act on the job, and so needs the record as it is now.
func (js *Jobs[R]) findNow(ctx context.Context, id string) (*Job[R], error) {
	parent, _, _ := job.SplitTrialID(id)
	js.records.Forget(parent)
	return js.Find(ctx, id)
}

// FindOwn is Find by stint's ID alone. A trial may get a record that was read a moment ago for another.
func (js *Jobs[R]) FindOwn(ctx context.Context, id string) (*Job[R], error) {
	notFound := job.Errorf(job.ErrNotFound, "no job %q on %s", id, js.Target)
	if !job.ValidID(id) {
		return nil, notFound
	}
	store, err := js.OpenStore(ctx)
	if err != nil {
		return nil, err
	}
	parent, trial, isTrial := job.SplitTrialID(id)
	read := func() (*R, error) { return js.readRecord(ctx, store, parent) }
	var record *R
	if isTrial {
		record, err = js.records.Get(ctx, parent, read)
	} else if record, err = read(); err == nil {
		js.records.Put(id, record)
	} else {
		js.records.Forget(id)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, notFound
	case err != nil:
		return nil, err
	case isTrial && trial >= (*record).SweepSize():
		return nil, notFound
	}
	return &Job[R]{ID: id, Record: record, Store: store}, nil
}

func (js *Jobs[R]) readRecord(ctx context.Context, store Store, id string) (*R, error) {
	record, err := ReadJSON[R](ctx, store, js.RecordFile(id))
	if err == nil && (*record).Status(id).CreatedAt.IsZero() {
		return nil, job.Errorf(ErrDamaged, "%s is damaged: it is not the record of a job", store.URI(js.RecordFile(id)))
	}
	return record, err
}

// ErrDamaged is the kind of error for a file that is not what stint wrote.
var ErrDamaged = errors.New("damaged")

// ReadJSON reads a versioned file. One of a later version gives [job.ErrUnsupported].
func ReadJSON[T any](ctx context.Context, store Store, name string) (*T, error) {
	data, err := storage.ReadFile(ctx, store, name)
	if err != nil {
		return nil, err
	}
	value, err := jobdir.Decode[T](store.URI(name), data)
	if err != nil && !errors.Is(err, job.ErrUnsupported) {
		return nil, job.Errorf(ErrDamaged, "%w", err)
	}
	return value, err
}

// RunIDs returns the IDs that a scheduler runs something for: the job's own, or its trials'.
func RunIDs(spec *job.Spec) []string {
	if spec.Sweep == nil {
		return []string{spec.ID}
	}
	return trialIDs(spec.ID, spec.Sweep.Len())
}

func trialIDs(sweep string, trials int) []string {
	ids := make([]string, trials)
	for i := range ids {
		ids[i] = job.TrialID(sweep, i)
	}
	return ids
}
