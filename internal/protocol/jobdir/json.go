package jobdir

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"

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
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return Decode[T](name, data)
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
	if errors.Is(err, errDamaged) {
		return nil, nil
	}
	return record, err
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
