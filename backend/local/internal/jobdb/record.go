package jobdb

import (
	"cmp"
	"crypto/rand"
	"slices"
	"time"

	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/job"
)

const maxEvents = 200

// JobRecord is what the database stores about a job, a sweep or a trial.
//
// Its State is running from the moment that it is given resources until its
// last agent has gone. Attempts holds only those that have ended.
type JobRecord struct {
	job.Status `json:"status"`
	Demand     Demand    `json:"demand"`
	Submitter  Submitter `json:"launch"`
	// After holds the jobs that must still succeed. A sweep holds them for its trials.
	After    []string `json:"after,omitempty"`
	Notifies bool     `json:"notifies,omitempty"`
	// NotBefore is the end of a retry's backoff.
	NotBefore time.Time `json:"notBefore,omitzero"`
	// Stop is set once the attempt or the job is to end.
	Stop    *StopRequest    `json:"stop,omitempty"`
	Current *CurrentAttempt `json:"run,omitempty"`
	// LeftFiles is set once an attempt has left results or checkpoints. The job then becomes Unpulled when it ends.
	LeftFiles bool `json:"leftFiles,omitempty"`
	// UnpulledTrials counts, for a sweep, the trials whose results were never fetched.
	UnpulledTrials int `json:"unpulledTrials,omitempty"`

	seq int64
	// saved is how far the job was when it was last read or put.
	saved progress
	// policyJob caches the result of PolicyJob.
	policyJob *policy.Job
	// plan caches the result of [Tx.Plan] for the scheduler.
	plan *plan.Plan
}

// progress is the part of a trial's status that its sweep keeps count of.
type progress struct {
	state    job.State
	unpulled bool
}

// Demand is what a job asks of the machine.
type Demand struct {
	// Replicas are those that an attempt starts with, by rank.
	Replicas []ReplicaDemand `json:"replicas,omitempty"`
	// Limit is the longest that an attempt runs, if that is known.
	Limit       time.Duration `json:"limit,omitempty"`
	MaxParallel int           `json:"maxParallel,omitempty"`
}

// ReplicaDemand is what one replica asks for.
type ReplicaDemand struct {
	Name      string      `json:"name"`
	Role      string      `json:"role"`
	Rank      int         `json:"rank"`
	MilliCPUs int64       `json:"milliCpus,omitempty"`
	Memory    int64       `json:"memory,omitempty"`
	GPUs      policy.Want `json:"gpus,omitzero"`
}

// NeedOf adds up what replicas ask for. The result has one want for each replica that asks for GPUs, in order.
func NeedOf(replicas ...ReplicaDemand) (need policy.Need) {
	for _, r := range replicas {
		need.MilliCPUs += r.MilliCPUs
		need.Memory += r.Memory
		if r.GPUs.Count > 0 {
			need.GPUs = append(need.GPUs, r.GPUs)
		}
	}
	return need
}

// Submitter is how the command that submitted a job would start its agents.
type Submitter struct {
	AgentProgram string `json:"agent"`
	Umask        int    `json:"umask"`
}

// StopRequest is a decision to end an attempt.
type StopRequest struct {
	Reason  job.Reason `json:"reason"`
	Message string     `json:"message,omitempty"`
	At      time.Time  `json:"at"`
}

// EndsJob reports whether no further attempt is to follow.
func (s *StopRequest) EndsJob() bool {
	return s != nil && (s.Reason == job.ReasonCancelled || s.Reason == job.ReasonDependencyFailed)
}

// CurrentAttempt is the attempt in progress.
type CurrentAttempt struct {
	Since       time.Time    `json:"since"`
	Allocations []Allocation `json:"agents"`
	// Workers is the size that an elastic job was last scaled to.
	Workers int `json:"workers,omitempty"`
}

// Allocation is the resources that one replica was given, and what has become of its agent.
type Allocation struct {
	ReplicaDemand
	// Token marks the processes of the agent and of its command.
	Token   string         `json:"token"`
	Devices policy.Devices `json:"devices,omitempty"`
	// Joined is when the replica was added to an elastic job that was scaled up. It is zero for any other.
	Joined time.Time `json:"joined,omitzero"`
	// Ended means that all those processes are gone, so the resources are free.
	Ended bool `json:"ended,omitempty"`
	// Failure says how the agent died, if it left no final replica record.
	Failure string `json:"failure,omitempty"`
}

