package slurmjob

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Folder is what the folder of a job, a sweep or a trial held at one moment.
type Folder struct {
	// Entry, SlurmID, Plan and HasSecrets are not in a trial's own folder.
	Entry      *Entry
	SlurmID    string
	Plan       []byte
	HasSecrets bool

	Stop   *jobdir.Stop
	Ending *Ending
	Hold   *Hold
	Pulled bool
	// NotNotified is the content of NotNotifiedFile.
	NotNotified string
	Launches    map[int]*Launch
	Records     []jobdir.Record
	// Err is why a file could not be understood.
	Err error
}

// Latest returns the number of the last attempt that was begun, or 0.
func (f *Folder) Latest() int {
	latest := 0
	for attempt := range f.Launches {
		latest = max(latest, attempt)
	}
	for _, record := range f.Records {
		latest = max(latest, record.Attempt)
	}
	return latest
}

// LatestRecords returns the records of the latest attempt.
func (f *Folder) LatestRecords() []jobdir.Record {
	latest := f.Latest()
	return slices.DeleteFunc(slices.Clone(f.Records), func(r jobdir.Record) bool { return r.Attempt != latest })
}

// Verdict returns the latest attempt's, or nil.
func (f *Folder) Verdict() *jobdir.Verdict { return jobdir.VerdictOf(f.LatestRecords()) }

// AttemptOpen reports whether an attempt was begun and has no verdict.
func (f *Folder) AttemptOpen() bool { return f.Latest() > 0 && f.Verdict() == nil }

// Decided reports whether the latest verdict ends the job.
func (f *Folder) Decided() bool {
	verdict := f.Verdict()
	return verdict != nil && !verdict.Again
}

// Ended reports whether the files alone say how the job ended.
func (f *Folder) Ended() bool { return f.Decided() || f.Ending != nil }

// CancelledWhileWaiting reports whether the job was cancelled and no attempt runs. If Slurm starts it, it ends at once.
func (f *Folder) CancelledWhileWaiting() bool { return f.Stop != nil && !f.AttemptOpen() }

// Folders holds each Folder by its ID.
type Folders map[string]*Folder

// Of returns a Folder, which is empty if nothing of it was read.
func (f Folders) Of(id string) *Folder {
	if f[id] == nil {
		f[id] = &Folder{Launches: map[int]*Launch{}}
	}
	return f[id]
}

// WithSweep is Of, but a trial's Folder also holds what its sweep's says about all the trials.
func (f Folders) WithSweep(id string) *Folder {
	sweepID, _, _ := job.SplitTrialID(id)
	sweep := f.Of(sweepID)
	folder := *f.Of(id)
	folder.Entry = sweep.Entry
	folder.SlurmID = sweep.SlurmID
	folder.Stop = cmp.Or(folder.Stop, sweep.Stop)
	folder.Ending = cmp.Or(folder.Ending, sweep.Ending)
	folder.Pulled = folder.Pulled || sweep.Pulled
	folder.Err = cmp.Or(folder.Err, sweep.Err)
	folder.Hold = cmp.Or(folder.Hold, sweep.Hold)
	if sweep.Hold != nil && sweep.Hold.Time.After(folder.Hold.Time) {
		folder.Hold = sweep.Hold
	}
	return &folder
}

// Patterns returns the patterns for all that a Folder holds but the plan. An ID may itself be a pattern.
func Patterns(ids ...string) []string {
	var patterns []string
	for _, id := range slices.Compact(ids) {
		for _, name := range []string{
			EntryFile, IDFile, PrivateFile, EndingFile, HoldFile, NotNotifiedFile, jobdir.StopFile, jobdir.PulledFile,
			path.Join(jobdir.AttemptsDir, "*", launchFile), path.Join(jobdir.AttemptsDir, "*", "*", jobdir.RecordFile),
		} {
			patterns = append(patterns, File(id, name))
		}
	}
	return patterns
}

// GlobReader reads many small files in one request.
type GlobReader interface {
	ReadGlob(ctx context.Context, patterns ...string) (map[string][]byte, error)
}

// Read reads the files that match the patterns, and sorts them into their folders.
func Read(ctx context.Context, store GlobReader, patterns ...string) (Folders, error) {
	files, err := store.ReadGlob(ctx, patterns...)
	folders := Folders{}
	for name, data := range files {
		elements := strings.Split(name, "/")
		folder := folders.Of(elements[1])
		err := folder.add(name, elements, data)
		// A file that a node's crash cut short counts as missing, unless it is the job record.
		if path.Base(name) == EntryFile || errors.Is(err, job.ErrUnsupported) {
			folder.Err = cmp.Or(folder.Err, err)
		}
	}
	return folders, err
}

func (f *Folder) add(name string, elements []string, data []byte) (err error) {
	switch path.Base(name) {
	case EntryFile:
		f.Entry, err = jobdir.Decode[Entry](name, data)
	case IDFile:
		f.SlurmID = strings.TrimSpace(string(data))
	case jobdir.PlanFile:
		f.Plan = data
	case PrivateFile:
		f.HasSecrets = true
	case NotNotifiedFile:
		f.NotNotified = string(data)
	case EndingFile:
		f.Ending, err = jobdir.Decode[Ending](name, data)
	case HoldFile:
		f.Hold, err = jobdir.Decode[Hold](name, data)
	case jobdir.StopFile:
		f.Stop, err = jobdir.Decode[jobdir.Stop](name, data)
	case jobdir.PulledFile:
		f.Pulled = true
	case launchFile:
		attempt, _ := strconv.Atoi(elements[3])
		launch, err := jobdir.Decode[Launch](name, data)
		if err != nil {
			return err
		}
		f.Launches[attempt] = launch
	case jobdir.RecordFile:
		record, err := jobdir.Decode[jobdir.Record](name, data)
		if err != nil {
			return err
		}
		f.Records = append(f.Records, *record)
	}
	return err
}
