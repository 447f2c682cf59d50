package agent

import (
	"sync/atomic"
	"time"

	"github.com/stintml/stint/internal/agent/gang"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
)

// lingering tracks what a client has yet to fetch from an agent whose files disappear when it exits.
type lingering struct {
	// unsaved says that the last attempt could not copy its files to the job's output.
	unsaved bool
	// last is the replica's latest final record.
	last *jobdir.Record
	// logRead is the latest attempt whose log the submitter has read to its end.
	logRead atomic.Int64
}

// linger keeps the agent running while a client may still need its files or log, if those disappear when it exits.
func (a *agent) linger(conclusion gang.Conclusion, session *gang.Session) {
	site := &a.plan.Site
	l := &a.lingering
	if !site.Ephemeral || session == nil || l.last == nil {
		return
	}
	copied := a.plan.Spec.Output != ""
	never := func() bool { return false }
	switch {
	case a.leftFiles && (!copied || l.unsaved):
		a.waitForClient(site.Linger.Std(), nil, never)
	case conclusion.Results && !copied:
		// A backend may remove the replicas that have files when this one exits.
		a.waitForClient(site.Linger.Std(), session.Gone(), never)
	case site.Attached && (a.leftFiles || conclusion.Results):
		a.waitForClient(plan.ClientPatience, nil, never)
	case l.last.AwaitsReader:
		a.waitForClient(plan.ClientPatience, nil, func() bool { return l.logRead.Load() >= int64(l.last.Attempt) })
	}
}

// waitForClient returns when the agent is released or signalled, when done returns true, or after limit unless that is 0.
func (a *agent) waitForClient(limit time.Duration, leaderGone <-chan struct{}, done func() bool) {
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