// Replaced reports whether a record is from an earlier worker of the same rank, which left when the job was scaled down.
func (a Allocation) Replaced(record *jobdir.Record) bool {
	return record.FinishedAt != nil && record.FinishedAt.Before(a.Joined)
}

// RootID returns the ID that the job was submitted under. For a trial that is its sweep's.
func (j *JobRecord) RootID() string {
	root, _, _ := job.SplitTrialID(j.ID)
	return root
}

// IsTrial reports whether the job is part of a sweep.
func (j *JobRecord) IsTrial() bool { return j.RootID() != j.ID }

// Waiting reports whether the job is queued or held.
func (j *JobRecord) Waiting() bool { return j.State == job.Queued || j.State == job.Held }

// Released is the event of a held job that is let into the queue.
const Released = "Released"

// QueuedAt returns when a command last put the job in the queue.
func (j *JobRecord) QueuedAt() time.Time {
	for _, event := range slices.Backward(j.Events) {
		if event.Reason == Released {
			return event.Time
		}
	}
	return j.CreatedAt
}

// AddEvent adds an event. Once there are too many it drops the oldest, except for the submit.
func (j *JobRecord) AddEvent(at time.Time, reason, message string) {
	j.Events = append(j.Events, job.Event{Time: at, Reason: reason, Message: message})
	if len(j.Events) > maxEvents {
		j.Events = slices.Delete(j.Events, 1, 2)
	}
}

// Allocate makes an allocation for each replica. devices has one set for each want of [NeedOf].
func Allocate(replicas []ReplicaDemand, devices []policy.Devices) []Allocation {
	allocations := make([]Allocation, len(replicas))
	for i, replica := range replicas {
		allocations[i] = Allocation{ReplicaDemand: replica, Token: rand.Text()}
		if replica.GPUs.Count > 0 {
			allocations[i].Devices = devices[0]
			devices = devices[1:]
		}
	}
	return allocations
}

// PolicyJob returns the job as the policy sees it while it waits.
func (j *JobRecord) PolicyJob() *policy.Job {
	if j.policyJob == nil {
		j.policyJob = &policy.Job{
			ID: j.ID, Queue: cmp.Or(j.Queue, machine.Default), Share: cmp.Or(j.Share, machine.Default), Priority: j.Priority,
			Need: NeedOf(j.Demand.Replicas...), Limit: j.Demand.Limit, Group: j.RootID(), GroupLimit: j.Demand.MaxParallel,
		}
	}
	return j.policyJob
}

// AvoidFaultyGPUs takes the GPUs that have failed the job out of those that it may be given, and returns them.
func (j *JobRecord) AvoidFaultyGPUs(named func(string) policy.Devices) (faulty policy.Devices) {
	for _, fault := range retry.Faults(j.Attempts) {
		for _, name := range fault.GPUs {
			faulty |= named(name)
		}
	}
	j.Demand.Replicas = slices.Clone(j.Demand.Replicas) // trials may share them
	for i := range j.Demand.Replicas {
		j.Demand.Replicas[i].GPUs.From &^= faulty
	}
	j.policyJob = nil
	return faulty
}

// PolicyRunning returns the job as the policy sees it while it runs.
func (j *JobRecord) PolicyRunning() policy.Running {
	r := policy.Running{Job: new(*j.PolicyJob()), Since: j.Current.Since, Stopping: j.Stop != nil}
	var holding []ReplicaDemand
	for _, a := range j.Current.Allocations {
		if !a.Ended {
			holding = append(holding, a.ReplicaDemand)
			r.Devices |= a.Devices
		}
	}
	r.Need = NeedOf(holding...)
	return r
}

// DecideAttempt has [lifecycle.Decide] fill in status from the attempt in progress alone.
// It returns that attempt, with each replica's GPUs.
func (j *JobRecord) DecideAttempt(status *job.Status, evidence lifecycle.Evidence) job.Attempt {
	evidence.Report.Attempt = j.Attempt
	lifecycle.Decide(status, evidence)
	attempt := status.Attempts[0]
	for i, replica := range attempt.Replicas {
		for _, a := range j.Current.Allocations {
			if a.Rank == replica.Rank {
				attempt.Replicas[i].GPUs = a.Devices.Indexes()
			}
		}
	}
	return attempt
}
