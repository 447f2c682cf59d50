package jobdir

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// Reader answers a driver's questions about jobs from the tree in a Store.
// It does not know which jobs exist: one that is not there has nothing.
type Reader struct {
	Store storage.Store
	// AwaitEnd, when set, blocks until the backend knows that an attempt is over or
	// will never begin. It ends the following of a replica that leaves no final record.
	AwaitEnd func(ctx context.Context, id string, attempt int) error
}

// AwaitEndBy makes a [Reader.AwaitEnd] of a driver's Watch.
func AwaitEndBy(watch func(context.Context, string) iter.Seq2[*job.Status, error]) func(context.Context, string, int) error {
	return func(ctx context.Context, id string, attempt int) error {
		ended := func(a job.Attempt) bool { return a.Number == attempt && a.State.Final() }
		for status, err := range watch(ctx, id) {
			if err != nil || status.State.Final() || status.Attempt > attempt || slices.ContainsFunc(status.Attempts, ended) {
				return err
			}
		}
		return ctx.Err()
	}
}

// AttemptNumbers returns the attempts that have a folder, in order.
func (r Reader) AttemptNumbers(ctx context.Context, id string) ([]int, error) {
	names, err := r.Store.Children(ctx, path.Join(Job(id), AttemptsDir))
	var numbers []int
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil && n > 0 {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// Records returns the records of one attempt, by rank.
func (r Reader) Records(ctx context.Context, id string, attempt int) ([]Record, error) {
	replicas, err := r.Store.Children(ctx, Attempt(id, attempt))
	if err != nil {
		return nil, err
	}
	read, err := parallel.Map(ctx, replicas, func(ctx context.Context, replica string) (*Record, error) {
		return ReadRecord(ctx, r.Store, id, attempt, replica)
	})
	if err != nil {
		return nil, err
	}
	var records []Record
	for i, record := range read {
		if record != nil {
			record.Name = replicas[i]
			record.Attempt = attempt
			records = append(records, *record)
		}
	}
	slices.SortStableFunc(records, byRank)
	return records, nil
}

// AllRecords returns the records of every attempt, by attempt and then by rank.
func (r Reader) AllRecords(ctx context.Context, id string) ([]Record, error) {
	numbers, err := r.AttemptNumbers(ctx, id)
	if err != nil {
		return nil, err
	}
	each, err := parallel.Map(ctx, numbers, func(ctx context.Context, n int) ([]Record, error) { return r.Records(ctx, id, n) })
	return slices.Concat(each...), err
}

var _ driver.FileKeeper = Reader{}

// ListFiles is [driver.FileKeeper.ListFiles].
func (r Reader) ListFiles(ctx context.Context, id string, set driver.FileSet) ([]job.File, error) {
	switch {
	case set.Checkpoints:
		return r.Checkpoints(ctx, id)
	case set.Attempt > 0:
		return r.AttemptResults(ctx, id, set.Attempt)
	}
	return r.Results(ctx, id)
}

// OpenFile is [driver.FileKeeper.OpenFile].
func (r Reader) OpenFile(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error) {
	if storage.CheckName(file.Key) != nil || !strings.HasPrefix(file.Key, Job(id)+"/") {
		return nil, job.Errorf(job.ErrInvalid, "%q is not from the list of the files of job %s", file.Path, id)
	}
	content, err := r.Store.Open(ctx, file.Key, offset)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, job.Errorf(job.ErrNotFound, "job %s no longer has %q: %w", id, file.Path, fs.ErrNotExist)
	}
	return content, err
}

// Telemetry is [driver.Inspector.Telemetry].
func (r Reader) Telemetry(ctx context.Context, id string) ([]job.Telemetry, error) {
	numbers, err := r.AttemptNumbers(ctx, id)
	if err != nil {
		return nil, err
	}
	// The latest attempt may have no record yet.
	var records []Record
	for i := len(numbers) - 1; i >= 0 && len(records) == 0; i-- {
		records, err = r.Records(ctx, id, numbers[i])
		if err != nil {
			return nil, err
		}
	}
	var all []job.Telemetry
	for _, record := range records {
		t, err := readJSON[job.Telemetry](ctx, r.Store, path.Join(Replica(id, record.Attempt, record.Name), TelemetryFile))
		if err != nil && !errors.Is(err, errDamaged) {
			return nil, err
		}
		if t != nil {
			t.Replica = record.Name
			all = append(all, *t)
		}
	}
	return all, nil
}

func pulledFile(part job.Part) string { return PulledFile + "." + string(part) }

// PulledParts is [driver.FileKeeper.PulledParts].
func (r Reader) PulledParts(ctx context.Context, id string) ([]job.Part, error) {
	names, err := r.Store.Children(ctx, Job(id))
	var parts []job.Part
	for _, part := range job.Parts() {
		// Version 1 of the tree had one mark, which was for the results alone.
		hasOldMark := part == job.PartResults && slices.Contains(names, PulledFile)
		if hasOldMark || slices.Contains(names, pulledFile(part)) {
			parts = append(parts, part)
		}
	}
	return parts, err
}

// MarkPulled is [driver.FileKeeper.MarkPulled].
func (r Reader) MarkPulled(ctx context.Context, id string, parts []job.Part) error {
	if len(parts) == 0 {
		return r.Store.Put(ctx, path.Join(Job(id), PulledFile), strings.NewReader(""))
	}
	for _, part := range parts {
		if err := r.Store.Put(ctx, path.Join(Job(id), pulledFile(part)), strings.NewReader("")); err != nil {
			return err
		}
	}
	return nil
}

// Pulled reports whether the job is marked as having nothing left to pull.
func (r Reader) Pulled(ctx context.Context, id string) (bool, error) {
	return storage.Exists(ctx, r.Store, path.Join(Job(id), PulledFile))
}

// HoldsFiles reports whether a job has any results or checkpoints. It is needed when an agent was
// killed before it counted them.
func (r Reader) HoldsFiles(ctx context.Context, id string) (bool, error) {
	if files, err := r.Results(ctx, id); len(files) > 0 || err != nil {
		return len(files) > 0, err
	}
	files, err := r.CheckpointFiles(ctx, id)
	return len(files) > 0, err
}
