// Package slurmjob is what the Slurm driver and a job's batch step both know: the
// files that they add to the jobdir tree, and how an attempt is judged from them.
//
//	agents/NAME                     stint-agent, once for each build
//	uploads/                        uploads on their way
//	jobs/ID/job.json                see Entry; making it claims the ID
//	jobs/ID/batch.sh                what sbatch was given
//	jobs/ID/private.json            the secrets, until the job ends
//	jobs/ID/slurm-id                see Claim
//	jobs/ID/slurm.log               what Slurm and srun printed; slurm-N.log for a trial
//	jobs/ID/hold.json               see Hold
//	jobs/ID/ended.json              see Ending
//	jobs/ID/not-notified            why the batch step could not send the notification
//	jobs/ID/attempts/N/slurm.json   see Launch
package slurmjob

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
)

// The folders at the root.
const (
	AgentsDir  = "agents"
	UploadsDir = "uploads"
)

// Names inside a job's folder.
const (
	EntryFile       = "job.json"
	ScriptFile      = "batch.sh"
	PrivateFile     = "private.json"
	IDFile          = "slurm-id"
	EndingFile      = "ended.json"
	HoldFile        = "hold.json"
	NotNotifiedFile = "not-notified"
	launchFile      = "slurm.json"
)

// File returns the name of a file in a job's folder.
func File(id, name string) string { return path.Join(jobdir.Job(id), name) }

// Entry is what a list of jobs needs to know of one, without its plan.
type Entry struct {
	Version int `json:"version"`
	// Token tells a submit whose reply was lost that the entry is its own.
	Token     string            `json:"token"`
	Name      string            `json:"name"`
	Labels    map[string]string `json:"labels,omitempty"`
	CreatedAt time.Time         `json:"createdAt"`
	Queue     string            `json:"queue,omitempty"`
	Share     string            `json:"share,omitempty"`
	Priority  int               `json:"priority,omitempty"`
	GPUs      int               `json:"gpus,omitempty"`
	// Trials is the size of a sweep.
	Trials int      `json:"trials,omitempty"`
	After  []string `json:"after,omitempty"`
	// Held is whether it was submitted on hold.
	Held bool `json:"held,omitempty"`
	// Cluster is where it was submitted. The first release did not record it.
	Cluster *Cluster `json:"cluster,omitempty"`
	// Agent and Bundles name the shared files that the job needs.
	Agent   string   `json:"agent"`
	Bundles []string `json:"bundles,omitempty"`
}

// Cluster tells one Slurm cluster from another. A name alone does not: many keep the one from Slurm's example.
type Cluster struct {
	Name string `json:"name"`
	// Controllers holds the primary and each backup, as HOST:PORT.
	Controllers []string `json:"controllers"`
}

// Is reports whether both are the same cluster, which may have gained or lost a controller.
func (c *Cluster) Is(other *Cluster) bool {
	shared := func(controller string) bool { return slices.Contains(other.Controllers, controller) }
	return c.Name == other.Name && (slices.ContainsFunc(c.Controllers, shared) || slices.Equal(c.Controllers, other.Controllers))
}

func (c *Cluster) String() string { return c.Name + " at " + strings.Join(c.Controllers, ", ") }

// Hold is stint's last hold or release of a job. It is what stint shows while Slurm cannot be asked.
type Hold struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	Held    bool      `json:"held"`
}

// Launch is the batch step's note that it has begun an attempt.
type Launch struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	// Restarts is how often Slurm had requeued the job by then.
	Restarts int         `json:"restarts"`
	Chief    job.Replica `json:"chief"`
	// Stopping is set once the attempt is told to stop, in case it is killed before it can say why.
	Stopping job.Reason `json:"stopping,omitempty"`
}

// LaunchFile returns the name of an attempt's Launch.
func LaunchFile(id string, attempt int) string {
	return path.Join(jobdir.Attempt(id, attempt), launchFile)
}

// Ending is an outcome that no agent recorded, noted before Slurm forgets it.
type Ending struct {
	Version int        `json:"version"`
	Time    time.Time  `json:"time"`
	State   job.State  `json:"state"`
	Reason  job.Reason `json:"reason"`
	Message string     `json:"message,omitempty"`
}

// Cancellation is the content of [jobdir.StopFile].
type Cancellation struct {
	jobdir.Stop
	Time time.Time `json:"time"`
}

