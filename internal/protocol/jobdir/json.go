package jobdir

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

var errDamaged = errors.New("is damaged")

// WriteJSON replaces a file.
func WriteJSON(ctx context.Context, store storage.Store, name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encoding %s: %w", name, err)
	}
	return store.Put(ctx, name, bytes.NewReader(data))
}

// readJSON returns nil for a missing file, and refuses one of a later version.
func readJSON[T any](ctx context.Context, store storage.Store, name string) (*T, error) {
	data, err := storage.ReadFile(ctx, store, name)
	if err != nil {
		return nil, ignore.Missing(err)
	}
	return Decode[T](name, data)
}

// readEach reads the JSON files in dir whose names start with prefix. It leaves out those for which read returns nil.
func readEach[T any](ctx context.Context, store storage.Store, dir, prefix string, read func(context.Context, string) (*T, error)) ([]*T, error) {
	names, err := store.Children(ctx, dir)
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return path.Ext(name) != ".json" || !strings.HasPrefix(name, prefix) })
	values, err := parallel.Map(ctx, names, func(ctx context.Context, name string) (*T, error) { return read(ctx, path.Join(dir, name)) })
	return slices.DeleteFunc(values, func(value *T) bool { return value == nil }), err
}

// Decode reads the content of one of the tree's JSON files, and refuses that of a later version.
func Decode[T any](name string, data []byte) (*T, error) {
	value := new(T)
	err := json.Unmarshal(data, value)
	// Only a file of another version needs a second parse to check its version.
	if err != nil || !bytes.HasPrefix(data, []byte(`{"version":`+strconv.Itoa(Version)+",")) {
		var header struct{ Version int }
		if json.Unmarshal(data, &header) == nil && header.Version > Version {
			return nil, job.Errorf(job.ErrUnsupported, "%s has version %d and this stint reads up to %d: upgrade stint", name, header.Version, Version)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s %w: %w", name, errDamaged, err)
	}
	return value, nil
}

// WriteRecord replaces the record of the replica that it names.
func WriteRecord(ctx context.Context, store storage.Store, record *Record) error {
	versioned := *record
	versioned.Version = Version
	return WriteJSON(ctx, store, path.Join(Replica(record.Job, record.Attempt, record.Name), RecordFile), &versioned)
}

// ReadRecord returns a replica's record, or nil if it has none.
// One that a crash of the machine cut short counts as none.
func ReadRecord(ctx context.Context, store storage.Store, id string, attempt int, replica string) (*Record, error) {
	record, err := readJSON[Record](ctx, store, path.Join(Replica(id, attempt, replica), RecordFile))
	return record, ignore.Errors(err, errDamaged)
}

// WriteStop stores the reason for a SIGTERM that is about to be sent to a job.
func WriteStop(ctx context.Context, store storage.Store, id string, stop Stop) error {
	stop.Version = StopVersion
	return WriteJSON(ctx, store, path.Join(Job(id), StopFile), stop)
}

// ReadStop returns the Stop that applies to an attempt, or nil. A sweep's applies to each of its trials.
func ReadStop(ctx context.Context, store storage.Store, id string, attempt int) (*Stop, error) {
	stop, err := readJSON[Stop](ctx, store, path.Join(Job(id), StopFile))
	applies := stop != nil && (stop.Attempt == 0 || stop.Attempt == attempt)
	if err != nil || applies {
		return stop, err
	}
	if sweep, _, ok := job.SplitTrialID(id); ok {
		return ReadStop(ctx, store, sweep, attempt)
	}
	return nil, nil
}

type versionedTelemetry struct {
	Version int `json:"version"`
	job.Telemetry
}

// WriteTelemetry replaces the measurements of the replica whose folder, as [Replica] names it, is dir.
func WriteTelemetry(ctx context.Context, store storage.Store, dir string, telemetry job.Telemetry) error {
	return WriteJSON(ctx, store, path.Join(dir, TelemetryFile), versionedTelemetry{Version, telemetry})
}

// trialEnd is how a trial's last attempt ended.
type trialEnd struct {
	Version    int        `json:"version"`
	State      job.State  `json:"state"`
	Reason     job.Reason `json:"reason,omitempty"`
	ExitCode   *int       `json:"exitCode,omitempty"`
	StartedAt  *time.Time `json:"startedAt,omitempty"`
	FinishedAt *time.Time `json:"finishedAt,omitempty"`
}

// EndTrial stores how a trial of a sweep ended. If all the trials have now ended, it returns their
// statuses. Several trials that end at once may all get them.
func EndTrial(ctx context.Context, store storage.Store, sweep string, trial, total int, s *job.Status) ([]job.Status, error) {
	dir := path.Join(Job(sweep), EndedDir)
	file := func(trial int) string { return path.Join(dir, strconv.Itoa(trial)+".json") }
	if err := WriteJSON(ctx, store, file(trial), trialEnd{Version, s.State, s.Reason, s.ExitCode, s.StartedAt, s.FinishedAt}); err != nil {
		return nil, err
	}
	// If each trial listed the others, a sweep would take quadratic time. The last trials start last, so one of them is as a rule missing.
	const probes = 16
	for other := total - 1; total > probes && other >= total-probes; other-- {
		if ended, err := storage.Exists(ctx, store, file(other)); !ended {
			return nil, err
		}
	}
	if ended, err := store.Children(ctx, dir); err != nil || len(ended) < total {
		return nil, err
	}
	trials := make([]int, total)
	for i := range trials {
		trials[i] = i
	}
	return parallel.Map(ctx, trials, func(ctx context.Context, trial int) (job.Status, error) {
		end, err := readJSON[trialEnd](ctx, store, file(trial))
		if err != nil {
			return job.Status{}, err
		} else if end == nil {
			return job.Status{}, fmt.Errorf("%s is missing", file(trial))
		}
		return job.Status{
			ID: job.TrialID(sweep, trial), State: end.State, Reason: end.Reason, ExitCode: end.ExitCode,
			StartedAt: end.StartedAt, FinishedAt: end.FinishedAt,
		}, nil
	})
}
