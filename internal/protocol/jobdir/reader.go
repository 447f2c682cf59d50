package jobdir

import (
	"cmp"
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
	var records []Record
	for _, replica := range replicas {
		record, err := ReadRecord(ctx, r.Store, id, attempt, replica)
		if err != nil {
			return nil, err
		}
		if record != nil {
			record.Name = replica
			record.Attempt = attempt
			records = append(records, *record)
		}
	}
	slices.SortStableFunc(records, func(a, b Record) int { return cmp.Compare(a.Rank, b.Rank) })
	return records, nil
}

// AllRecords returns the records of every attempt, by attempt and then by rank.
func (r Reader) AllRecords(ctx context.Context, id string) ([]Record, error) {
	numbers, err := r.AttemptNumbers(ctx, id)
	if err != nil {
		return nil, err
	}
	var all []Record
	for _, n := range numbers {
		records, err := r.Records(ctx, id, n)
		if err != nil {
			return nil, err
		}
		all = append(all, records...)
	}
	return all, nil
}

func (r Reader) latestRecords(ctx context.Context, id string) ([]Record, error) {
	numbers, err := r.AttemptNumbers(ctx, id)
	if err != nil {
		return nil, err
	}
	for _, n := range slices.Backward(numbers) {
		if records, err := r.Records(ctx, id, n); err != nil || len(records) > 0 {
			return records, err
		}
	}
	return nil, nil
}

// Attempts reads a job's records and returns what [Attempts] makes of them.
func (r Reader) Attempts(ctx context.Context, id string, spec *job.Spec, over bool) ([]job.Attempt, error) {
	records, err := r.AllRecords(ctx, id)
	return Attempts(spec, records, over), err
}

// Apply reads the records of status.ID and does as [Apply] does. It also sets Unpulled.
func (r Reader) Apply(ctx context.Context, status *job.Status, over bool) error {
	records, err := r.AllRecords(ctx, status.ID)
	if err != nil {
		return err
	}
	Apply(status, records, over)
	if !status.State.Final() || len(records) == 0 {
		return nil
	}
	if !status.Unpulled && slices.ContainsFunc(records, Record.MayHideFiles) {
		status.Unpulled, err = r.HoldsFiles(ctx, status.ID)
		if err != nil {
			return err
		}
	}
	if status.Unpulled {
		pulled, err := r.Pulled(ctx, status.ID)
		status.Unpulled = !pulled
		return err
	}
	return nil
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
	records, err := r.latestRecords(ctx, id)
	if err != nil {
		return nil, err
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