// Ending returns the outcome of a job that was cancelled while it was not running.
func (c *Cancellation) Ending() *Ending {
	return &Ending{Version: jobdir.Version, Time: c.Time, State: job.Cancelled, Reason: job.ReasonCancelled, Message: c.Message}
}

// Write stores one of this package's values.
func Write(ctx context.Context, store storage.Store, name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return store.Put(ctx, name, bytes.NewReader(data))
}

// Claim binds a job to one of Slurm's, unless it is bound already, and returns the one that it is
// bound to. The submitter and the batch step both try, so that when a lost reply has led to two
// of Slurm's jobs, only one runs.
func Claim(ctx context.Context, m remote.Machine, id, slurmID string) (string, error) {
	err := m.Create(ctx, File(id, IDFile), []byte(slurmID+"\n"))
	if !errors.Is(err, fs.ErrExist) {
		return slurmID, err
	}
	bound, err := storage.ReadFile(ctx, m, File(id, IDFile))
	return strings.TrimSpace(string(bound)), err
}

// Folder is what the folder of a job, a sweep or a trial held at one moment.
type Folder struct {
	// Entry, SlurmID and HasPrivate are not set for a trial.
	Entry      *Entry
	SlurmID    string
	HasPrivate bool

	Cancellation *Cancellation
	Ending       *Ending
	Hold         *Hold
	Pulled       bool
	// NotNotified is the content of NotNotifiedFile.
	NotNotified string
	Launches    map[int]*Launch
	Records     []jobdir.Record
	// Err is why a file could not be understood.
	Err error
}

// Folders holds each Folder by its ID.
type Folders map[string]*Folder

// Of returns a Folder, which is empty if nothing of it was read.
func (f Folders) Of(id string) *Folder {
	if f[id] == nil {
		f[id] = &Folder{Launches: map[int]*Launch{}}
	}
	return f[id]
}

// Read reads, in one request, the folders whose IDs match the patterns.
func Read(ctx context.Context, m remote.Machine, patterns ...string) (Folders, error) {
	var names []string
	for _, id := range patterns {
		for _, name := range []string{
			EntryFile, IDFile, PrivateFile, EndingFile, HoldFile, NotNotifiedFile, jobdir.StopFile, jobdir.PulledFile,
			path.Join(jobdir.AttemptsDir, "*", launchFile), path.Join(jobdir.AttemptsDir, "*", "*", jobdir.RecordFile),
		} {
			names = append(names, File(id, name))
		}
	}
	return read(ctx, m, names...)
}

// ReadEntries reads only the entries of the jobs whose IDs start with prefix.
func ReadEntries(ctx context.Context, m remote.Machine, prefix string) (Folders, error) {
	return read(ctx, m, File(prefix+"*", EntryFile))
}

func read(ctx context.Context, m remote.Machine, patterns ...string) (Folders, error) {
	files, err := m.ReadGlob(ctx, patterns...)
	folders := Folders{}
	for name, data := range files {
		elements := strings.Split(name, "/")
		folder := folders.Of(elements[1])
		if err := folder.add(name, elements, data); err != nil {
			folder.Err = err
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
	case PrivateFile:
		f.HasPrivate = true
	case NotNotifiedFile:
		f.NotNotified = string(data)
	case EndingFile:
		f.Ending, err = jobdir.Decode[Ending](name, data)
	case HoldFile:
		f.Hold, err = jobdir.Decode[Hold](name, data)
	case jobdir.StopFile:
		f.Cancellation, err = jobdir.Decode[Cancellation](name, data)
	case jobdir.PulledFile:
		f.Pulled = true
	case launchFile:
		var launch *Launch
		attempt, _ := strconv.Atoi(elements[3])
		if launch, err = jobdir.Decode[Launch](name, data); err == nil {
			f.Launches[attempt] = launch
		}
	case jobdir.RecordFile:
		var record *jobdir.Record
		if record, err = jobdir.Decode[jobdir.Record](name, data); err == nil {
			f.Records = append(f.Records, *record)
		}
	}
	// A file that a node's crash cut short counts as missing, but for the one that says what the job is.
	if path.Base(name) != EntryFile && !errors.Is(err, job.ErrUnsupported) {
		return nil
	}
	return err
}
