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
	// killTimeout bounds the wait for a process that is stuck in the kernel.
	killTimeout = 30 * time.Second
)

// AwaitWork waits up to limit for the job's own processes to exit.
func (s *Supervisor) AwaitWork(ctx context.Context, limit time.Duration) {
	s.await(ctx, limit, s.inClass(Work), nil)
}

// Stop ends every process, and lets no more start. The work has grace between
// SIGTERM and SIGKILL. When ctx ends, all are killed at once.
func (s *Supervisor) Stop(ctx context.Context, grace time.Duration) error {
	s.mu.Lock()
	s.stopping = true
	s.lastCall = time.Now().Add(grace * 2 / 3)
	s.mu.Unlock()

	s.signalGroups(syscall.SIGTERM)
	s.await(ctx, grace, s.inClass(Work), s.askToStop)
	s.await(ctx, min(grace, serviceGrace), s.inClass(Service), s.askToStop)
	s.signalGroups(syscall.SIGKILL)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killTimeout)
	defer cancel()
	for !s.allEnded(time.Millisecond) {
		if err := proc.KillTree(ctx, self); err != nil || ctx.Err() != nil {
			return err
		}
	}
	s.closeKeptPipes()
	return nil
}

// RunAfterStop lets tidy start processes after Stop, and kills any that it leaves running.
func (s *Supervisor) RunAfterStop(tidy func()) {
	s.mu.Lock()
	s.stopping = false
	s.mu.Unlock()
	tidy()
	_ = s.Stop(context.Background(), 0) // the first Stop has reported any that cannot be killed
}

// Processes returns the job's processes, parents first.
func (s *Supervisor) Processes() []proc.Info {
	return slices.Concat(s.trees(func(root proc.Info) bool { return s.classOf(root.PID) != Auxiliary })...)
}

// await waits until no tree with a wanted root is left. After limit it returns those that remain. If
// each is set, it is called with every listing.
func (s *Supervisor) await(ctx context.Context, limit time.Duration, wanted func(root proc.Info) bool, each func([]tree)) []tree {
	deadline := time.Now().Add(limit)
	pauses := backoff.Pauses{First: time.Millisecond, Longest: 50 * time.Millisecond}
	wasEmpty := false
	for ctx.Err() == nil && !s.allEnded(pauses.Next()) {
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

// allEnded waits up to limit for every process to end, and reports whether they have.
func (s *Supervisor) allEnded(limit time.Duration) bool {
	s.mu.Lock()
	childless := s.childless
	s.mu.Unlock()
	expired := time.After(limit)
	select {
	case <-childless:
		if !s.groupsLive() {
			return true
		}
		<-expired
	case <-expired:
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

// classOf counts an orphan as Work.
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

// leftoverTime lets processes that exit with the command, such as tee or a library's helper, do so by themselves.
const leftoverTime = 3 * time.Second

// markDaemons remembers the processes that run before the command starts. The job's setup started them
// as daemons, so they are not the command's leftovers.
func (s *Supervisor) markDaemons() {
	s.mu.Lock()
	defer s.mu.Unlock()
	running := s.inGroups()
	if !isClosed(s.childless) {
		running = append(running, proc.Descendants(self)...)
	}
	for _, p := range running {
		s.daemons[p.ID()] = true
	}
}

// inGroups returns the orphans that this process could not adopt.
func (s *Supervisor) inGroups() (found []proc.Info) {
	for _, group := range s.groups {
		found = append(found, proc.InGroup(group)...)
	}
	return found
}

// Leftovers gives what the command has left running a moment to end, and
// returns the names of the processes that have not, each once.
func (s *Supervisor) Leftovers(ctx context.Context) []string {
	left := s.await(ctx, leftoverTime, func(root proc.Info) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.children[root.PID] == nil && !s.daemons[root.ID()] && root.Name != DataLoader
	}, nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []string
	for _, p := range append(slices.Concat(left...), s.inGroups()...) {
		if !s.daemons[p.ID()] && !slices.Contains(names, p.Name) {
			names = append(names, p.Name)
		}
	}
	return names
}
