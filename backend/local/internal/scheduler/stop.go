package scheduler

import (
	"context"
	"log"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/jobdir"
)

const (
	// stopPatience is how long after its grace period an agent may take to save results before it is killed.
	stopPatience = 10 * time.Minute
	// suspendedPoll is how often to look whether the agents of a run that is due to end are suspended.
	suspendedPoll = time.Second
)

// stop tells the agents of a run to end, and why.
func (s *scheduler) stop(ctx context.Context, r run) {
	deadline := r.Stop.At.Add(r.plan.Spec.GracePeriod()).Add(stopPatience)
	overdue := time.Now().After(deadline)
	if !overdue {
		s.lookAgainAt(deadline)
	}
	written := false
	for _, a := range r.Run.Agents {
		known := s.agents[assign(r.Entry, a)]
		switch {
		case known == nil || known.gone:
		case overdue:
			known.kill(a.Token)
		case known.told != r.Stop.Reason:
			if !written {
				// Without it the agents take the signal for a preemption, which the ledger puts right.
				if err := jobdir.WriteStop(ctx, s.tree, r.ID, jobdir.Stop{Attempt: r.Attempt, Reason: r.Stop.Reason, Message: r.Stop.Message}); err != nil {
					log.Printf("job %s: %v", r.ID, err)
				}
				written = true
			}
			known.told = r.Stop.Reason
			known.terminate(a.Token)
		}
	}
}

// dueAt returns the time from which a run may have to end, if it has one.
func (r run) dueAt() (time.Time, bool) {
	switch {
	case r.Stop != nil:
		return r.Stop.At, true
	case r.Run.Agents[0].Ended:
		return r.Run.Since, true
	}
	return r.Run.Since.Add(r.plan.Spec.Timeout.Std()), r.plan.Spec.Timeout > 0
}

// rouse continues the agents that someone has suspended, once they have a run to end.
// One that stays suspended for the grace period, as under a debugger, is killed with its job.
func (s *scheduler) rouse(r run) {
	due, ok := r.dueAt()
	if !ok {
		return
	}
	now := time.Now()
	for _, a := range r.Run.Agents {
		known := s.agents[assign(r.Entry, a)]
		if known == nil || known.gone {
			continue
		}
		if known.looked.Before(due) {
			known.looked = due
		}
		if now.Sub(known.looked) >= suspendedPoll {
			known.looked = now
			switch {
			case !known.resume(a.Token):
				known.suspended = time.Time{}
			case known.suspended.IsZero():
				known.suspended = now
			case now.Sub(known.suspended) >= r.plan.Spec.GracePeriod():
				known.kill(a.Token)
			}
		}
		s.lookAgainAt(known.looked.Add(suspendedPoll))
	}
}

// stopIfDeleted stops the jobs if the state folder, which dir is open on, is being deleted.
// Nothing could list or stop them afterwards. One that was only moved still has its database.
func (s *scheduler) stopIfDeleted(dir *os.File) {
	const deletionTime = 2 * time.Second
	for deadline := time.Now().Add(deletionTime); len(s.agents) > 0 && time.Now().Before(deadline); time.Sleep(deletionTime / 50) {
		if unix.Faccessat(int(dir.Fd()), ledger.DatabaseFile, unix.F_OK, 0) == nil {
			continue
		}
		for work, known := range s.agents {
			known.terminate(work.token)
		}
		return
	}
}

// The methods below ignore a signal's failure, which means that the process has just ended.

// outermost returns the agent's outer process or, if that has died, what it left.
func (a *agent) outermost(token string) []proc.Info {
	if a.child != nil {
		info, err := proc.Inspect(a.child.process.Pid)
		if err != nil || info.Parent != os.Getpid() {
			return nil
		}
		return []proc.Info{info}
	}
	bearers := proc.WithToken(token)
	return slices.DeleteFunc(slices.Clone(bearers), func(p proc.Info) bool {
		return slices.ContainsFunc(bearers, func(parent proc.Info) bool { return parent.PID == p.Parent })
	})
}

func (a *agent) terminate(token string) {
	for _, p := range a.outermost(token) {
		_ = p.ID().Signal(syscall.SIGTERM)
		_ = p.ID().Signal(syscall.SIGCONT)
	}
}

// resume continues the agent's two processes, and reports whether either was suspended.
func (a *agent) resume(token string) (suspended bool) {
	for _, outer := range a.outermost(token) {
		for _, p := range append(proc.Children(outer.PID), outer) {
			if p.Stopped {
				suspended = true
				_ = p.ID().Signal(syscall.SIGCONT)
			}
		}
	}
	return suspended
}

func (a *agent) kill(token string) {
	for _, outer := range a.outermost(token) {
		proc.KillTogether(append([]proc.Info{outer}, proc.Descendants(outer.PID)...))
	}
}
