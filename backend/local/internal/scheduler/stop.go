package scheduler

import (
	"context"
	"log"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/jobdir"
)

const (
	// stopTimeout is how long after its grace period an agent may take to save results before it is killed.
	stopTimeout = 10 * time.Minute
	// suspendedPoll is how often to look whether the agents of an attempt that is due to end are suspended.
	suspendedPoll = time.Second
)

// liveAgents returns the agents of a job that this process watches and that have not gone.
func (s *scheduler) liveAgents(r activeJob) (agents []*agentProcess) {
	for _, a := range r.Current.Allocations {
		if agent := s.agents[assignmentOf(r.JobRecord, a)]; agent != nil && !agent.gone {
			agents = append(agents, agent)
		}
	}
	return agents
}

// stop tells the agents of a job to end, and why. It kills those that take too long.
func (s *scheduler) stop(ctx context.Context, r activeJob) {
	deadline := r.Stop.At.Add(r.plan.Spec.GracePeriod()).Add(stopTimeout)
	if time.Now().After(deadline) {
		for _, agent := range s.liveAgents(r) {
			agent.kill()
		}
		return
	}
	s.lookAgainAt(deadline)
	untold := slices.DeleteFunc(s.liveAgents(r), func(agent *agentProcess) bool { return agent.told == r.Stop.Reason })
	if len(untold) == 0 {
		return
	}
	// If this fails, the agents take the signal for a preemption, and lifecycle.Decide corrects that.
	if err := jobdir.WriteStop(ctx, s.tree, r.ID, *r.Stop.ForAttempt(r.Attempt)); err != nil {
		log.Printf("job %s: %v", r.ID, err)
	}
	for _, agent := range untold {
		agent.told = r.Stop.Reason
		agent.terminate()
	}
}

// resumeSuspended continues the agents that someone has suspended, once their attempt is due to end.
// One that stays suspended for the grace period, as under a debugger, is killed with its job.
func (s *scheduler) resumeSuspended(r activeJob) {
	due := r.Current.Since
	switch {
	case r.Stop != nil:
		due = r.Stop.At
	case r.Current.Allocations[0].Ended: // without rank 0 it is due already
	case r.plan.Spec.Timeout > 0:
		due = due.Add(r.plan.Spec.Timeout.Std())
	default:
		return
	}
	now := time.Now()
	for _, agent := range s.liveAgents(r) {
		if agent.checkedAt.Before(due) {
			agent.checkedAt = due
		}
		if now.Sub(agent.checkedAt) >= suspendedPoll {
			agent.checkedAt = now
			wasSuspended := agent.resume()
			switch {
			case !wasSuspended:
				agent.suspendedAt = time.Time{}
			case agent.suspendedAt.IsZero():
				agent.suspendedAt = now
			case now.Sub(agent.suspendedAt) >= r.plan.Spec.GracePeriod():
				agent.kill()
			}
		}
		s.lookAgainAt(agent.checkedAt.Add(suspendedPoll))
	}
}

// stopIfDeleted stops the jobs if the state folder is being deleted, since nothing could list or
// stop them afterwards. dir is open on that folder. If it was only moved, it still has its database.
func (s *scheduler) stopIfDeleted(ctx context.Context, dir *os.File) {
	const deletionTime = 2 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deletionTime)
	defer cancel()
	err := backoff.Poll(ctx, deletionTime/50, deletionTime/50, func() (bool, error) {
		return len(s.agents) == 0 || unix.Faccessat(int(dir.Fd()), jobdb.DatabaseFile, unix.F_OK, 0) != nil, nil
	})
	if err == nil {
		for _, agent := range s.agents {
			agent.terminate()
		}
	}
}

// The methods below ignore a signal's failure, which means that the process has just ended.

// outermost returns the agent's outer process or, if that has died, the topmost processes that it left.
func (a *agentProcess) outermost() []proc.Info {
	if a.child != nil {
		info, err := proc.Inspect(a.child.process.Pid)
		if err != nil || info.Parent != os.Getpid() {
			return nil
		}
		return []proc.Info{info}
	}
	marked := proc.WithToken(a.token)
	return slices.DeleteFunc(slices.Clone(marked), func(p proc.Info) bool {
		return slices.ContainsFunc(marked, func(parent proc.Info) bool { return parent.PID == p.Parent })
	})
}

func (a *agentProcess) terminate() {
	for _, p := range a.outermost() {
		_ = p.ID().Signal(syscall.SIGTERM)
		_ = p.ID().Signal(syscall.SIGCONT)
	}
}

// resume continues the agent's two processes, and reports whether either was suspended.
func (a *agentProcess) resume() (suspended bool) {
	for _, outer := range a.outermost() {
		for _, p := range append(proc.Children(outer.PID), outer) {
			if p.Stopped {
				suspended = true
				_ = p.ID().Signal(syscall.SIGCONT)
			}
		}
	}
	return suspended
}

func (a *agentProcess) kill() {
	for _, outer := range a.outermost() {
		proc.KillTogether(append([]proc.Info{outer}, proc.Descendants(outer.PID)...))
	}
}
