// Package policy decides which waiting jobs start and which running ones are
// preempted. It is a pure function of the queue's state: it reads no clock, file or process.
//
// Jobs are taken in this order: those within their share's quota, then by
// priority, then by their share's recent use over its weight, then by age. The
// first that cannot start holds a reservation, and later ones start only where
// they cannot delay it.
package policy

import (
	"math"
	"time"
)

// Config is the machine and the rules for sharing it.
type Config struct {
	Slots     int
	MilliCPUs int64
	Memory    int64
	GPUs      Devices
	// Queues and Shares hold those that have settings.
	Queues map[string]Queue
	Shares map[string]Share
	// Preemption lets a job stop others of lower priority.
	Preemption bool
	// HalfLife is how quickly past use is forgotten.
	HalfLife time.Duration
}

// Queue caps what the jobs of a queue hold together. 0 is no cap.
type Queue struct {
	// Slots is the most of its jobs that run at once.
	Slots int `json:"slots,omitempty"`
	// GPUs is the most GPUs that they hold.
	GPUs int `json:"gpus,omitempty"`
}

// Share is a fair-share account.
type Share struct {
	// Weight is its part of the machine relative to the others. The default is 1.
	Weight float64 `json:"weight,omitempty"`
	// Quota is a number of GPUs that others may borrow and that it can always take back.
	Quota int `json:"quota,omitempty"`
}

// Need is what a job holds while it runs, besides one slot.
type Need struct {
	MilliCPUs, Memory int64
	GPUs              []Want
}

// GPUCount returns the number of GPUs over all wants.
func (n Need) GPUCount() (count int) {
	for _, want := range n.GPUs {
		count += want.Count
	}
	return count
}

// Job is a job or a trial, as far as the policy cares.
type Job struct {
	ID, Queue, Share string
	Priority         int
	Need
	// At most GroupLimit jobs of a Group run at once. 0 is no limit.
	Group      string
	GroupLimit int
	// Limit is the longest that it can run, or 0 if that is not known.
	Limit time.Duration
}

// Running is a job that holds resources.
type Running struct {
	*Job
	Since   time.Time
	Devices Devices
	// Stopping marks a job that was told to end.
	Stopping bool
}

// State is all that a decision depends on.
type State struct {
	Config
	Now time.Time
	// Usage is each share's use by attempts that have ended.
	Usage   map[string]Usage
	Running []Running
	// Waiting holds the jobs that are free to start, oldest first.
	Waiting []*Job
	// Foreign are the GPUs that other programs compute on.
	Foreign Devices
}

// HeldGPUs returns the GPUs that running jobs hold.
func (s *State) HeldGPUs() (held Devices) {
	for _, r := range s.Running {
		held |= r.Devices
	}
	return held
}

// Decision is what to do now.
type Decision struct {
	Starts      []Start
	Preemptions []Preemption
}

// Start gives a job its resources.
type Start struct {
	Job *Job
	// Devices has one set for each of the job's wants.
	Devices []Devices
}

// Preemption stops one job for another.
type Preemption struct {
	Victim, For *Job
	// Reclaim means that the victim borrowed from the quota of the other's share.
	Reclaim bool
}

// Wait says why a job does not start.
type Wait struct {
	Job *Job
	// Position is its place among all waiting jobs, from 1.
	Position int
	Obstacle Obstacle
	// Behind is the job that holds the reservation, for [Reserved].
	Behind *Job
}

// Obstacle is what keeps a job from starting.
type Obstacle int

// The obstacles.
const (
	None Obstacle = iota
	QueueSlots
	QueueGPUs
	GPUs
	Memory
	CPUs
	Slots
	// GroupLimit is a sweep that runs as many trials as it may.
	GroupLimit
	// Reserved is resources that are kept for a job further ahead.
	Reserved
	// Stopping is resources that are held by jobs that were told to end.
	Stopping
	// Foreign is GPUs that other programs use.
	Foreign
	// TooLarge is a job that would not fit on the empty machine.
	TooLarge
)

// Decide returns what to start and what to stop.
func Decide(s *State) Decision {
	p := newPass(s)
	p.run()
	return p.decision
}

// Explain returns, in order, the waiting jobs that [Decide] does not start.
func Explain(s *State) []Wait {
	p := newPass(s)
	p.explain = true
	p.run()
	return p.waits
}

// Lacks returns what keeps a job off the empty machine, or [None].
func (c *Config) Lacks(j *Job) Obstacle { return c.emptyPool().freeFor(j).lacks(j) }

// Grow finds resources for the extra replicas of a running job, and returns the devices for each of their wants.
func Grow(s *State, extra *Job) ([]Devices, Obstacle) {
	free := newPass(s).now.freeFor(extra)
	// The job already has its slot.
	free.slots = 1
	free.queueSlots = 1
	if obstacle := free.lacks(extra); obstacle != None {
		return nil, obstacle
	}
	return assign(extra.GPUs, free.gpus, 0), None
}

// Usage is a share's past use, in GPU-seconds as they counted at one moment.
type Usage struct {
	Seconds float64   `json:"seconds"`
	At      time.Time `json:"at"`
}

// Charge returns u with the use of r up to now added.
func (c *Config) Charge(u Usage, r Running, now time.Time) Usage {
	// This integrates the decay over the run, whose early part already counts for less.
	ran := (1 - c.decay(now.Sub(r.Since))) * c.HalfLife.Seconds() / math.Ln2
	return Usage{Seconds: u.Seconds*c.decay(now.Sub(u.At)) + c.cost(r.Job)*ran, At: now}
}

// RecentUse returns each share's use as it counts now, running jobs included.
func (s *State) RecentUse() map[string]float64 {
	use := make(map[string]float64, len(s.Usage))
	for share, u := range s.Usage {
		use[share] = u.Seconds * s.decay(s.Now.Sub(u.At))
	}
	for _, r := range s.Running {
		use[r.Share] += s.Charge(Usage{}, r, s.Now).Seconds
	}
	return use
}

func (c *Config) decay(age time.Duration) float64 {
	return math.Exp2(-max(age, 0).Seconds() / c.HalfLife.Seconds())
}

// cost is a job's use per second: its GPUs, or without any its largest fraction of the machine.
func (c *Config) cost(j *Job) float64 {
	if gpus := j.GPUCount(); gpus > 0 {
		return float64(gpus)
	}
	return max(1/float64(max(c.Slots, 1)), float64(j.MilliCPUs)/float64(max(c.MilliCPUs, 1)), float64(j.Memory)/float64(max(c.Memory, 1)))
}
