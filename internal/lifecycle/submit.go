package lifecycle

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Submission is the steps of a submit that a backend supplies.
type Submission[R Record] struct {
	ID string
	// Files delivers what the agents need. It is nil for a job that runs none.
	Files Deliverer
	// Prepare, if set, is what the backend must ask or check first. It runs
	// while the store is asked what it has, and before anything is written.
	Prepare func(context.Context) error
	// NewRecord returns the job's record. No other submit may give the same one.
	NewRecord func(createdAt time.Time) *R
	// Launch hands the job to the scheduler, and returns a report for the job or for each trial.
	// With an error it returns the reports of what it had launched by then.
	Launch func(context.Context, *Job[R]) ([]Report, error)
}

// Deliverer names the files that a job's agents will look for. [Delivery] is the usual one.
type Deliverer interface {
	// Shared returns the files that jobs share.
	Shared() []SharedFile
	// Own returns the steps that store the job's own files.
	Own() ([]storage.Step, error)
}

// Deliver stores a job's own files and then the shared ones. From then on no prune removes them.
func Deliver(ctx context.Context, store storage.Store, files Deliverer) error {
	own, err := files.Own()
	if err != nil {
		return err
	}
	shared := files.Shared()
	done, err := storage.RunSteps(ctx, store, deliveryStages(own, shared)...)
	if err != nil {
		return err
	}
	return completeDelivery(ctx, store, shared, done)
}

// deliveryStages is a submit's side of the protocol in announce.go. It writes, then looks for prunes, and only then for the shared files.
func deliveryStages(writes []storage.Step, shared []SharedFile) [][]storage.Step {
	return [][]storage.Step{writes, {{Op: storage.StepChildren, Name: announcementsDir}}, existenceSteps(shared)}
}

// completeDelivery acts on the results of [deliveryStages]. As a rule it has nothing to do.
func completeDelivery(ctx context.Context, store storage.Store, shared []SharedFile, done [][]storage.StepResult) error {
	announcements := done[1][0].Children
	present := done[2]
	if len(announcements) > 0 {
		if err := awaitPrunes(ctx, store, announcements, shared); err != nil {
			return err
		}
		again, err := storage.RunSteps(ctx, store, existenceSteps(shared))
		if err != nil {
			return err
		}
		present = again[0]
	}
	return upload(ctx, store, lacking(shared, present))
}

// Submit uploads a job's files, claims its ID and launches it. If a step fails, it removes what it made.
// Its round trips do not grow with the number of files.
func (js *Jobs[R]) Submit(ctx context.Context, s Submission[R]) (*job.Status, error) {
	store, err := js.OpenStore(ctx)
	if err != nil {
		return nil, err
	}
	missing, err := js.survey(ctx, store, &s)
	if err != nil {
		return nil, err
	}
	// The long upload comes before the claim, so that a job with no launch is soon known to be dead.
	small, err := uploadLarge(ctx, store, missing)
	if err != nil {
		return nil, err
	}
	j := &Job[R]{ID: s.ID, Record: s.NewRecord(time.Now().UTC()), Store: store}
	claimed, err := js.claimAndDeliver(ctx, j, s.Files, small)
	if !claimed {
		return nil, err
	}
	defer js.records.Forget(s.ID) // the launch may add to the record
	var reports []Report
	if err == nil {
		reports, err = s.Launch(ctx, j)
	}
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

// survey prepares the submit, refuses an ID that is taken, and returns the shared files that the store lacks.
func (js *Jobs[R]) survey(ctx context.Context, store Store, s *Submission[R]) (missing []SharedFile, err error) {
	// The backend's own error says more than the store's, so only that one cancels the other request.
	preparing, ctx := errgroup.WithContext(ctx)
	if s.Prepare != nil {
		preparing.Go(func() error { return s.Prepare(ctx) })
	}
	if s.Files == nil {
		return nil, preparing.Wait()
	}
	var taken bool
	preparing.Go(func() error {
		taken, _ = storage.Exists(ctx, store, js.RecordFile(s.ID)) // the claim decides
		return nil
	})
	shared := s.Files.Shared()
	done, err := storage.RunSteps(ctx, store, existenceSteps(shared))
	if err := cmp.Or(preparing.Wait(), err); err != nil {
		return nil, err
	}
	if taken {
		return nil, js.exists(s.ID)
	}
	return lacking(shared, done[0]), nil
}

// claimAndDeliver takes the job's ID by creating its record, and then does as [Deliver] does. That checks the
// shared files again, since a prune may have run meanwhile. small stores those that have not been uploaded yet.
func (js *Jobs[R]) claimAndDeliver(ctx context.Context, j *Job[R], files Deliverer, small []storage.Step) (claimed bool, err error) {
	claim := storage.Step{Op: storage.StepCreate, Name: js.RecordFile(j.ID)}
	claim.Data, err = json.Marshal(j.Record)
	if err != nil {
		return false, err
	}
	stages := [][]storage.Step{{claim}}
	if files != nil {
		own, err := files.Own()
		if err != nil {
			return false, err
		}
		stages = append(stages, deliveryStages(append(own, small...), files.Shared())...)
	}
	done, err := storage.RunSteps(ctx, j.Store, stages...)
	switch {
	case len(done) == 0:
		if err := js.checkClaim(ctx, j, claim, err); err != nil || files == nil {
			return err == nil, err
		}
		return true, Deliver(ctx, j.Store, files)
	case err != nil || files == nil:
		return true, err
	}
	return true, completeDelivery(ctx, j.Store, files.Shared(), done[1:])
}

// checkClaim returns nil if a request that failed made the record all the same, as when its reply was lost.
// The next step then undoes the submit or goes on.
func (js *Jobs[R]) checkClaim(ctx context.Context, j *Job[R], claim storage.Step, failure error) error {
	checking, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	stored, err := storage.ReadFile(checking, j.Store, claim.Name)
	switch {
	case bytes.Equal(stored, claim.Data):
		return nil
	case errors.Is(failure, fs.ErrExist):
		return js.exists(j.ID)
	case errors.Is(err, job.ErrUnavailable), errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("cannot write to %s: %w; if `stint ls` shows a job %s all the same, remove it", j.Store.URI(""), failure, j.ID)
	}
	return fmt.Errorf("cannot write to %s: %w", j.Store.URI(""), failure)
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
