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
			record.Name, record.Attempt = replica, attempt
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
	if !status.Unpulled && !records[len(records)-1].State.Final() {
		files, err := r.Results(ctx, status.ID) // a killed agent did not count them
		if err != nil {
			return err
		}
		status.Unpulled = len(files) > 0
	}
	if status.Unpulled {
		pulled, err := r.Pulled(ctx, status.ID)
		status.Unpulled = !pulled
		return err
	}
	return nil
}

// Results is [driver.Driver.Results]. A file's Key is its name in the Store.
func (r Reader) Results(ctx context.Context, id string) ([]job.File, error) {
	records, err := r.latestRecords(ctx, id)
	if err != nil {
		return nil, err
	}
	var all []job.File
	for _, record := range records {
		files, err := ListResults(ctx, r.Store, Replica(id, record.Attempt, record.Name))
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			if record.Rank > 0 {
				file.Path = path.Join(OtherReplicas, record.Name, file.Path)
			}
			all = append(all, file)
		}
	}
	return all, nil
}

// Checkpoints is [driver.Driver.Checkpoints].
func (r Reader) Checkpoints(ctx context.Context, id string) ([]job.File, error) {
	entries, err := r.Store.List(ctx, Checkpoints(id))
	var files []job.File
	for _, entry := range entries {
		files = append(files, fileIn(Checkpoints(id), entry))
	}
	return files, err
}

func fileIn(dir string, e storage.Entry) job.File {
	return job.File{Path: strings.TrimPrefix(e.Name, dir+"/"), Size: e.Size, Mode: e.Mode, ModTime: e.ModTime, Link: e.Link, Key: e.Name}
}

// OpenFile is [driver.Driver.OpenFile].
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

// Telemetry is [driver.Driver.Telemetry].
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

// MarkPulled is [driver.Driver.MarkPulled].
func (r Reader) MarkPulled(ctx context.Context, id string) error {
	return r.Store.Put(ctx, path.Join(Job(id), PulledFile), strings.NewReader(""))
}

// Pulled reports whether MarkPulled was called.
func (r Reader) Pulled(ctx context.Context, id string) (bool, error) {
	return storage.Exists(ctx, r.Store, path.Join(Job(id), PulledFile))
}
