// Package slurmjob is what the Slurm driver and a job's batch step both know: the
// files that they add to the jobdir tree, and how to run Slurm's commands.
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
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/remote"
	"github.com/stintml/stint/job"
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

// Entry is the job record. It holds what a list needs, so that a list reads no plan.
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
	Trials int `json:"trials,omitempty"`
	// Indexes holds each trial's index in Slurm's array, for a script that chose its own.
	Indexes []int    `json:"indexes,omitempty"`
	After   []string `json:"after,omitempty"`
	// Held is whether it was submitted on hold.
	Held bool `json:"held,omitempty"`
	// Cluster is where it was submitted. The first release did not record it.
	Cluster *Cluster `json:"cluster,omitempty"`
	// Agent and Bundles name the shared files that the job needs.
	Agent   string   `json:"agent"`
	Bundles []string `json:"bundles,omitempty"`
}

// TaskIndex returns the index in Slurm's array of a trial. For any other ID it returns false.
func (e *Entry) TaskIndex(id string) (int, bool) {
	_, trial, isTrial := job.SplitTrialID(id)
	if isTrial && trial < len(e.Indexes) {
		return e.Indexes[trial], true
	}
	return trial, isTrial
}

// Status returns the part of a job's status that was fixed when it was submitted.
func (e *Entry) Status(id string) job.Status {
	return job.Status{
		ID: id, Name: e.Name, Kind: "job", State: job.Queued, Labels: e.Labels, CreatedAt: e.CreatedAt,
		Queue: e.Queue, Share: e.Share, Priority: e.Priority, GPUs: e.GPUs,
	}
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
	overlap := slices.ContainsFunc(c.Controllers, shared) || slices.Equal(c.Controllers, other.Controllers)
	return c.Name == other.Name && overlap
}

func (c *Cluster) String() string { return c.Name + " at " + strings.Join(c.Controllers, ", ") }

// Hold is stint's last hold or release of a job. It is what stint shows while Slurm cannot be asked.
type Hold struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	Held    bool      `json:"held"`
}

// Launch is written by the batch step when it begins an attempt.
type Launch struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	// Restarts is how often Slurm had requeued the job by then.
	Restarts int         `json:"restarts"`
	Rank0    job.Replica `json:"chief"`
	// Stopping is set once the attempt is told to stop, in case it is killed before it can say why.
	Stopping job.Reason `json:"stopping,omitempty"`
}

// LaunchFile returns the name of an attempt's Launch.
func LaunchFile(id string, attempt int) string {
	return path.Join(jobdir.Attempt(id, attempt), launchFile)
}

// Ending is an outcome that no agent recorded, stored before Slurm forgets it.
type Ending struct {
	Version int        `json:"version"`
	Time    time.Time  `json:"time"`
	State   job.State  `json:"state"`
	Reason  job.Reason `json:"reason"`
	Message string     `json:"message,omitempty"`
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
