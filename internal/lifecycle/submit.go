package lifecycle

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Submission is the steps of a submit that a backend supplies.
type Submission[R Record] struct {
	ID string
	// Files delivers what the agents need. It is nil for a job that runs none.
	Files Deliverer
	// NewRecord returns the job's record. No other submit may give the same one.
	NewRecord func(createdAt time.Time) *R
	// Launch hands the job to the scheduler, and returns a report for the job or for each trial.
	// With an error it returns the reports of what it had launched by then.
	Launch func(context.Context, *Job[R]) ([]Report, error)
}

// Deliverer puts a job's files where its agents will look. [Delivery] is the usual one.
type Deliverer interface {
	// Upload stores the files that jobs share, unless they are there already.
	Upload(context.Context, storage.Store) error
	// Stage stores the job's own files, once its ID has been claimed.
	Stage(context.Context, storage.Store) error
	// Shared returns the names of the files that Upload stores.
	Shared() []string
}

// Deliver stores a job's own files and then the shared ones. From then on no prune removes them.
func Deliver(ctx context.Context, store storage.Store, files Deliverer) error {
	if err := files.Stage(ctx, store); err != nil {
		return err
	}
	if err := awaitPrunes(ctx, store, files.Shared()); err != nil {
		return err
	}
	return files.Upload(ctx, store)
}

// Submit uploads a job's files, claims its ID and launches it. If a step fails, it removes what it made.
func (js *Jobs[R]) Submit(ctx context.Context, s Submission[R]) (*job.Status, error) {
	store, err := js.OpenStore(ctx)
	if err != nil {
		return nil, err
	}
	// The long upload comes before the claim, so that a job with no launch is soon known to be dead.
	if s.Files != nil {
		if taken, _ := storage.Exists(ctx, store, js.RecordFile(s.ID)); taken {
			return nil, js.exists(s.ID)
		}
		if err := s.Files.Upload(ctx, store); err != nil {
			return nil, err
		}
	}
	j := &Job[R]{ID: s.ID, Record: s.NewRecord(time.Now().UTC()), Store: store}
	if err := js.claim(ctx, j); err != nil {
		return nil, err
	}
	reports, err := s.start(ctx, j)
	if err != nil {
		return nil, Undo(ctx, s.ID, len(reports), err, func(ctx context.Context) error {
			return js.remove(ctx, j, reports, "stint could not submit the whole job")
		})
	}
	statuses := make([]job.Status, len(reports))
	for i, id := range j.RunIDs() {
		statuses[i] = j.decide(id, Evidence{Report: reports[i]})
	}
	return j.summarize(statuses), nil
}

func (s *Submission[R]) start(ctx context.Context, j *Job[R]) ([]Report, error) {
	if s.Files != nil {
		// This checks the shared files again, since a prune may have run after they were uploaded.
		if err := Deliver(ctx, j.Store, s.Files); err != nil {
			return nil, err
		}
	}
	return s.Launch(ctx, j)
}

// claim takes the job's ID by creating its record.
func (js *Jobs[R]) claim(ctx context.Context, j *Job[R]) error {
	name := js.RecordFile(j.ID)
	data, err := json.Marshal(j.Record)
	if err != nil {
		return err
	}
	err = j.Store.Create(ctx, name, data)
	if err == nil {
		return nil
	}
	// A request whose reply was lost may have made the record. The next step then undoes it or goes on.
	checking, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if stored, _ := storage.ReadFile(checking, j.Store, name); bytes.Equal(stored, data) {
		return nil
	}
	if errors.Is(err, fs.ErrExist) {
		return js.exists(j.ID)
	}
	return fmt.Errorf("cannot write to %s: %w", j.Store.URI(""), err)
}

func (js *Jobs[R]) exists(id string) error {
	return job.Errorf(job.ErrExists, "job %s exists already on %s: choose another --id, or `stint rm` it", id, js.Target)
}

// Undo removes what a failed submit made, even if ctx has ended, and returns the submit's error.
// launched is how many runs the scheduler was given, since each takes time to stop.
func Undo(ctx context.Context, id string, launched int, failure error, remove func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute+time.Duration(launched)*time.Second)
	defer cancel()
	if err := remove(ctx); err != nil {
		// Only the first error gives the kind.
		return fmt.Errorf("%w; a part of the job may be left, so remove it with `stint rm %s`: %s", failure, id, err.Error())
	}
	return failure
}

// SubmitDied reports whether a submit that claimed its ID at that time, and has not finished, never will.
// Some schedulers take only a few trials a second.
func SubmitDied(claimedAt time.Time, trials int) bool {
	return time.Since(claimedAt) > time.Hour+time.Duration(trials)*time.Second
}
