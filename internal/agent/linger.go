package agent

import (
	"sync/atomic"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
)

// lingering is what an agent on an ephemeral site has yet to give to a client.
type lingering struct {
	// unsaved says that the last attempt could not copy its files to the job's output.
	unsaved bool
	// last is the replica's latest final record.
	last *jobdir.Record
	// logRead is the latest attempt whose log the submitter has read to its end.
	logRead atomic.Int64
}

// noteEnd takes a replica's final record before it is published.
func (a *agent) noteEnd(record *jobdir.Record) {
	a.lingering.last = record
	// An interactive job's user has seen the output on a terminal.
	record.AwaitsReader = a.plan.Site.Ephemeral && a.plan.Site.Attached && !a.plan.Spec.Interactive && a.framed != nil && a.framed.MayRotate()
}

// linger keeps the job's files and log within a client's reach, where they would go with the agent.
func (a *agent) linger(ending gang.Ending, seat *gang.Seat) {
	site := &a.plan.Site
	l := &a.lingering
	if !site.Ephemeral || seat == nil || l.last == nil {
		return
	}
	copied := a.plan.Spec.Output != ""
	never := func() bool { return false }
	switch {
	case a.leftFiles && (!copied || l.unsaved):
		a.stay(site.Linger.Std(), nil, never)
	case ending.Results && !copied:
		// A backend may remove the replicas that have files when this one exits.
		a.stay(site.Linger.Std(), seat.Gone(), never)
	case site.Attached && (a.leftFiles || ending.Results):
		a.stay(plan.ClientPatience, nil, never)
	case l.last.AwaitsReader:
		a.stay(plan.ClientPatience, nil, func() bool { return l.logRead.Load() >= int64(l.last.Attempt) })
	}
}

// stay returns when the agent is released or told to leave, when done, or after limit unless that is 0.
func (a *agent) stay(limit time.Duration, leaderGone <-chan struct{}, done func() bool) {
	var expired <-chan time.Time
	if limit > 0 {
		expired = time.After(limit)
	}
	pauses := backoff.Pauses{First: tick, Longest: plan.ClientPatience}
	repeat := time.After(pauses.Next())
	for !done() {
		select {
		case <-time.After(tick / 5):
			continue
		case <-repeat:
			// Clients learn of the end from this record, which the node may have rotated out of the log.
			if a.framed != nil && a.framed.MayRotate() {
				_ = a.framed.Record(a.lingering.last) // the tree has it too
			}
			repeat = time.After(pauses.Next())
			continue
		case <-expired:
		case <-a.released:
		case <-a.signalled:
		case <-a.orphaned.Done():
		case <-leaderGone:
		}
		return
	}
}
