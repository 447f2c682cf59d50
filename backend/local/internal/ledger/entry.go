package ledger

import (
	"cmp"
	"crypto/rand"
	"slices"
	"time"

	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

const maxEvents = 200

// Entry is a job, a sweep or a trial.
//
// Its State is running from the moment that resources are given to it until its
// last agent has gone. Attempts holds only those that have ended.
type Entry struct {
	job.Status `json:"status"`
	Demand     Demand `json:"demand"`
	Launch     Launch `json:"launch"`
	// After holds the jobs that must still succeed. A sweep holds them for its trials.
	After    []string `json:"after,omitempty"`
	Notifies bool     `json:"notifies,omitempty"`
	// NotBefore is the end of a retry's backoff.
	NotBefore time.Time `json:"notBefore,omitzero"`
	// Stop is set once the attempt or the job is to end.
	Stop *Stop `json:"stop,omitempty"`
	Run  *Run  `json:"run,omitempty"`
	// LeftFiles is set once an attempt has left results or checkpoints. It makes the job Unpulled when that ends.
	LeftFiles bool `json:"leftFiles,omitempty"`
	// UnpulledTrials counts, for a sweep, the trials whose results were never fetched.
	UnpulledTrials int `json:"unpulledTrials,omitempty"`

	seq int64
	// counted is the entry as it was when it was last read or put.
	counted struct {
		state    job.State
		unpulled bool
	}
	waiting *policy.Job
}

// Demand is what a job asks of the machine.
type Demand struct {
	// Replicas are those that an attempt starts with, by rank.
	Replicas []Replica `json:"replicas,omitempty"`
	// Limit is the longest that an attempt runs, if that is known.
	Limit       time.Duration `json:"limit,omitempty"`
	MaxParallel int           `json:"maxParallel,omitempty"`
}

// Replica is what one replica asks for.
type Replica struct {
	Name      string      `json:"name"`
	Role      string      `json:"role"`
	Rank      int         `json:"rank"`
	MilliCPUs int64       `json:"milliCpus,omitempty"`
	Memory    int64       `json:"memory,omitempty"`
	GPUs      policy.Want `json:"gpus,omitzero"`
}

// NeedOf adds up replicas. It has a want for each that asks for GPUs, in order.
func NeedOf(replicas []Replica) (need policy.Need) {
	for _, r := range replicas {
		need.MilliCPUs += r.MilliCPUs
		need.Memory += r.Memory
		if r.GPUs.Count > 0 {
			need.GPUs = append(need.GPUs, r.GPUs)
		}
	}
	return need
}

// Launch is how the submitter would start the job's agents.
type Launch struct {
	Agent string `json:"agent"`
	Umask int    `json:"umask"`
}

// Stop is a decision to end an attempt.
type Stop struct {
	Reason  job.Reason `json:"reason"`
	Message string     `json:"message,omitempty"`
	At      time.Time  `json:"at"`
}

// EndsJob reports whether no further attempt is to follow.
func (s *Stop) EndsJob() bool {
	return s != nil && (s.Reason == job.ReasonCancelled || s.Reason == job.ReasonDependencyFailed)
}

// Run is the attempt in progress.
type Run struct {
	Since  time.Time `json:"since"`
	Agents []Agent   `json:"agents"`
	// Workers is the size that an elastic job was last scaled to.
	Workers int `json:"workers,omitempty"`
}

// Agent is one replica's agent and what it holds.
type Agent struct {
	Replica
	// Token marks its processes.
	Token   string         `json:"token"`
	Devices policy.Devices `json:"devices,omitempty"`
	// Joined is when it was added, to an elastic job that was scaled up.
	Joined time.Time `json:"joined,omitzero"`
	// Ended means that it and its processes are gone, and its resources free.
	Ended bool `json:"ended,omitempty"`
	// Failure says how it went, if it left no final record.
	Failure string `json:"failure,omitempty"`
}

// Succeeds reports whether a record is that of an earlier worker of the same rank, which left when the job was scaled down.
func (a Agent) Succeeds(record *jobdir.Record) bool {
	return record.FinishedAt != nil && record.FinishedAt.Before(a.Joined)
}

// Root returns the ID that the entry was submitted under: its sweep's, for a trial.
func (e *Entry) Root() string {
	root, _, _ := job.SplitTrialID(e.ID)
	return root
}

// IsTrial reports whether the entry is part of a sweep.
func (e *Entry) IsTrial() bool { return e.Root() != e.ID }

// Waiting reports whether the entry is queued or held.
func (e *Entry) Waiting() bool { return e.State == job.Queued || e.State == job.Held }

// Released is the event of a held job that is let into the queue.
const Released = "Released"

// QueuedAt returns when a command last put the entry in the queue.
func (e *Entry) QueuedAt() time.Time {
	for _, event := range slices.Backward(e.Events) {
		if event.Reason == Released {
			return event.Time
		}
	}
	return e.CreatedAt
}

// Note adds an event.
func (e *Entry) Note(at time.Time, reason, message string) {
	e.Events = append(e.Events, job.Event{Time: at, Reason: reason, Message: message})
	if len(e.Events) > maxEvents {
		e.Events = slices.Delete(e.Events, 1, 2)
	}
}

// Grant gives replicas an agent each. devices answers the wants of [NeedOf].
func Grant(replicas []Replica, devices []policy.Devices) []Agent {
	agents := make([]Agent, len(replicas))
	for i, replica := range replicas {
		agents[i] = Agent{Replica: replica, Token: rand.Text()}
		if replica.GPUs.Count > 0 {
			agents[i].Devices = devices[0]
			devices = devices[1:]
		}
	}
	return agents
}

// Job returns the entry as the policy sees it while it waits.
func (e *Entry) Job() *policy.Job {
	if e.waiting == nil {
		e.waiting = &policy.Job{
			ID: e.ID, Queue: cmp.Or(e.Queue, machine.Default), Share: cmp.Or(e.Share, machine.Default), Priority: e.Priority,
			Need: NeedOf(e.Demand.Replicas), Limit: e.Demand.Limit, Group: e.Root(), GroupLimit: e.Demand.MaxParallel,
		}
	}
	return e.waiting
}

// Running returns the entry as the policy sees it while it runs.
func (e *Entry) Running() policy.Running {
	r := policy.Running{Job: new(*e.Job()), Since: e.Run.Since, Stopping: e.Stop != nil}
	var holding []Replica
	for _, agent := range e.Run.Agents {
		if !agent.Ended {
			holding = append(holding, agent.Replica)
			r.Devices |= agent.Devices
		}
	}
	r.Need = NeedOf(holding)
	return r
}

// WithDevices returns the replicas of the run in progress with the GPUs that each was given.
func (e *Entry) WithDevices(replicas []job.Replica) []job.Replica {
	for i, replica := range replicas {
		for _, agent := range e.Run.Agents {
			if agent.Rank == replica.Rank {
				replicas[i].GPUs = machine.Indexes(agent.Devices)
			}
		}
	}
	return replicas
}
