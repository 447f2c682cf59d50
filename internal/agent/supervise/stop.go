package supervise

import (
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/process/proc"
)

const (
	// serviceGrace is the most that services get, after the work has had its grace period.
	serviceGrace = 3 * time.Second
	// killPatience bounds the wait for a process that is stuck in the kernel.
	killPatience = 30 * time.Second
)

// Settle gives the work up to limit to end by itself.
func (s *Supervisor) Settle(ctx context.Context, limit time.Duration) {
	s.await(ctx, limit, s.inClass(Work), nil)
}

// Stop ends every process, and lets no more start. The work has grace between
// SIGTERM and SIGKILL. When ctx ends, all are killed at once.
func (s *Supervisor) Stop(ctx context.Context, grace time.Duration) error {
	s.mu.Lock()
	s.stopping = true
	s.mu.Unlock()

	s.signalGroups(syscall.SIGTERM)
	s.await(ctx, grace, s.inClass(Work), s.askToStop)
	s.await(ctx, min(grace, serviceGrace), s.inClass(Service), s.askToStop)
	s.signalGroups(syscall.SIGKILL)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killPatience)
	defer cancel()
	for !s.alone(time.Millisecond) {
		if err := proc.KillTree(ctx, self); err != nil || ctx.Err() != nil {
			return err
		}
	}
	s.closeKeptPipes()
	return nil
}

// Again, after Stop, lets tidy start processes, and kills those that it leaves.
func (s *Supervisor) Again(tidy func()) {
	s.mu.Lock()
	s.stopping = false
	s.mu.Unlock()
	tidy()
	_ = s.Stop(context.Background(), 0) // the first Stop has reported any that cannot be killed
}

// Processes returns the job's processes, parents first.
func (s *Supervisor) Processes() []proc.Info {
	var all []proc.Info
	for _, tree := range s.trees(func(root proc.Info) bool { return s.classOf(root.PID) != Aside }) {
		all = append(all, tree...)
	}
	return all
}

// await returns when no tree with a wanted root is left, or else after limit with those that are.
// Meanwhile it shows them to each, if that is set.
func (s *Supervisor) await(ctx context.Context, limit time.Duration, wanted func(root proc.Info) bool, each func([]tree)) []tree {
	deadline := time.Now().Add(limit)
	pauses := backoff.Pauses{First: time.Millisecond, Longest: 50 * time.Millisecond}
	wasEmpty := false
	for ctx.Err() == nil && !s.alone(pauses.Next()) {
		trees := s.trees(wanted)
		if each != nil {
			each(trees)
		}
		// A process can be missed while it moves to a new parent, so two listings in a row must be empty.
		gone := wasEmpty && len(trees) == 0 && !s.groupsLive()
		if gone || !time.Now().Before(deadline) {
			return trees
		}
		wasEmpty = len(trees) == 0
	}
	return nil
}

// alone reports whether every process has ended, or does within limit.
func (s *Supervisor) alone(limit time.Duration) bool {
	s.mu.Lock()
	childless := s.childless
	s.mu.Unlock()
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-childless:
		if !s.groupsLive() {
			return true
		}
		<-timer.C
	case <-timer.C:
	}
	return false
}

// A tree is a child of this process, and then all below it.
type tree []proc.Info

func (s *Supervisor) trees(wanted func(root proc.Info) bool) []tree {
	var trees []tree
	treeOf := map[int]int{}
	for _, p := range proc.Descendants(self) {
		i, ok := treeOf[p.Parent]
		if !ok {
			i = len(trees)
			trees = append(trees, nil)
		}
		treeOf[p.PID] = i
		trees[i] = append(trees[i], p)
	}
	return slices.DeleteFunc(trees, func(t tree) bool { return !wanted(t[0]) })
}

func (s *Supervisor) inClass(class Class) func(root proc.Info) bool {
	return func(root proc.Info) bool { return s.classOf(root.PID) == class }
}

// classOf takes an orphan for work.
func (s *Supervisor) classOf(pid int) Class {
	s.mu.Lock()
	defer s.mu.Unlock()
	if child := s.children[pid]; child != nil {
		return child.class
	}
	return Work
}

func (s *Supervisor) groupsLive() bool { return s.signalGroups(0) }

// signalGroups signals what ended children left in their groups, and reports whether there was any.
func (s *Supervisor) signalGroups(sig syscall.Signal) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.groups = slices.DeleteFunc(s.groups, func(group int) bool { return syscall.Kill(-group, sig) != nil })
	return len(s.groups) > 0
}
